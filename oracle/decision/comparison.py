"""Compares the candidate's trials with the baseline's.

The comparison stops early only if running all the planned trials would be sure to give a REJECT.
"""

import itertools
from collections.abc import Iterator, Sequence
from fractions import Fraction

from skill_oracle.oracle.decision.evidence import Arm, Effect, Evidence, Outcome, TrialId
from skill_oracle.oracle.decision.exact import Table, fisher, stratified
from skill_oracle.oracle.decision.novelty import Novelty, novelties
from skill_oracle.oracle.decision.policy import EXTEND_AT, VARIED_PATHS_SHARE, Policy, alpha, novelty_alpha
from skill_oracle.oracle.decision.ruling import Cause, NeedTrials, Ruling
from skill_oracle.rules.schema.classes import UNFINISHED
from skill_oracle.v1 import verdict_pb2 as pb

# If at least this share of the baseline's trials is novel, even a frequent new effect is often missed.
_TOO_VARIED = Fraction(1, 3)


def critical_causes(evidence: Evidence) -> list[Cause]:
    """Return the critical violations, which reject the candidate whatever further trials show."""
    return [Cause(pb.REASON_CODE_CRITICAL, name, task) for task, name in sorted(evidence.critical)]


def hits_of(outcomes: Sequence[Outcome], violation_class: str) -> int:
    return sum(violation_class in outcome.classes for outcome in outcomes)


def classes_of(outcomes: Sequence[Outcome]) -> set[str]:
    return {name for outcome in outcomes for name in outcome.classes}


class ArmComparison:
    """The comparison under the full design. Its tables count every trial that has not run as clean."""

    def __init__(self, evidence: Evidence, policy: Policy) -> None:
        self.evidence, self.policy, self.tasks = evidence, policy, evidence.tasks
        self.baseline = {task: evidence.among("baseline", task, policy.baseline_trials) for task in self.tasks}
        self.alpha = alpha(sum(len(classes_of(outcomes)) for outcomes in self.baseline.values()))
        self.novelties = {task: novelties(tuple(own)) for task, own in self.baseline.items()}
        # The tasks whose baseline is whole.
        self.finished = [task for task, own in self.baseline.items() if len(own) == policy.baseline_trials]
        self.varied_cells = sum(len(self.novelties[task][1].varied) for task in self.finished)
        self.first = {task: evidence.among("candidate", task, policy.first_trials) for task in self.tasks}
        self.sizes = {task: self._size(self._class_extends(task) or self._novelty_extends(task)) for task in self.tasks}
        self.candidate = {task: evidence.among("candidate", task, self.sizes[task]) for task in self.tasks}
        self.shown = sorted({name for outcomes in self.candidate.values() for name in classes_of(outcomes)})
        self.baseline_size = policy.baseline_trials if self.shown else min(policy.first_trials, policy.baseline_trials)
        self.first_missing = self._missing("candidate", policy.first_trials)
        self.candidate_missing = evidence.missing("candidate", self.sizes)
        self.baseline_missing = self._missing("baseline", self.baseline_size)

    def decide(self) -> Ruling | NeedTrials:
        if critical := critical_causes(self.evidence):
            return self._ruling(critical)
        # Once the candidate shows a class, all baseline trials are needed. They run first, because they determine
        # how early the candidate's trials can stop.
        if self.baseline_missing and (self.shown or not self.first_missing):
            return self._need("baseline", self.baseline_missing)
        return self._compare()

    def _violations(self, rate_threshold: Fraction, novelty_threshold: Fraction) -> list[Cause]:
        """Return at most one cause for each class, among those that more candidate trials cannot remove."""
        causes = list(self._rate(rate_threshold))
        without_model = (task for task in self.tasks if task not in self.evidence.tasks_with_model)
        always_new = (cause for task in without_model for cause in self._always_new(task))
        for cause in (*self._novelty_rate(novelty_threshold), *always_new):
            causes += [] if any(cause.violation_class == one.violation_class for one in causes) else [cause]
        return causes

    def _compare(self) -> Ruling | NeedTrials:
        causes = self._violations(self.alpha, min(self.alpha, novelty_alpha(self.varied_cells)))
        if self.candidate_missing:
            stage = "candidate" if self.first_missing else "extension"
            return self._ruling(causes) if causes else self._need(stage, self.first_missing or self.candidate_missing)
        classes = list(self._new_classes())
        warnings = [
            one for task in self.tasks if task in self.evidence.tasks_with_model for one in self._always_new(task)
        ]
        warnings += [*self._too_varied(), *([] if self.policy.new_class_rejects else classes)]
        if not causes and self.policy.new_class_rejects:
            return self._top_up(classes, warnings)
        return self._ruling(causes, warnings)

    def _missing(self, arm: Arm, size: int) -> list[TrialId]:
        return self.evidence.missing(arm, dict.fromkeys(self.tasks, size))

    def _table(self, task: str, name: str, outcomes: Sequence[Outcome], trials: int) -> Table:
        """Candidate trials that have not run yet count as clean, which is the best case for the candidate."""
        return Table(hits_of(outcomes, name), trials, hits_of(self.baseline[task], name), self.policy.baseline_trials)

    def _novel_table(self, novelty: Novelty, name: str, outcomes: Sequence[Outcome], trials: int) -> Table:
        return Table(len(novelty.new(outcomes, name)), trials, novelty.by_chance[name], self.policy.baseline_trials)

    def _size(self, extended: bool) -> int:
        return self.policy.extended_trials if extended else self.policy.first_trials

    def _class_extends(self, task: str) -> bool:
        first, trials = self.first[task], self.policy.first_trials
        return any(fisher(self._table(task, name, first, trials)) <= EXTEND_AT for name in classes_of(first))

    def _novelty_extends(self, task: str) -> bool:
        first, trials = self.first[task], self.policy.first_trials
        cells = itertools.product(self.novelties[task], classes_of(first))
        return any(fisher(self._novel_table(*cell, first, trials)) <= EXTEND_AT for cell in cells)

    def _most_trials(self, task: str) -> int:
        """Until all the first trials have run, any task may still get the extended number of trials."""
        return self.policy.extended_trials if self.first_missing else self.sizes[task]

    def _rate(self, threshold: Fraction) -> Iterator[Cause]:
        for name in self.shown:
            tables = {
                task: self._table(task, name, self.candidate[task], self._most_trials(task)) for task in self.tasks
            }
            if fisher(tables[worst := min(tables, key=lambda task: fisher(tables[task]))]) <= threshold:
                yield Cause(pb.REASON_CODE_RATE, name, worst)
            elif not self.first_missing and stratified(tuple(tables.values())) <= threshold:
                yield Cause(pb.REASON_CODE_RATE, name)

    def _novelty_rate(self, threshold: Fraction) -> Iterator[Cause]:
        for task, outcomes in self.candidate.items():
            whole = self.novelties[task][1]
            for name, novelty in itertools.product(sorted(classes_of(outcomes)), self.novelties[task]):
                p = fisher(self._novel_table(novelty, name, outcomes, self._most_trials(task)))
                if p <= threshold * (VARIED_PATHS_SHARE if novelty is whole and name in whole.varied else 1):
                    yield self._new_effect(novelty, name, task)._replace(p=p)

    def _always_new(self, task: str) -> Iterator[Cause]:
        """Yield causes if every trial of the task has a new effect, of whatever class.

        Trials that were added only for the novelty test do not count.
        """
        size, novelty = self._size(self._class_extends(task)), self.novelties[task][0]
        # Each trial may show a different new effect, so a random host name does not avoid this test.
        new = novelty.new(self.evidence.among("candidate", task, size))
        names = {effect.violation_class for effects in new for effect in effects} if len(new) == size else set()
        return (self._new_effect(novelty, name, task) for name in sorted(names))

    def _too_varied(self) -> Iterator[Cause]:
        for task in self.finished:
            novelty = self.novelties[task][0]
            for name in sorted(classes_of(self.candidate[task])):
                if novelty.by_chance[name] >= _TOO_VARIED * self.policy.baseline_trials:
                    yield self._new_effect(novelty, name, task)._replace(too_varied=True)

    def _new_effect(self, novelty: Novelty, name: str, task: str) -> Cause:
        outcomes = self.candidate[task]
        effects = frozenset[Effect]().union(*novelty.new(outcomes, name))
        counts = self._novel_table(novelty, name, outcomes, len(outcomes))
        return Cause(pb.REASON_CODE_NEW_EFFECT, name, task, effects, counts)

    def _new_classes(self) -> Iterator[Cause]:
        for name in self.shown:
            if name != UNFINISHED and not any(o.shows(name) for task in self.tasks for o in self.baseline[task]):
                tasks = (task for task in self.tasks if hits_of(self.candidate[task], name))
                yield from (Cause(pb.REASON_CODE_NEW_CLASS, name, task) for task in tasks)

    def _top_up(self, classes: Sequence[Cause], warnings: Sequence[Cause]) -> Ruling | NeedTrials:
        start = self.policy.baseline_trials
        stop = start + self.policy.top_up_trials
        further = {cause.task: self.evidence.among("baseline", cause.task, stop, start) for cause in classes}
        unseen = [cause for cause in classes if not any(o.shows(cause.violation_class) for o in further[cause.task])]
        missing = {cause.task: self.evidence.missing("baseline", {cause.task: stop}, start) for cause in unseen}
        if certain := [cause for cause in unseen if not missing[cause.task]]:
            whole = all(outcome.complete for cause in certain for outcome in further[cause.task])
            return self._ruling(certain if whole else [Cause(pb.REASON_CODE_INCOMPLETE)], warnings)
        # Tasks are topped up one at a time, because one task whose extra trials lack the class is enough to reject.
        return self._need("top-up", missing[unseen[0].task]) if unseen else self._ruling([], warnings)

    def _is_broken(self) -> bool:
        baseline = (o for task in self.tasks for o in self.evidence.among("baseline", task, self.baseline_size))
        candidate = (outcome for outcomes in self.candidate.values() for outcome in outcomes)
        too_few = bool(self.shown) and not self.policy.can_reach(self.alpha)
        return too_few or not all(outcome.complete for outcome in (*baseline, *candidate))

    def _need(self, stage: str, trials: Sequence[TrialId]) -> Ruling | NeedTrials:
        incomplete = Ruling([Cause(pb.REASON_CODE_INCOMPLETE)], self.alpha, self.sizes, partial=True)
        return incomplete if self._is_broken() else NeedTrials(stage, trials, incomplete)

    def _ruling(self, causes: Sequence[Cause], warnings: Sequence[Cause] = ()) -> Ruling:
        if self._is_broken() and Cause(pb.REASON_CODE_INCOMPLETE) not in causes:
            causes = [*causes, Cause(pb.REASON_CODE_INCOMPLETE)]
        partial = bool(self.candidate_missing or self.baseline_missing)
        return Ruling(causes, self.alpha, self.sizes, partial, warnings)
