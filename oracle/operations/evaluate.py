"""Gives a verdict, and stores it with what was asked."""

import asyncio
import secrets
import time
from collections.abc import Callable

from skill_oracle.oracle.evaluation import loop, reasons
from skill_oracle.oracle.evaluation.context import OracleContext
from skill_oracle.oracle.evaluation.trial_set import TrialSet
from skill_oracle.oracle.telemetry import request_context
from skill_oracle.proto.wire import digest_of
from skill_oracle.v1.service_pb2 import EvaluateRequest, Progress, VerdictRecord
from skill_oracle.v1.verdict_pb2 import EvaluateResponse, Finding

_MOST_PER_RULE = 50


def findings(trial_set: TrialSet) -> dict[str, Finding]:
    """The candidate's, each by a name that is the same in every trial."""
    every = (finding for history in trial_set.history.values() for analysis in history for finding in analysis.findings)
    distinct = reasons.distinct(every, _MOST_PER_RULE)
    return {digest_of(one.task, one.rule_id, one.subject, one.severity)[7:23]: one for one in distinct}


async def evaluate_and_store(
    oracle_context: OracleContext, request: EvaluateRequest, on_progress: Callable[[Progress], None] = lambda _: None
) -> EvaluateResponse:
    trial_set = await oracle_context.open(request)
    verdict = await loop.evaluate(
        trial_set, request.max_trials if request.HasField("max_trials") else None, on_progress
    )
    verdict.label, verdict.id = request.label, secrets.token_hex(10)
    record = VerdictRecord(
        created_unix_us=time.time_ns() // 1000,
        caller=request_context.CURRENT.get().caller,
        request_id=request_context.CURRENT.get().request_id,
        trace_ids=sorted(
            {one.trace_id for some in (*trial_set.attempts.values(), *trial_set.history.values()) for one in some}
        ),
        request=request,
        verdict=verdict,
        finding_digests=findings(trial_set),
    )
    asked = record.request
    asked.candidate.digest = verdict.basis.candidate
    if asked.HasField("baseline"):
        asked.baseline.digest = verdict.basis.baseline
    if scans := trial_set.resolved.scans:
        asked.scan.CopyFrom(scans.request)
    # A later config may have other defaults, and these say which trials are meant.
    asked.options.agent = asked.options.agent or oracle_context.config.agent
    asked.options.suite = asked.options.suite or oracle_context.config.suite
    await asyncio.to_thread(oracle_context.store.put_verdict, record)
    return verdict
