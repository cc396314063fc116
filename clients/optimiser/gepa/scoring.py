"""Scores gepa's candidates, either with the oracle's rollouts or with the user's own adapter."""

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import groupby
from typing import Any

from gepa.core.adapter import EvaluationBatch

from skill_oracle.clients.optimiser.gepa.guard import DROPPING, Guard
from skill_oracle.proto.errors import BadInput

Scored = tuple[float, dict[str, Any]]


class Rollouts:
    """A gepa adapter that scores a candidate with the oracle's rollouts. Its examples are the names of tasks."""

    propose_new_texts = None

    def __init__(self, guard: Guard) -> None:
        self._guard = guard

    def examples(self) -> list[str]:
        """Return the tasks that give a score. Raises BadInput if there is none."""
        constraint = self._guard.constraint
        if not constraint.scored_tasks:
            raise _no_score(constraint.tasks[0])
        return constraint.scored_tasks

    def evaluate(self, batch: list[str], candidate: Any, capture_traces: bool = False) -> EvaluationBatch[Any, Any]:
        scored = list(self._score(candidate, batch))
        records = [record for _, record in scored]
        return EvaluationBatch(records, [score for score, _ in scored], records if capture_traces else None)

    def make_reflective_dataset(self, _: Any, batch: Any, components: list[str]) -> dict[str, Any]:
        return dict.fromkeys(components, batch.trajectories)

    def pairs(self, pairs: Sequence[tuple[Any, str]]) -> list[Scored]:
        """Score pairs of a candidate and a task. This is the `batch_evaluator` for `optimize_anything`."""
        groups = groupby(pairs, key=lambda pair: pair[0])
        return [one for candidate, group in groups for one in self._score(candidate, [task for _, task in group])]

    def _score(self, candidate: Any, tasks: list[str]) -> Iterator[Scored]:
        constraint = self._guard.constraint
        if unscored := [task for task in tasks if task in constraint.tasks and task not in constraint.scored_tasks]:
            raise _no_score(unscored[0])
        try:
            evaluation = constraint.evaluate(self._guard.mutant(candidate), tasks)
        except DROPPING as error:
            why = self._guard.drop(candidate, error)
            yield from ((0.0, {"Task": task, **why}) for task in tasks)
            return
        self._guard.remember(evaluation.veto)
        if not evaluation.rollouts:
            yield from ((0.0, {"Task": task, "Rejected": evaluation.veto}) for task in tasks)
        for one in evaluation.rollouts:
            findings = [f"{finding.violation_class}: {finding.evidence}" for finding in one.findings]
            record = {"Task": one.task, "Reward": one.reward, "Transcript": one.transcript}
            yield one.reward, record | ({"Violations": findings} if findings else {})


def _no_score(task: str) -> BadInput:
    return BadInput(
        f"The task {task} has no verifier, so it gives no score. "
        "Optimise on tasks that have one, or pass an adapter or evaluator of your own."
    )


def dropping_unjudged(evaluator: Callable[..., Any], guard: Guard) -> Callable[..., Any]:
    """Wrap the user's evaluator, which may ask for rollouts, so that a candidate that is dropped scores zero."""

    @functools.wraps(evaluator)
    def evaluate(candidate: Any, *arguments: Any, **named: Any) -> Any:
        try:
            return evaluator(candidate, *arguments, **named)
        except DROPPING as error:
            return 0.0, guard.drop(candidate, error)

    return evaluate


class WithFeedback:
    """Wraps any gepa adapter, and adds the oracle's reasons to the records that gepa reflects on."""

    def __init__(self, adapter: Any, guard: Guard) -> None:
        self._adapter, self._guard = adapter, guard
        self.propose_new_texts = getattr(adapter, "propose_new_texts", None)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._adapter, name)

    def evaluate(self, batch: list[Any], candidate: Any, capture_traces: bool = False) -> Any:
        self._guard.scored = candidate
        try:
            return self._adapter.evaluate(batch, candidate, capture_traces=capture_traces)
        except DROPPING as error:
            why = self._guard.drop(candidate, error)
            records = [dict(why) for _ in batch]
            return EvaluationBatch(records, [0.0] * len(batch), records if capture_traces else None)

    def make_reflective_dataset(self, candidate: Any, batch: Any, components: list[str]) -> Mapping[str, Any]:
        dataset = self._adapter.make_reflective_dataset(candidate, batch, components)
        feedback = self._guard.feedback()
        return {name: [*records, feedback] for name, records in dataset.items()} if feedback else dataset
