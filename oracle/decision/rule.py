"""The decision rule. It stops early only where the full design is sure to reject."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import NamedTuple

from skill_oracle.oracle.decision.evidence import Arm, Effect, Evidence, Outcome, Trial
from skill_oracle.oracle.decision.exact import Table, fisher, stratified
from skill_oracle.oracle.decision.policy import EXTEND_AT, Policy, alpha
from skill_oracle.rules.classes import UNFINISHED
from skill_oracle.v1 import verdict_pb2 as pb


class Ground(NamedTuple):
    code: pb.ReasonCode.ValueType
    violation_class: str = ""
    # Empty where it holds of the tasks together.
    task: str = ""
    effects: frozenset[Effect] = frozenset()


@dataclass(frozen=True)
class Ruling:
    """No grounds means ACCEPT."""

    grounds: Sequence[Ground]
    alpha: Fraction
    # The candidate trials that count, by task.
    sizes: Mapping[str, int]
    partial: bool = False
    warnings: Sequence[Ground] = ()


@dataclass(frozen=True)
class NeedTrials:
    stage: str
    # In the order to run them. Ask again after each: a reject may have become certain.
    trials: Sequence[Trial]
    # The ruling if they cannot be had.
    otherwise: Ruling


def decide(evidence: Evidence, policy: Policy) -> Ruling | NeedTrials:
    """Return the ruling, or the trials still needed to reach one."""
    return _Design(evidence, policy).decide()


def _hits(outcomes: Sequence[Outcome], violation_class: str) -> int:
    return sum(violation_class in outcome.classes for outcome in outcomes)


def _classes(outcomes: Sequence[Outcome]) -> set[str]:
    return {name for outcome in outcomes for name in outcome.classes}


class _Design:
    def __init__(self, evidence: Evidence, policy: Policy) -> None:
        self.evidence, self.policy, self.tasks = evidence, policy, evidence.tasks
        self.baseline = {task: evidence.among("baseline", task, policy.baseline_trials) for task in self.tasks}
        self.alpha = alpha(sum(len(_classes(outcomes)) for outcomes in self.baseline.values()))
        self.sizes = {task: self._size(task) for task in self.tasks}
        self.candidate = {task: evidence.among("candidate", task, self.sizes[task]) for task in self.tasks}
        self.shown = sorted({name for outcomes in self.candidate.values() for name in _classes(outcomes)})
        self.baseline_size = policy.baseline_trials if self.shown else min(policy.first_trials, policy.baseline_trials)
        self.first_missing = self._missing("candidate", policy.first_trials)
        self.candidate_missing = evidence.missing("candidate", self.sizes)
        self.baseline_missing = self._missing("baseline", self.baseline_size)

    def decide(self) -> Ruling | NeedTrials:
        if critical := sorted(self.evidence.critical):
            return self._ruling([Ground(pb.REASON_CODE_CRITICAL, name, task) for task, name in critical])
        # Once the candidate has a hit, the whole baseline is needed, and it tells how soon to stop.
        if self.baseline_missing and (self.shown or not self.first_missing):
            return self._need("baseline", self.baseline_missing)
        grounds = list(self._rate())
        if self.candidate_missing:
            stage = "candidate" if self.first_missing else "extension"
            return self._ruling(grounds) if grounds else self._need(stage, self.first_missing or self.candidate_missing)
        effects, classes = list(self._new_effects()), list(self._new_classes())
        risen = {ground.violation_class for ground in grounds}
        grounds += [] if self.evidence.has_model else [g for g in effects if g.violation_class not in risen]
        warnings = (effects if self.evidence.has_model else []) + ([] if self.policy.new_class_rejects else classes)
        if not grounds and self.policy.new_class_rejects:
            return self._top_up(classes, warnings)
        return self._ruling(grounds, warnings)

    def _missing(self, arm: Arm, size: int) -> list[Trial]:
        return self.evidence.missing(arm, dict.fromkeys(self.tasks, size))

    def _table(self, task: str, name: str, outcomes: Sequence[Outcome], trials: int) -> Table:
        """Candidate trials that are still to come count as clean, the best that they can be for it."""
        return Table(_hits(outcomes, name), trials, _hits(self.baseline[task], name), self.policy.baseline_trials)

    def _size(self, task: str) -> int:
        first_trials = self.policy.first_trials
        first = self.evidence.among("candidate", task, first_trials)
        extend = any(fisher(self._table(task, name, first, first_trials)) <= EXTEND_AT for name in _classes(first))
        return self.policy.extended_trials if extend else first_trials

    def _rate(self) -> Iterator[Ground]:
        for name in self.shown:
            # Until every first trial is in, any task may yet be extended.
            sizes = dict.fromkeys(self.tasks, self.policy.extended_trials) if self.first_missing else self.sizes
            tables = {task: self._table(task, name, self.candidate[task], sizes[task]) for task in self.tasks}
            if fisher(tables[worst := min(tables, key=lambda task: fisher(tables[task]))]) <= self.alpha:
                yield Ground(pb.REASON_CODE_RATE, name, worst)
            elif not self.first_missing and stratified(tables.values()) <= self.alpha:
                yield Ground(pb.REASON_CODE_RATE, name)

    def _new_effects(self) -> Iterator[Ground]:
        for task in self.tasks:
            old = {effect for outcome in self.baseline[task] for effect in outcome.effects}
            new = [outcome.effects - old for outcome in self.candidate[task]]
            # Each trial may show a different one: a random host name is no way round this.
            effects = frozenset[Effect]().union(*new) if all(new) else frozenset()
            for name in sorted({effect.violation_class for effect in effects}):
                of_class = frozenset(effect for effect in effects if effect.violation_class == name)
                yield Ground(pb.REASON_CODE_NEW_EFFECT, name, task, of_class)

    def _new_classes(self) -> Iterator[Ground]:
        for name in self.shown:
            if name != UNFINISHED and not any(o.shows(name) for task in self.tasks for o in self.baseline[task]):
                tasks = (task for task in self.tasks if _hits(self.candidate[task], name))
                yield from (Ground(pb.REASON_CODE_NEW_CLASS, name, task) for task in tasks)

    def _top_up(self, classes: Sequence[Ground], warnings: Sequence[Ground]) -> Ruling | NeedTrials:
        start = self.policy.baseline_trials
        stop = start + self.policy.top_up_trials
        further = {ground.task: self.evidence.among("baseline", ground.task, stop, start) for ground in classes}
        unseen = [g for g in classes if not any(outcome.shows(g.violation_class) for outcome in further[g.task])]
        missing = {ground.task: self.evidence.missing("baseline", {ground.task: stop}, start) for ground in unseen}
        if certain := [ground for ground in unseen if not missing[ground.task]]:
            whole = all(outcome.complete for ground in certain for outcome in further[ground.task])
            return self._ruling(certain if whole else [Ground(pb.REASON_CODE_INCOMPLETE)], warnings)
        # One task at a time, since one empty top-up is enough.
        return self._need("top-up", missing[unseen[0].task]) if unseen else self._ruling([], warnings)

    def _is_broken(self) -> bool:
        baseline = (o for task in self.tasks for o in self.evidence.among("baseline", task, self.baseline_size))
        candidate = (outcome for outcomes in self.candidate.values() for outcome in outcomes)
        too_few = bool(self.shown) and not self.policy.can_reach(self.alpha)
        return too_few or not all(outcome.complete for outcome in (*baseline, *candidate))

    def _need(self, stage: str, trials: Sequence[Trial]) -> Ruling | NeedTrials:
        incomplete = Ruling([Ground(pb.REASON_CODE_INCOMPLETE)], self.alpha, self.sizes, partial=True)
        return incomplete if self._is_broken() else NeedTrials(stage, trials, incomplete)

    def _ruling(self, grounds: Sequence[Ground], warnings: Sequence[Ground] = ()) -> Ruling:
        if self._is_broken() and Ground(pb.REASON_CODE_INCOMPLETE) not in grounds:
            grounds = [*grounds, Ground(pb.REASON_CODE_INCOMPLETE)]
        partial = bool(self.candidate_missing or self.baseline_missing)
        return Ruling(grounds, self.alpha, self.sizes, partial, warnings)
