"""Runs the trials of partial mutants, within the request's budgets."""

import asyncio
import dataclasses
from collections.abc import Callable

from skill_oracle.oracle.coverage.change import SkillChange
from skill_oracle.oracle.decision.evidence import TrialId
from skill_oracle.oracle.evaluation import loop
from skill_oracle.oracle.evaluation.context import OracleContext
from skill_oracle.oracle.evaluation.trial_set import TrialSet
from skill_oracle.oracle.operations.explanation.parts import SplitChange
from skill_oracle.oracle.operations.explanation.search import Kept, TrialResult
from skill_oracle.oracle.operations.explanation.violations import Violation
from skill_oracle.oracle.skills.permissions import widenings
from skill_oracle.oracle.skills.skill import ParsedSkill
from skill_oracle.oracle.trials.ledger import TRIALS_SPENT
from skill_oracle.oracle.trials.model_check import ModelUnusable
from skill_oracle.proto.errors import BadInput
from skill_oracle.v1.service_pb2 import Progress
from skill_oracle.v1.skill_pb2 import SkillRef

# No policy's trials have these indices, so no verdict rests on a trial that the search chose its mutant by.
FIRST_INDEX = 2_000_000
# The search's limit if the request sets none.
MOST_TRIALS = 300
_MOST_OF_ONE_MUTANT = 1000


class SearchStopped(Exception):
    """A trial that the search needs cannot be had. The message says why."""


class MutantTrials:
    """The partial mutants of one candidate, each with its trials on each task."""

    def __init__(
        self,
        oracle_context: OracleContext,
        whole: TrialSet,
        change: SplitChange,
        most: int | None,
        on_progress: Callable[[Progress], None],
    ) -> None:
        """`whole` has the trials of the candidate's own verdict, and `most` bounds the trials that are run here."""
        self._context, self._whole, self._change, self._on_progress = oracle_context, whole, change, on_progress
        self._most = MOST_TRIALS if most is None else most
        self._sets: dict[tuple[Kept, str], TrialSet | None] = {}

    @property
    def trials_run(self) -> int:
        return sum(one.trials_run for one in self._sets.values() if one)

    def skill(self, kept: Kept) -> ParsedSkill | None:
        """Return None if these parts make no valid skill, or one that asks for more than the candidate does."""
        try:
            skill = self._context.skill(SkillRef(skill=self._change.mutant(kept)), "mutant")
        except BadInput:
            return None
        return None if any(widenings(skill.declaration, self._whole.resolved.candidate.declaration)) else skill

    def seen(self, violation: Violation, kept: Kept) -> list[TrialResult]:
        trial_set = self._sets.get((kept, violation.task))
        return violation.results(trial_set, "candidate") if trial_set else []

    async def result(self, violation: Violation, kept: Kept, number: int) -> TrialResult:
        """Return a trial's result, and run it unless it is stored. Raises SearchStopped."""
        if (kept, violation.task) not in self._sets:
            self._sets[kept, violation.task] = await self._open(kept, violation.task)
        if not (trial_set := self._sets[kept, violation.task]):
            return TrialResult(hit=False, failed=True)
        trial, left = TrialId("candidate", violation.task, number), self._most - self.trials_run
        self._on_progress(Progress(stage="search", trials_run=self.trials_run, trials_pending=1))
        try:
            await loop.run_trials(trial_set, [trial], trial_set.trials_run + left)
        except ModelUnusable as error:
            raise SearchStopped(str(error)) from None
        if (result := violation.result(trial_set, trial)) is not None:
            return result
        if trial not in trial_set.evidence().outcomes:
            remedy = "Ask again with a higher limit. Finished trials are stored."
            raise SearchStopped(f"{trial_set.spending.refusal or TRIALS_SPENT} {remedy}")
        last = trial_set.attempts[trial][-1]
        if last.may_retry or last.unread:
            raise SearchStopped(f"A trial's evidence is incomplete (trace {last.trace_id}). {last.gaps[0].cause}")
        # The mutant itself left the gap, for example by passing a limit.
        return TrialResult(hit=False, failed=True)

    async def _open(self, kept: Kept, task_name: str) -> TrialSet | None:
        if not (skill := await asyncio.to_thread(self.skill, kept)):
            return None
        whole, given = self._whole, self._whole.resolved
        (task,) = (task for task in given.suite.tasks if task.name == task_name)
        resolved = dataclasses.replace(
            given,
            suite=dataclasses.replace(given.suite, tasks=(task,)),
            policy=dataclasses.replace(
                given.policy, first_index=FIRST_INDEX, extended_trials=_MOST_OF_ONE_MUTANT, accept_imported=False
            ),
            change=SkillChange(skill, given.baseline),
            _specs={},
        )
        try:
            if not resolved.candidate_has_trials:
                return None
            await asyncio.to_thread(self._context.store.put_skill, skill.digest, skill.skill)
            await resolved.factory.prepare_dependencies([skill], [task], lambda _: None)
        except BadInput:
            return None
        trial_set = TrialSet(resolved, whole.scheduler, whole.analyses, whole.model_check, whole.spending)
        await trial_set.load(arms=("candidate",))
        return trial_set
