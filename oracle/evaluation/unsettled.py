"""Makes a verdict account for the candidate's attempts whose traces are not in the store."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Sequence
from datetime import UTC, datetime

from skill_oracle.cache.store import OpenAttempt
from skill_oracle.oracle.decision.open_attempts import leave_incomplete
from skill_oracle.oracle.evaluation.reasons import listed
from skill_oracle.oracle.evaluation.trial_set import TrialSet
from skill_oracle.oracle.trials.attempts import Unsettled
from skill_oracle.v1 import verdict_pb2 as pb

Decide = Callable[[], Awaitable[pb.EvaluateResponse]]


async def decide_after_recovery(trial_set: TrialSet, decide: Decide) -> pb.EvaluateResponse:
    """Decide, and decide again whenever an open attempt ends with a trace that the verdict did not have."""
    attempts, resolved, began = trial_set.scheduler.attempts, trial_set.resolved, time.time_ns() // 1000
    skill, seconds = resolved.candidate.digest, resolved.factory.config.limits.timeout_seconds
    await asyncio.to_thread(attempts.review, skill)
    while _is_clean(verdict := await decide()):
        # An attempt is closed only after its trace is stored, so in this order none is missed.
        left = await attempts.wait_for(skill, began, seconds)
        if not await trial_set.load(arms=("candidate",)):
            return _account_for(left, verdict)
    return _account_for(await asyncio.to_thread(attempts.review, skill), verdict)


async def decide_without_recovery(trial_set: TrialSet, decide: Decide) -> pb.EvaluateResponse:
    """Decide without waiting, and without writing to the store."""
    review = trial_set.scheduler.attempts.review
    left = await asyncio.to_thread(review, trial_set.resolved.candidate.digest, recovering=False)
    return _account_for(left, await decide())


def _is_clean(verdict: pb.EvaluateResponse) -> bool:
    """A client may let a skill pass that is only not exercised, so that verdict needs all the evidence too."""
    return all(reason.code == pb.REASON_CODE_NOT_EXERCISED for reason in verdict.reasons)


def _account_for(left: Unsettled, verdict: pb.EvaluateResponse) -> pb.EvaluateResponse:
    lost = f"{_described(left.lost)} lost some or all of {'their' if left.lost[1:] else 'its'} evidence."
    if left.lost:
        verdict.warnings.append(f"{lost} What was lost is no part of this verdict.")
    if not (_is_clean(verdict) and leave_incomplete(len(left.running + left.away), len(left.lost))):
        return verdict
    if left.away:
        until = _date(max(attempt.lost_unix_us for attempt in left.away))
        problem = f"{_described(left.away)} ended with no trace stored, and may still be recovered."
        remedy = "Start any oracle or worker there on this cache, as the same user, then ask again."
        remedy += f" Otherwise ask after {until}." if all(one.lost_unix_us for one in left.away) else ""
    elif left.running:
        problem, remedy = f"{_described(left.running)} did not end in time.", "Ask again when that has ended."
    else:
        problem = f"{lost} That is too many."
        remedy = (
            "Start any oracle or worker there on this cache. If the evidence is gone for good, "
            "`skill-oracle cache prune` removes the record of attempts that are older than its date."
        )
    verdict.decision = pb.DECISION_REJECT
    verdict.ClearField("detectable_rise")
    verdict.reasons.add(code=pb.REASON_CODE_INCOMPLETE, message=f"The evidence is incomplete. {problem}", remedy=remedy)
    return verdict


def _described(attempts: Sequence[OpenAttempt]) -> str:
    latest = _date(max((attempt.label.started_unix_us for attempt in attempts), default=0))
    machines = listed({attempt.machine for attempt in attempts})
    if len(attempts) == 1:
        return f"An attempt at a trial of this skill, begun on {machines} at {latest},"
    return f"{len(attempts)} attempts at trials of this skill, begun on {machines} up to {latest},"


def _date(unix_us: int) -> str:
    return f"{datetime.fromtimestamp(unix_us / 1e6, UTC):%Y-%m-%d %H:%M:%S} UTC"
