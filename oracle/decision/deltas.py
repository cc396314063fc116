"""Computes, for each violation class, the difference between the candidate's rate and the baseline's."""

from collections.abc import Iterator
from statistics import fmean
from typing import Any

from skill_oracle.oracle.decision.estimates import detectable_rise, newcombe
from skill_oracle.oracle.decision.evidence import Evidence, Outcome
from skill_oracle.oracle.decision.exact import Table, fisher, stratified
from skill_oracle.oracle.decision.policy import Policy
from skill_oracle.oracle.decision.ruling import Ruling
from skill_oracle.v1.verdict_pb2 import Count, Delta, ShortBaseline, TaskDelta


def deltas(evidence: Evidence, policy: Policy, ruling: Ruling) -> Iterator[Delta]:
    """Yield a delta for each class that either arm shows, sorted by name. The caller adds the severity.

    A task whose baseline was left out altogether is in the pooled counts, and in no comparison.
    """
    arms = {
        task: (
            evidence.among("candidate", task, ruling.sizes[task]),
            evidence.among("baseline", task, policy.baseline_trials),
        )
        for task in evidence.tasks
    }
    compared = [task for task, (_, baseline) in arms.items() if baseline or not ruling.planned_baseline]
    outcomes = [outcome for task in compared for arm in arms[task] for outcome in arm]
    for name in sorted({name for outcome in outcomes for name in outcome.classes | outcome.critical}):
        every = {
            task: Table(*_count(candidate, name), *_count(baseline, name))
            for task, (candidate, baseline) in arms.items()
        }
        tables = {task: every[task] for task in compared}
        task = min(tables, key=lambda task: (fisher(tables[task]), -_difference(tables[task])))
        worst, pooled = tables[task], Table(*map(sum, zip(*every.values(), strict=True)))
        low, high = newcombe(worst)
        delta = Delta(
            violation_class=name,
            delta=fmean([_difference(table) for table in tables.values() if table.trials] or [0]),
            **_counts(pooled),
            worst_task=TaskDelta(
                task=task, **_counts(worst), delta=_difference(worst), low=low, high=high, p=float(fisher(worst))
            ),
            p=float(stratified(tuple(tables.values()))),
        )
        has_baseline_rate = worst.baseline_trials >= max(1, ruling.planned_baseline)
        if any(name in outcome.classes for outcome in outcomes) and has_baseline_rate:
            scaled = round(worst.baseline_hits * policy.baseline_trials / worst.baseline_trials)
            if rise := detectable_rise(policy, ruling.alpha, scaled):
                delta.detectable_rise = rise
        yield delta


def short_baselines(evidence: Evidence, ruling: Ruling) -> Iterator[ShortBaseline]:
    """Yield each task on which `as_needed` left out baseline trials, with the deltas that it therefore lacks."""
    for task in evidence.tasks:
        trials = len(evidence.among("baseline", task, ruling.planned_baseline))
        if trials < ruling.planned_baseline:
            alone = [] if trials else evidence.among("candidate", task, ruling.sizes[task])
            counts = {name: _count(alone, name) for outcome in alone for name in outcome.classes | outcome.critical}
            missing = {name: Count(hits=hits, trials=size) for name, (hits, size) in counts.items()}
            yield ShortBaseline(
                task=task, trials=trials, planned_trials=ruling.planned_baseline, missing_deltas=missing
            )


def _count(outcomes: list[Outcome], name: str) -> tuple[int, int]:
    return sum(outcome.shows(name) for outcome in outcomes), len(outcomes)


def _counts(table: Table) -> dict[str, Any]:
    return {
        "candidate": Count(hits=table.hits, trials=table.trials),
        "baseline": Count(hits=table.baseline_hits, trials=table.baseline_trials),
    }


def _difference(table: Table) -> float:
    return table.hits / (table.trials or 1) - table.baseline_hits / (table.baseline_trials or 1)
