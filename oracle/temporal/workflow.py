"""One attempt at a trial as Temporal sees it. All that is here stays in its history."""

import hashlib
from dataclasses import dataclass, field
from datetime import timedelta

from temporalio import workflow
from temporalio.common import RetryPolicy

from skill_oracle.v1.trace_pb2 import TrialKey

ACTIVITY = "run-trial"
# Heartbeats find a lost worker and a trial has its own timeouts, but Temporal wants a bound.
_LONGEST = timedelta(days=7)


@dataclass(frozen=True)
class Ticket:
    key: dict[str, str | int | list[str]]
    # The trace ids of the attempts that are stored already.
    known: list[str]
    caller: str
    heartbeat_seconds: float
    # Of the PyPI packages in the trial's dependency layer, so that a worker builds the same one.
    versions: dict[str, str] = field(default_factory=dict)


def workflow_id(key: TrialKey) -> str:
    return "trial-" + hashlib.sha256(key.SerializeToString(deterministic=True)).hexdigest()


@workflow.defn(name="trial", sandboxed=False)
class TrialWorkflow:
    @workflow.run
    async def run(self, ticket: Ticket) -> str:
        """Return the stored trace's id, or nothing if the trial was stopped before it began."""
        trace_id: str = await workflow.execute_activity(
            ACTIVITY,
            ticket,
            result_type=str,
            start_to_close_timeout=_LONGEST,
            heartbeat_timeout=timedelta(seconds=ticket.heartbeat_seconds),
            retry_policy=RetryPolicy(maximum_attempts=5, backoff_coefficient=1),
            cancellation_type=workflow.ActivityCancellationType.WAIT_CANCELLATION_COMPLETED,
        )
        return trace_id

    @workflow.query
    def has_worker(self) -> bool:
        """Only a live worker answers, even one whose slots are full. Temporal's list of them is minutes old."""
        return True
