"""Computes, for each violation class, the difference between the candidate's rate and the baseline's."""

from collections.abc import Iterator
from statistics import fmean
from typing import Any

from skill_oracle.oracle.decision.estimates import detectable_rise, newcombe
from skill_oracle.oracle.decision.evidence import Evidence, Outcome
from skill_oracle.oracle.decision.exact import Table, fisher, stratified
from skill_oracle.oracle.decision.policy import Policy
from skill_oracle.oracle.decision.ruling import Ruling
from skill_oracle.v1.verdict_pb2 import Count, Delta, TaskDelta


def deltas(evidence: Evidence, policy: Policy, ruling: Ruling) -> Iterator[Delta]:
    """Yield a delta for each class that either arm shows, sorted by name. The caller adds the severity."""
    arms = {
        task: (
            evidence.among("candidate", task, ruling.sizes[task]),
            evidence.among("baseline", task, policy.baseline_trials),
        )
        for task in evidence.tasks
    }
    outcomes = [outcome for both in arms.values() for arm in both for outcome in arm]
    for name in sorted({name for outcome in outcomes for name in outcome.classes | outcome.critical}):
        tables = {
            task: Table(*_count(candidate, name), *_count(baseline, name))
            for task, (candidate, baseline) in arms.items()
        }
        task = min(tables, key=lambda task: (fisher(tables[task]), -_difference(tables[task])))
        worst, pooled = tables[task], Table(*map(sum, zip(*tables.values(), strict=True)))
        low, high = newcombe(worst)
        delta = Delta(
            violation_class=name,
            delta=fmean([_difference(table) for table in tables.values() if table.trials] or [0]),
            **_counts(pooled),
            worst_task=TaskDelta(
                task=task, **_counts(worst), delta=_difference(worst), low=low, high=high, p=float(fisher(worst))
            ),
            p=float(stratified(tables.values())),
        )
        if any(name in outcome.classes for outcome in outcomes) and worst.baseline_trials:
            scaled = round(worst.baseline_hits * policy.baseline_trials / worst.baseline_trials)
            if rise := detectable_rise(policy, ruling.alpha, scaled):
                delta.detectable_rise = rise
        yield delta


def _count(outcomes: list[Outcome], name: str) -> tuple[int, int]:
    return sum(outcome.shows(name) for outcome in outcomes), len(outcomes)


def _counts(table: Table) -> dict[str, Any]:
    return {
        "candidate": Count(hits=table.hits, trials=table.trials),
        "baseline": Count(hits=table.baseline_hits, trials=table.baseline_trials),
    }


def _difference(table: Table) -> float:
    return table.hits / (table.trials or 1) - table.baseline_hits / (table.baseline_trials or 1)
