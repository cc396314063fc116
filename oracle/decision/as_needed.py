"""Compares the two arms with only those baseline trials that could change the decision.

A ruling is given once it holds whatever the unrun baseline trials would show. A further baseline hit raises every p,
lowers the threshold and can only explain a class or an effect, so a clean trial is the worst case for the candidate.
Three things do not move that way, and each is bounded on its own:

- A task that is not extended may fare worse in the stratified test, so its size is settled before it is extended.
- A further trial can lower the baseline's count of novel trials, and of varied cells. Both count as 0 meanwhile.
- The threshold can fall so low that the policy cannot reach it, which is INCOMPLETE.
"""

import dataclasses
from collections.abc import Iterator, Sequence
from fractions import Fraction

from skill_oracle.oracle.decision.comparison import ArmComparison, classes_of, critical_causes, hits_of
from skill_oracle.oracle.decision.evidence import Evidence, TrialId
from skill_oracle.oracle.decision.exact import Table, fisher
from skill_oracle.oracle.decision.policy import EXTEND_AT, Policy, alpha, novelty_alpha
from skill_oracle.oracle.decision.ruling import Cause, NeedTrials, Ruling


class AsNeededComparison(ArmComparison):
    """The comparison under `baseline = "as_needed"`. Its decision is that of the full design."""

    def __init__(self, evidence: Evidence, policy: Policy) -> None:
        super().__init__(evidence, policy)
        # The threshold is at its lowest if each unfinished task's baseline goes on to show every class.
        self._unseen_cells = evidence.possible_classes * (len(self.tasks) - len(self.finished))
        self._lowest_alpha = alpha(sum(len(classes_of(self.baseline[t])) for t in self.finished) + self._unseen_cells)

    def decide(self) -> Ruling | NeedTrials:
        if not self.baseline_missing:
            return super().decide()
        step = self._decide_short()
        if isinstance(step, NeedTrials):
            return dataclasses.replace(step, otherwise=self._marked(step.otherwise))
        return self._marked(step)

    def _marked(self, ruling: Ruling) -> Ruling:
        return dataclasses.replace(ruling, partial=bool(ruling.causes), planned_baseline=self.baseline_size)

    def _decide_short(self) -> Ruling | NeedTrials:
        if causes := critical_causes(self.evidence) or self._certain():
            return self._ruling(causes)
        # The candidate goes first, since its hits say where the baseline is needed.
        if self.first_missing:
            return self._need("candidate", self.first_missing)
        if unsettled := self._unsettled():
            return self._need("baseline", unsettled)
        step = self._compare()
        if doubts := list(self._doubts(step)):
            return self._need("baseline", self._likeliest_first(doubts))
        if isinstance(step, Ruling) and self.shown and not self.policy.can_reach(self._lowest_alpha):
            return self._need("baseline", self.baseline_missing)
        return step

    def _certain(self) -> list[Cause]:
        """Return the causes on tasks with a whole baseline that hold at even the lowest threshold."""
        novelty = min(self._lowest_alpha, novelty_alpha(self.varied_cells + self._unseen_cells))
        causes = self._violations(self._lowest_alpha, novelty) if self.finished else []
        return [cause for cause in causes if cause.task in self.finished]

    def _unsettled(self) -> list[TrialId]:
        """Return the missing baseline trials of the tasks that may yet be extended."""
        lowest = {task: self._lowest_p(task) for task in self.tasks if task not in self.finished}
        # A task that looks like a reject is finished before the next is begun, since one such task may be enough.
        suspects = sorted((task for task, p in lowest.items() if p <= self._lowest_alpha), key=lowest.__getitem__)
        rank = {task: len(suspects) for task, p in lowest.items() if p <= EXTEND_AT}
        rank |= {task: place for place, task in enumerate(suspects)}
        return sorted((trial for trial in self.baseline_missing if trial.task in rank), key=lambda t: rank[t.task])

    def _lowest_p(self, task: str) -> Fraction:
        """Return the lowest p that the task's first trials can have once its baseline is whole."""
        first, trials, (_, with_paths) = self.first[task], self.policy.first_trials, self.novelties[task]
        tables = [self._table(task, name, first, trials) for name in classes_of(first)]
        novel = (len(with_paths.new(first, name)) for name in classes_of(first))
        tables += (Table(count, trials, 0, self.policy.baseline_trials) for count in novel)
        return min(map(fisher, tables), default=Fraction(1))

    def _doubts(self, step: Ruling | NeedTrials) -> Iterator[Cause]:
        """Yield what would reject the candidate if the unrun baseline trials were clean."""
        if isinstance(step, Ruling):
            yield from step.causes
        elif step.stage == "top-up":
            yield from self._new_classes()

    def _likeliest_first(self, doubts: Sequence[Cause]) -> list[TrialId]:
        """Order the missing baseline trials, with the tasks on which the candidate shows these classes first."""
        names = {cause.violation_class for cause in doubts}
        with_hits = {task for task in self.tasks for name in names if hits_of(self.candidate[task], name)}
        return sorted(self.baseline_missing, key=lambda trial: trial.task not in with_hits)
