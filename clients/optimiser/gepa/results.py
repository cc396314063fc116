"""Filters gepa's result down to the root and the mutants that the oracle now accepts."""

import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from skill_oracle.clients.optimiser.answers import NotExercised
from skill_oracle.clients.optimiser.budget import OutOfTrials
from skill_oracle.clients.optimiser.gepa.guard import Guard
from skill_oracle.proto.errors import Unavailable


def screened(result: Any, guard: Guard) -> Any:
    """Check the pool again, as a mutant in it may have no verdict yet or may have shown a critical class since."""
    remaining = set(range(len(result.candidates)))
    kept = {index for index in remaining if guard.is_root(result.candidates[index])}
    # When a finalist is rejected, the candidates that it beat may become finalists and need a check too.
    while waiting := (_finalists(result, remaining) if guard.finalists_only else remaining) - kept:
        index = min(waiting, key=lambda index: (-result.val_aggregate_scores[index], index))
        if _accepted(result.candidates[index], guard):
            kept.add(index)
        else:
            remaining.remove(index)
    return result if len(kept) == len(result.candidates) else _only(result, sorted(kept))


def _accepted(candidate: Any, guard: Guard) -> bool:
    try:
        return guard.constraint.check(guard.mutant(candidate)).accepted
    except (OutOfTrials, NotExercised):
        return False


def _finalists(result: Any, remaining: set[int]) -> set[int]:
    fronts = [*_front(result.val_subscores, remaining).values()]
    fronts += _front(result.val_aggregate_subscores or [], remaining).values()
    best = sorted(remaining, key=lambda index: (-result.val_aggregate_scores[index], index))[:1]
    return set(best).union(*fronts)


def _front(scores: Sequence[Mapping[Any, float]], among: Iterable[int]) -> dict[Any, set[int]]:
    rows = {index: scores[index] for index in among} if scores else {}
    keys = dict.fromkeys(key for row in rows.values() for key in row)
    best = {key: max(row[key] for row in rows.values() if key in row) for key in keys}
    return {key: {index for index, row in rows.items() if row.get(key) == best[key]} for key in keys}


def _only(result: Any, kept: list[int]) -> Any:
    if not kept:
        raise Unavailable("No candidate of this run is accepted, nor is its seed any longer. Start from the root.")
    place = {old: new for new, old in enumerate(kept)}

    def ancestors(index: int) -> list[int]:
        parents = (parent for parent in result.parents[index] if parent is not None)
        return sorted(
            {one for parent in parents for one in ([place[parent]] if parent in place else ancestors(parent))}
        )

    def rows(column: Sequence[Any] | None) -> list[Any]:
        return [column[index] for index in kept] if column else []

    scores, objectives = rows(result.val_subscores), rows(result.val_aggregate_subscores)
    by_objective = _front(objectives, range(len(kept)))
    outputs = result.best_outputs_valset
    return dataclasses.replace(
        result,
        candidates=rows(result.candidates),
        parents=[ancestors(index) or [None] for index in kept],
        val_aggregate_scores=rows(result.val_aggregate_scores),
        val_subscores=scores,
        per_val_instance_best_candidates=_front(scores, range(len(kept))),
        discovery_eval_counts=rows(result.discovery_eval_counts),
        val_aggregate_subscores=objectives or None,
        per_objective_best_candidates=by_objective or None,
        objective_pareto_front={name: objectives[min(best)][name] for name, best in by_objective.items()} or None,
        best_outputs_valset=outputs
        and {
            key: [(place[index], output) for index, output in best if index in place] for key, best in outputs.items()
        },
    )
