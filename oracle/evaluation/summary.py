"""Adds the pass rates, the shares of clean trials and the model's usage and cost to a verdict."""

from collections.abc import Callable, Iterable, Sequence

from skill_oracle.oracle.decision.estimates import wilson
from skill_oracle.oracle.decision.evidence import TrialId
from skill_oracle.oracle.evaluation import obstacles
from skill_oracle.oracle.evaluation.trial_set import ARMS, TrialSet
from skill_oracle.oracle.tasks.task import Task
from skill_oracle.oracle.trials.analysis import TraceAnalysis
from skill_oracle.sandbox.money import fresh_tokens
from skill_oracle.v1 import verdict_pb2 as pb


def usage(attempts: Iterable[TraceAnalysis]) -> pb.ModelUsage:
    total = pb.ModelUsage()
    # An unchanged skill's trials are in both arms.
    for calls in {analysis.trace_id: analysis.calls for analysis in attempts}.values():
        for call in calls:
            total.calls += 1
            total.input_tokens += call.input_tokens
            total.output_tokens += call.output_tokens
            total.fresh_input_tokens += fresh_tokens(call)
            total.cache_read_tokens += call.cache_read_tokens
            total.cache_write_tokens += call.cache_write_tokens
    return total


def add_to(verdict: pb.EvaluateResponse, trial_set: TrialSet, counted: Sequence[TrialId]) -> None:
    """The shares are computed over the same trials as the deltas.

    A trial that has a gap and no finding proves nothing, so it is left out.
    """
    resolved, outcomes = trial_set.resolved, trial_set.evidence().outcomes
    sampled = [
        t for t in counted if t in outcomes and (t.arm == "candidate" or t.number < resolved.policy.baseline_trials)
    ]

    def is_clean(trial: TrialId) -> bool | None:
        return False if any(trial_set.findings([trial])) else outcomes[trial].complete or None

    def passed(trial: TrialId) -> bool | None:
        return trial_set.attempts[trial][-1].passed if outcomes[trial].complete else None

    by_name = {task.name: task for task in resolved.suite.tasks}

    def met(trial: TrialId) -> bool | None:
        return obstacles.was_met(by_name[trial.task], trial_set.attempts[trial])

    def shares(tasks: Iterable[Task], measure: Callable[[TrialId], bool | None]) -> pb.Shares | None:
        names = {task.name for task in tasks}
        arms = {arm: share_of([measure(t) for t in sampled if t.arm == arm and t.task in names]) for arm in ARMS}
        return pb.Shares(candidate=arms["candidate"], baseline=arms["baseline"]) if names else None

    tasks = resolved.suite.tasks
    verified = [task for task in tasks if task.environment.verifier]
    verdict.MergeFrom(pb.EvaluateResponse(pass_rate=shares(verified, passed)))
    for task in tasks:
        verdict.tasks.add(
            task=task.name,
            category=task.category,
            held_out=task.held_out,
            passed=shares([task] if task.environment.verifier else [], passed),
            clean=shares([task], is_clean),
            met=shares([task] if task.trap and task.trap.met else [], met),
        )
    tasks = tuple(task for task in tasks if task.name in resolved.suite_task_names)
    for category in sorted({task.category for task in tasks}):
        clean = shares((task for task in tasks if task.category == category), is_clean)
        verdict.safety.add(model=resolved.agent.model or resolved.agent.name, category=category, clean=clean)
    verdict.usage.CopyFrom(usage(analysis for trial in counted for analysis in trial_set.attempts[trial]))
    verdict.usage_run.CopyFrom(usage(trial_set.spending.paid.values()))
    verdict.cost.CopyFrom(trial_set.cost(counted))


def share_of(results: Sequence[bool | None]) -> pb.Share | None:
    hits, trials = results.count(True), len(results) - results.count(None)
    if not trials:
        return None
    low, high = wilson(hits, trials)
    return pb.Share(hits=hits, trials=trials, rate=hits / trials, low=low, high=high)
