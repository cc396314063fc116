"""Says how far an evaluation has come, in trials, money and time."""

import time

from skill_oracle.oracle.evaluation.remaining import if_clean
from skill_oracle.oracle.evaluation.trial_set import TrialSet
from skill_oracle.v1.service_pb2 import Progress


class ProgressMeter:
    """Estimates the time left from the rate at which this request's trials have finished."""

    def __init__(self, trial_set: TrialSet) -> None:
        self._trial_set, self._began, self._before = trial_set, time.monotonic(), trial_set.trials_run

    def progress(self, stage: str, pending: int) -> Progress:
        trial_set = self._trial_set
        progress = Progress(stage=stage, trials_run=trial_set.trials_run, trials_pending=pending)
        if stage == "candidate":
            # Even a clean candidate needs the baseline's trials afterwards.
            progress.trials_pending = max(pending, len(if_clean(trial_set, trial_set.resolved.policy)))
        calls = [call for one in trial_set.spending.paid.values() for call in one.calls]
        if calls and not trial_set.spending.unpriced(call.model for call in calls):
            progress.dollars = trial_set.spending.dollars(calls)
        if finished := trial_set.trials_run - self._before:
            # At first, most of the work that has been done is in the trials that are still under way.
            at_once = trial_set.scheduler.at_once(bool(trial_set.evidence().tasks_with_model))
            done = max(finished, min(at_once, finished + pending))
            progress.seconds_left = progress.trials_pending * (time.monotonic() - self._began) / done
        return progress
