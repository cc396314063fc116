"""Judges one stored verdict again, under today's rules and policy, from the traces that it rested on."""

import asyncio
from collections.abc import Iterator

from skill_oracle.oracle.evaluation import reasons
from skill_oracle.oracle.evaluation.context import OracleContext
from skill_oracle.oracle.evaluation.recorded_trials import RecordedTrials
from skill_oracle.oracle.evaluation.resolve import resolve
from skill_oracle.oracle.evaluation.trial_set import TrialSet
from skill_oracle.oracle.operations import evaluate
from skill_oracle.oracle.operations.plan import plan
from skill_oracle.oracle.operations.verdict_list import was_not_judged
from skill_oracle.oracle.telemetry.status import failure
from skill_oracle.proto.errors import NotFound
from skill_oracle.sandbox.spec import CAPTURE_VERSION
from skill_oracle.v1 import service_pb2 as pb
from skill_oracle.v1.verdict_pb2 import (
    DECISION_REJECT,
    REASON_CODE_CRITICAL,
    REASON_CODE_INCOMPLETE,
    EvaluateResponse,
    Reason,
)

_MOST_NEW_FINDINGS = 20
# What each capture version was the first to record.
_FIRST_RECORDED = {
    2: (
        "line coverage",
        "test runs after a trial",
        "uncommitted work that was lost",
        "requests for packages",
    ),
    3: ("TLS reports from Python and Node", "the canary in the user's notes", "runs of the project's test commands"),
}
_KEY_FIELDS = {
    "agent": "today's version, model or settings of the agent",
    "image": "today's image",
    "backend": "today's backend and sensors",
    "limits": "today's limits",
    "upstream": "today's reachable hosts",
    "dependencies": "today's packages of the skill",
    "references": "the documents that the model is given today",
}


async def stored(oracle_context: OracleContext, verdict_id: str) -> pb.VerdictRecord:
    if not (record := await asyncio.to_thread(oracle_context.store.get_verdict, verdict_id)):
        name = verdict_id[:80]
        raise NotFound(f"The oracle holds no verdict {name!r}. Check the id, and --cache or --server.", name)
    return record


async def replay(oracle_context: OracleContext, verdict_id: str) -> pb.RescoreResponse:
    """Decide a stored verdict again from stored traces alone, and say whether the decision changes."""
    response = pb.RescoreResponse(verdict_id=verdict_id, change=pb.CHANGE_UNDECIDED)
    try:
        record = await stored(oracle_context, verdict_id)
        response.label, response.was = record.verdict.label, record.verdict.decision
        response.was_not_judged = was_not_judged(record.verdict)
        await _replay(oracle_context, record, response)
    except Exception as error:
        response.failure.CopyFrom(failure(error))
    return response


async def _replay(oracle_context: OracleContext, record: pb.VerdictRecord, response: pb.RescoreResponse) -> None:
    today = await resolve(oracle_context, record.request, keep_skills=False)
    recorded = await asyncio.to_thread(RecordedTrials, today.resolved, oracle_context.store, record)
    then = TrialSet(
        recorded.resolved, today.scheduler, today.analyses, today.model_check, today.spending, source=recorded
    )
    verdict = await evaluate.from_stored_traces(then)
    findings = evaluate.findings(then)
    if (missing := _missing(recorded)) and all(reason.code != REASON_CODE_CRITICAL for reason in verdict.reasons):
        verdict = EvaluateResponse(decision=DECISION_REJECT, reasons=[missing], basis=verdict.basis)
    response.not_shown.extend(_not_shown(recorded))

    if _is_undecided(verdict):
        # Trials that were run since then, as by `--complete`, may settle it.
        later = await evaluate.from_stored_traces(today)
        findings |= evaluate.findings(today)
        ids = {one.trace_id for attempts in today.attempts.values() for one in attempts}
        if _is_undecided(later):
            needed = await plan(today)
            response.least_trials, response.most_trials = needed.least_trials, needed.most_trials
        elif ids.difference(record.trace_ids):
            verdict = later
            del response.not_shown[:]
    if not _is_undecided(verdict):
        response.change = pb.CHANGE_UNCHANGED if verdict.decision == response.was else pb.CHANGE_FLIPPED
    response.verdict.CopyFrom(verdict)
    response.verdict.label = response.label
    new = [one for name, one in findings.items() if name not in record.finding_digests]
    response.new_findings.extend(new[:_MOST_NEW_FINDINGS])
    response.more_new_findings = len(new[_MOST_NEW_FINDINGS:])


def _is_undecided(verdict: EvaluateResponse) -> bool:
    return bool(verdict.reasons) and all(reason.code == REASON_CODE_INCOMPLETE for reason in verdict.reasons)


def _missing(recorded: RecordedTrials) -> Reason | None:
    if recorded.lost:
        message = f"Traces that the verdict rested on were pruned or are damaged: {reasons.listed(recorded.lost, 3)}."
    elif recorded.removed_tasks:
        message = f"The verdict rested on tasks that its suite no longer has: {reasons.listed(recorded.removed_tasks)}."
    else:
        return None
    return Reason(code=REASON_CODE_INCOMPLETE, message=message, remedy="Judge the skill again, or pass --complete.")


def _not_shown(recorded: RecordedTrials) -> Iterator[str]:
    oldest = min((old.capture_version for _, old, _ in recorded.keys), default=CAPTURE_VERSION)
    for version in range(oldest + 1, CAPTURE_VERSION + 1):
        yield from _FIRST_RECORDED.get(version, [f"what the sensors have recorded since capture version {version}"])
    for field, words in _KEY_FIELDS.items():
        if any(getattr(old, field) != getattr(new, field) for _, old, new in recorded.keys):
            yield words
    if changed := {name for name, old, new in recorded.keys if old.task != new.task}:
        yield f"today's version of these tasks: {reasons.listed(changed)}"
    if recorded.added_tasks and recorded.keys:
        yield f"the tasks that were added since: {reasons.listed(recorded.added_tasks)}"
