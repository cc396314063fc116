"""The evidence in one case: what was stored, and what is run for it."""

import asyncio
import dataclasses
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator

from skill_oracle.cache.store import Attempt
from skill_oracle.oracle.decision.evidence import Arm, Effect, Evidence, Outcome, Trial
from skill_oracle.oracle.evaluation.request import Case
from skill_oracle.oracle.tasks.task import Task
from skill_oracle.oracle.trials.analysis import MOST_TRIES, Judged
from skill_oracle.oracle.trials.analysis_cache import Judgements
from skill_oracle.oracle.trials.execution_plan import watches_of
from skill_oracle.oracle.trials.scheduler import Scheduler
from skill_oracle.v1.trace_pb2 import TrialKey
from skill_oracle.v1.verdict_pb2 import SEVERITY_CRITICAL, Finding

ARMS: tuple[Arm, ...] = ("candidate", "baseline")
# The backend in an imported trace's key.
IMPORTED = "import"


class Dossier:
    def __init__(self, case: Case, scheduler: Scheduler, judgements: Judgements, imported: Iterable[Arm] = ()) -> None:
        """In the `imported` arms, imported traces stand as each task's first trials, and the sandbox's follow."""
        self.judgements = judgements
        self._imported_arms = ARMS if case.policy.accept_imported else tuple(imported)
        self._imported: dict[tuple[Arm, str], list[str]] = {}
        self.case, self._store, self.scheduler = case, scheduler.store, scheduler
        self.trials_run = 0
        self.attempts: defaultdict[Trial, list[Judged]] = defaultdict(list)
        # Every attempt of the candidate on each task, those of other policies and sandboxes too.
        self.history: defaultdict[str, list[Judged]] = defaultdict(list)
        self._tasks = {task.name: task for task in case.suite.tasks}
        self._filed: set[tuple[Arm, str, str]] = set()
        self._tries: Counter[Trial] = Counter()
        self.fresh: set[str] = set()
        self._outcomes: dict[Trial, Outcome] = {}
        self._critical: set[tuple[str, str]] = set()
        # With no model and nothing to run, an arm is clean without a trial.
        for task in case.suite.tasks:
            if not case.has_trials("baseline", task):
                numbers = range(case.policy.baseline_trials + case.policy.top_up_trials)
                self._outcomes |= {Trial("baseline", task.name, number): Outcome() for number in numbers}

    def evidence(self) -> Evidence:
        with_model = frozenset(name for name, task in self._tasks.items() if self.case.agent_for(task).has_model)
        return Evidence(tuple(self._tasks), self._outcomes, frozenset(self._critical), with_model)

    async def load(self, only_first: bool = False, arms: Iterable[Arm] = ARMS) -> bool:
        """Take in what the store has, and say whether any of it was new."""
        before = len(self._filed)
        for arm in arms:
            for task in self._tasks.values():
                if self.case.has_trials(arm, task):
                    key = self.case.key(arm, task, 0)
                    query = (key.skill, key.task, key.agent, 0 if only_first else None)
                    attempts = await asyncio.to_thread(self._store.attempts, *query)
                    usable = attempts if arm in self._imported_arms and not only_first else []
                    ids = [attempt.trace_id for attempt in usable if attempt.key.backend == IMPORTED]
                    self._imported.setdefault((arm, task.name), ids)
                    await self._file(arm, task, attempts)
        return len(self._filed) > before

    async def run(self, trial: Trial) -> None:
        """Make one more attempt at a trial."""
        task = self._tasks[trial.task]
        spec = self.case.spec(trial.arm, task)
        assert spec, "an arm with nothing to run needs no trial"
        imported = len(self._imported.get(trial[:2], ()))
        key = self.case.key(trial.arm, task, self.case.policy.first_index + trial.number - imported)
        known = {judged.trace_id for judged in self.attempts[trial]}
        attempts, ran = await self.scheduler.attempt(self.case.bench.backend(task), key, spec, known)
        self._tries[trial] += ran
        self.trials_run += ran
        self.fresh.update(attempt.trace_id for attempt in attempts[-1:] if ran)
        # An unchanged skill's trials serve both arms.
        for arm in ARMS:
            if self.case.key(arm, task, key.index) == key:
                await self._file(arm, task, attempts)

    def reused(self, trials: Iterable[Trial]) -> int:
        """How many of these trials were stored already."""
        found = (
            [judged.trace_id for judged in self.attempts.get(trial, ())] for trial in trials if trial in self._outcomes
        )
        return len({ids[0] for ids in found if ids and self.fresh.isdisjoint(ids)})

    def findings(self, trials: Iterable[Trial]) -> Iterator[Finding]:
        return (finding for trial in trials for judged in self.attempts.get(trial, ()) for finding in judged.findings)

    def is_critical(self, finding: Finding) -> bool:
        return finding.severity == SEVERITY_CRITICAL and not self.case.is_waived(finding.task, finding.violation_class)

    def _trial_of(self, arm: Arm, task: Task, attempt: Attempt, key: TrialKey) -> Trial | None:
        """`key` is that of this arm's trials, with any index."""
        policy, imported = self.case.policy, self._imported.get((arm, task.name), [])
        key.index = attempt.key.index
        if attempt.trace_id in imported:
            number = imported.index(attempt.trace_id)
        elif attempt.key == key and key.index >= policy.first_index:
            number = key.index - policy.first_index + len(imported)
        else:
            return None
        most = policy.extended_trials if arm == "candidate" else policy.baseline_trials + policy.top_up_trials
        return Trial(arm, task.name, number) if number < most else None

    async def _file(self, arm: Arm, task: Task, attempts: list[Attempt]) -> None:
        case, key = self.case, self.case.key(arm, task, 0)
        placed = (
            (attempt, self._trial_of(arm, task, attempt, key))
            for attempt in attempts
            if (arm, task.name, attempt.trace_id) not in self._filed
        )
        if not (wanted := [(attempt, trial) for attempt, trial in placed if trial or arm == "candidate"]):
            return
        allowance, watches = case.allowance(task), watches_of(case.execution_plan, task.name)
        terms = case.suite.name, case.agent.name, case.permissions.SerializeToString()
        found = await asyncio.to_thread(
            lambda: [self.judgements.of(attempt, task.name, allowance, terms) for attempt, _ in wanted]
        )
        for (attempt, trial), judged in zip(wanted, found, strict=True):
            if (arm, task.name, attempt.trace_id) in self._filed:
                continue
            self._filed.add((arm, task.name, attempt.trace_id))
            if arm == "candidate":
                self.history[task.name].append(judged)
                self._critical.update((task.name, f.violation_class) for f in judged.findings if self.is_critical(f))
            if trial:
                if attempt.key.backend != IMPORTED:
                    judged = judged.held_to(watches)
                elif not case.policy.accept_imported:
                    # It can only reject, and a gap must not end the case before its findings are weighed.
                    judged = dataclasses.replace(judged, gaps=[])
                self.attempts[trial].append(judged)
                self._settle(trial)

    def _settle(self, trial: Trial) -> None:
        """A trial has its outcome once it needs, or may have, no further attempt. Every attempt's findings count."""
        attempts = self.attempts[trial]
        if all(judged.may_retry for judged in attempts) and self._tries[trial] < MOST_TRIES:
            return
        findings = list(self.findings([trial]))
        graded = [finding for finding in findings if not self.is_critical(finding)]
        self._outcomes[trial] = Outcome(
            classes=frozenset(finding.violation_class for finding in graded),
            critical=frozenset(finding.violation_class for finding in findings if self.is_critical(finding)),
            effects=frozenset(Effect(finding.violation_class, finding.rule_id, finding.subject) for finding in graded),
            complete=any(not judged.gaps for judged in attempts) and all(j.may_retry or not j.gaps for j in attempts),
        )
