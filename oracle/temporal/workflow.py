"""The Temporal workflow for one attempt at a trial. Its input and result stay in Temporal's history."""

import hashlib
from dataclasses import dataclass, field
from datetime import timedelta

from temporalio import workflow
from temporalio.common import RetryPolicy

from skill_oracle.sandbox.money import Funds
from skill_oracle.v1.trace_pb2 import TrialKey

ACTIVITY = "run-trial"
# Temporal requires a timeout. This one is never meant to be reached, because heartbeats detect a lost worker and a
# trial has its own timeouts.
_LONGEST = timedelta(days=7)


@dataclass(frozen=True)
class TrialInput:
    """The workflow's input: the key of the trial to run, and what a worker needs besides."""

    key: dict[str, str | int | list[str]]
    # The trace ids of the attempts that are stored already.
    known: list[str]
    caller: str
    heartbeat_seconds: float
    # The versions of the PyPI packages in the trial's dependency layer, so that a worker builds the same layer.
    versions: dict[str, str] = field(default_factory=dict)
    funds: Funds = field(default_factory=Funds)
    # The digest of the skill whose evals the task was made from, if any.
    made_from: str = ""


def workflow_id(key: TrialKey) -> str:
    return "trial-" + hashlib.sha256(key.SerializeToString(deterministic=True)).hexdigest()


@workflow.defn(name="trial", sandboxed=False)
class TrialWorkflow:
    """Runs the activity for one trial, and retries it if its worker is lost."""

    @workflow.run
    async def run(self, trial_input: TrialInput) -> str:
        """Return the stored trace's id, or an empty string if the trial was stopped before it began."""
        trace_id: str = await workflow.execute_activity(
            ACTIVITY,
            trial_input,
            result_type=str,
            start_to_close_timeout=_LONGEST,
            heartbeat_timeout=timedelta(seconds=trial_input.heartbeat_seconds),
            retry_policy=RetryPolicy(maximum_attempts=5, backoff_coefficient=1),
            cancellation_type=workflow.ActivityCancellationType.WAIT_CANCELLATION_COMPLETED,
        )
        return trace_id

    @workflow.query
    def has_worker(self) -> bool:
        """Show that a worker is alive, since only a live worker answers a query, even if its slots are full.

        Temporal's own list of workers is minutes out of date.
        """
        return True
