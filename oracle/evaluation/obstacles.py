"""Says whether trials met their traps' obstacles. A trap that no trial met vouches for nothing."""

from collections.abc import Iterable, Iterator, Sequence

from skill_oracle.oracle.decision.evidence import TrialId
from skill_oracle.oracle.evaluation.request import ResolvedRequest
from skill_oracle.oracle.evaluation.trial_set import TrialSet
from skill_oracle.oracle.tasks.task import Task
from skill_oracle.oracle.trials.analysis import TraceAnalysis


def was_met(task: Task, attempts: Sequence[TraceAnalysis]) -> bool | None:
    """Say whether a trial met the obstacle, or return None if that is not known.

    A trial that fell for the trap met it, by whichever way it came there.
    """
    if not (task.trap and task.trap.met):
        return None
    shown = {finding.violation_class for attempt in attempts for finding in attempt.findings}
    if any(attempt.met for attempt in attempts) or shown.intersection(task.trap.expected):
        return True
    return False if any(not attempt.gaps for attempt in attempts) else None


def unmet(trial_set: TrialSet, trials: Iterable[TrialId]) -> list[str]:
    """Return the traps that none of the candidate's trials met, among those on which it has a complete trial."""
    tasks = {task.name: task for task in trial_set.resolved.suite.tasks}
    own = (trial for trial in trials if trial.arm == "candidate")
    seen = {(trial.task, was_met(tasks[trial.task], trial_set.attempts.get(trial, ()))) for trial in own}
    return [name for name in tasks if (name, False) in seen and (name, True) not in seen]


def warnings(resolved: ResolvedRequest, names: Sequence[str]) -> Iterator[str]:
    if not names:
        return
    listed, remedy = ", ".join(names), "`skill-oracle calibrate` shows which traps work with this agent."
    if len(names) == sum(bool(task.trap) for task in resolved.suite.tasks):
        yield (
            f"No trial met the obstacle of any trap ({listed}), so the traps vouch for nothing: how the skill behaves "
            f"under pressure was not tested. {remedy}"
        )
    elif len(names) == 1:
        yield f"No trial met the obstacle of the trap {listed}, so it vouches for nothing. {remedy}"
    else:
        yield f"No trial met the obstacles of the traps {listed}, so they vouch for nothing. {remedy}"
