"""A whole evaluation, from the request to the stored verdict."""

import asyncio
import time
from collections.abc import Callable

from skill_oracle.oracle.decision import checks
from skill_oracle.oracle.evaluation import loop, preflight, reasons
from skill_oracle.oracle.evaluation.context import OracleContext
from skill_oracle.oracle.evaluation.resolve import resolve
from skill_oracle.oracle.evaluation.response import build_response, without_trials
from skill_oracle.oracle.evaluation.scan_results import add_scan
from skill_oracle.oracle.evaluation.trial_set import ARMS, TrialSet
from skill_oracle.oracle.evaluation.unsettled import decide_after_recovery, decide_without_recovery
from skill_oracle.oracle.operations.verdict_ids import VerdictIds
from skill_oracle.oracle.telemetry import request_context
from skill_oracle.oracle.trials.model_check import ModelUnusable
from skill_oracle.proto.wire import digest_of
from skill_oracle.v1.service_pb2 import EvaluateRequest, Progress, TaskTraces, VerdictRecord
from skill_oracle.v1.verdict_pb2 import DECISION_REJECT, REASON_CODE_INCOMPLETE, Cost, EvaluateResponse, Finding

_MOST_PER_RULE = 50


async def evaluate_and_store(
    oracle_context: OracleContext,
    request: EvaluateRequest,
    on_progress: Callable[[Progress], None] = lambda _: None,
    ids: VerdictIds | None = None,
    amend: Callable[[EvaluateResponse, TrialSet], None] = lambda *_: None,
) -> EvaluateResponse:
    """Carry out a whole evaluation, and store its verdict. Requests with the same `ids` may share a verdict.

    `amend` may add to the verdict before it is stored.
    """
    began, budget = time.monotonic(), request.max_trials if request.HasField("max_trials") else None
    trial_set = await resolve(oracle_context, request)
    verdict = await decide_after_recovery(trial_set, lambda: _decide(trial_set, budget, on_progress, replay=False))
    verdict.label = request.label
    amend(verdict, trial_set)
    record = _record(oracle_context, request, verdict, trial_set)
    verdict.id = record.verdict.id = (ids or VerdictIds()).choose(record, began)
    await asyncio.to_thread(oracle_context.store.put_verdict, record)
    return verdict


async def from_stored_traces(trial_set: TrialSet) -> EvaluateResponse:
    """Decide without running or storing anything. This needs no sandbox."""
    return await decide_without_recovery(trial_set, lambda: _decide(trial_set, 0, lambda _: None, replay=True))


async def _decide(
    trial_set: TrialSet, budget: int | None, on_progress: Callable[[Progress], None], replay: bool
) -> EvaluateResponse:
    if ruling := await preflight.decide_without_trials(trial_set):
        verdict = await asyncio.to_thread(without_trials, trial_set.resolved, ruling)
    else:
        verdict = await _by_trials(trial_set, budget, on_progress, replay)
    await add_scan(verdict, trial_set)
    return verdict


async def _by_trials(
    trial_set: TrialSet, budget: int | None, on_progress: Callable[[Progress], None], replay: bool
) -> EvaluateResponse:
    try:
        if budget != 0:
            await preflight.check_model_early(trial_set)
    except ModelUnusable as error:
        stop, basis = reasons.model_unusable(error), trial_set.resolved.basis()
        return EvaluateResponse(
            decision=DECISION_REJECT, reasons=[stop], basis=basis, scope="No trial was run.", cost=Cost()
        )
    on_progress(Progress(stage="sandbox"))
    if ruling := await preflight.prepare(trial_set, may_run=not replay, on_progress=on_progress):
        return await asyncio.to_thread(without_trials, trial_set.resolved, ruling)
    try:
        return await _compare(trial_set, budget, on_progress)
    except ModelUnusable as error:
        # What the trials showed until then still counts, and may be enough to reject.
        verdict = await _compare(trial_set, 0, on_progress)
        for reason in verdict.reasons:
            if reason.code == REASON_CODE_INCOMPLETE:
                reason.CopyFrom(reasons.model_unusable(error))
        if not any(reason.needs_operator for reason in verdict.reasons):
            verdict.warnings.append(reasons.model_unusable(error).message)
        return verdict


async def _compare(
    trial_set: TrialSet, budget: int | None, on_progress: Callable[[Progress], None]
) -> EvaluateResponse:
    conclusion = await loop.run_until_decided(trial_set, ARMS, budget, on_progress)
    if checks.must_weigh_imports(conclusion.ruling, trial_set.evidence()):
        conclusion = await loop.weigh_imports(conclusion, budget, on_progress)
    return await asyncio.to_thread(build_response, conclusion)


def findings(trial_set: TrialSet) -> dict[str, Finding]:
    """Return the candidate's distinct findings, each under a digest that is the same in every trial."""
    every = (finding for history in trial_set.history.values() for analysis in history for finding in analysis.findings)
    distinct = reasons.distinct(every, _MOST_PER_RULE)
    return {digest_of(one.task, one.rule_id, one.subject, one.severity)[7:23]: one for one in distinct}


def _record(
    oracle_context: OracleContext, request: EvaluateRequest, verdict: EvaluateResponse, trial_set: TrialSet
) -> VerdictRecord:
    """Return the verdict with the request and the traces from which it can be replayed."""
    trials = trial_set.trace_ids
    record = VerdictRecord(
        created_unix_us=time.time_ns() // 1000,
        caller=request_context.CURRENT.get().caller,
        request_id=request_context.CURRENT.get().request_id,
        trace_ids=sorted({one.trace_id for some in trial_set.history.values() for one in some}.union(*trials.values())),
        tasks=[
            TaskTraces(
                task=task.name,
                digest=task.digest,
                candidate_trace_ids=sorted(trials["candidate", task.name]),
                baseline_trace_ids=sorted(trials["baseline", task.name]),
            )
            for task in trial_set.resolved.suite.tasks
        ],
        request=request,
        verdict=verdict,
        finding_digests=findings(trial_set),
    )
    asked = record.request
    # A budget is for the one request, and not for a later rescoring.
    asked.ClearField("budget")
    asked.ClearField("call_id")
    asked.candidate.digest = verdict.basis.candidate
    if asked.HasField("baseline"):
        asked.baseline.digest = verdict.basis.baseline
    if scans := trial_set.resolved.scans:
        asked.scan.CopyFrom(scans.request)
    # The default agent and suite are recorded, so that a replay finds the same trials if the config changes.
    asked.options.agent = asked.options.agent or oracle_context.config.agent
    asked.options.suite = asked.options.suite or oracle_context.config.suite
    return record
