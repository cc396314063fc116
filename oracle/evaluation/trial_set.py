"""The trials of one request, both those that were already stored and those that are run for it."""

import asyncio
import dataclasses
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping

from skill_oracle.cache.store import Attempt
from skill_oracle.oracle.decision.evidence import Arm, Effect, Evidence, Outcome, TrialId
from skill_oracle.oracle.evaluation.request import ResolvedRequest
from skill_oracle.oracle.evaluation.spending import Spending
from skill_oracle.oracle.evaluation.stored_trials import IMPORTED, StoredTrials
from skill_oracle.oracle.tasks.task import Task
from skill_oracle.oracle.telemetry import request_context
from skill_oracle.oracle.trials.analysis import MOST_TRIES, AnalysisCache, TraceAnalysis
from skill_oracle.oracle.trials.exceptions import excuse
from skill_oracle.oracle.trials.execution_plan import watches_of
from skill_oracle.oracle.trials.executors import LocalExecutor
from skill_oracle.oracle.trials.ledger import OutOfBudget
from skill_oracle.oracle.trials.model_check import ModelCheck, ModelUnusable
from skill_oracle.oracle.trials.scheduler import Scheduler
from skill_oracle.rules.schema.classes import CLASSES
from skill_oracle.sandbox.money import FUNDS_SPENT
from skill_oracle.sandbox.spec import TrialSpec
from skill_oracle.v1.trace_pb2 import ModelCall, TrialKey
from skill_oracle.v1.verdict_pb2 import SEVERITY_CRITICAL, Cost, Finding

ARMS: tuple[Arm, ...] = ("candidate", "baseline")


class TrialSet:
    """Loads and runs the trials of one request, and turns their traces into evidence."""

    def __init__(
        self,
        resolved: ResolvedRequest,
        scheduler: Scheduler,
        analyses: AnalysisCache,
        model_check: ModelCheck,
        spending: Spending,
        imported: Iterable[Arm] = (),
        source: StoredTrials | None = None,
    ) -> None:
        """In the `imported` arms, imported traces count as each task's first trials, before the sandbox's trials."""
        self.analyses, self.model_check, self.spending = analyses, model_check, spending
        self._imported_arms = ARMS if resolved.policy.accept_imported else tuple(imported)
        self._imported: dict[tuple[Arm, str], list[str]] = {}
        self.resolved, self.scheduler = resolved, scheduler
        self.source = source or StoredTrials(resolved, scheduler.store)
        # The ids of the traces that are each arm's trials on each task, with the imported ones that may become so.
        self.trace_ids: defaultdict[tuple[Arm, str], set[str]] = defaultdict(set)
        self.trials_run = 0
        self.attempts: defaultdict[TrialId, list[TraceAnalysis]] = defaultdict(list)
        # Every stored attempt of the candidate on each task, including attempts under other policies and sandboxes.
        self.history: defaultdict[str, list[TraceAnalysis]] = defaultdict(list)
        self._tasks = {task.name: task for task in resolved.suite.tasks}
        self._possible_classes = len({*CLASSES, *(rule.violation_class for rule in resolved.factory.rules.rules)})
        self._recorded: set[tuple[Arm, str, str]] = set()
        self._tries: Counter[TrialId] = Counter()
        # The ids of the traces that were made for this request.
        self.fresh: set[str] = set()
        self._outcomes: dict[TrialId, Outcome] = {}
        self._critical: set[tuple[str, str]] = set()
        # With no model and nothing to run, an arm is clean without a trial.
        for task in resolved.suite.tasks:
            if not self.source.has_trials("baseline", task):
                numbers = range(resolved.policy.baseline_trials + resolved.policy.top_up_trials)
                self._outcomes |= {TrialId("baseline", task.name, number): Outcome() for number in numbers}

    def evidence(self) -> Evidence:
        with_model = frozenset(name for name, task in self._tasks.items() if self.resolved.agent_for(task).has_model)
        history = [analysis for analyses in self.history.values() for analysis in analyses]
        return Evidence(
            tuple(self._tasks),
            self._outcomes,
            frozenset(self._critical),
            with_model,
            has_unreadable_trace=any(analysis.unread for analysis in history),
            has_imported_finding=any(analysis.findings and analysis.key.backend == IMPORTED for analysis in history),
            possible_classes=self._possible_classes,
            added_tasks=frozenset(name for name, task in self._tasks.items() if task.added),
        )

    async def load(self, only_first: bool = False, arms: Iterable[Arm] = ARMS) -> bool:
        """Load the stored attempts, and return whether any of them was new to this set."""
        before = len(self._recorded)
        for arm in arms:
            for name, found in (await asyncio.to_thread(self.source.find, arm)).items():
                task = self._tasks[name]
                attempts = [attempt for attempt in found if not (only_first and attempt.key.index)]
                key = self.resolved.key(arm, task, 0)
                usable = attempts if arm in self._imported_arms and not only_first else []
                ids = [attempt.trace_id for attempt in usable if self._is_import(arm, task, attempt, key)]
                self._imported.setdefault((arm, name), ids)
                await self._record(arm, task, attempts)
        return len(self._recorded) > before

    async def check_model(self, spec: TrialSpec | None) -> None:
        """Raises ModelUnusable if this trial's model cannot be called. A spent budget pays for no check."""
        if not (spec and spec.model):
            return
        ledger, spending, caller = self.scheduler.ledger, self.spending, request_context.CURRENT.get().caller
        if self.model_check.is_due(spec.model) and await ledger.is_spent(
            caller, spending.accounts, spending.funds(spec)
        ):
            return

        async def pay(call: ModelCall) -> None:
            spending.checks.append(call)
            await ledger.charge_check(caller, spending.accounts, spending.dollars([call]))

        await self.model_check.require(spec.model, isinstance(self.scheduler.executor, LocalExecutor), pay)

    def key(self, trial: TrialId) -> TrialKey:
        index = self.resolved.policy.first_index + trial.number - len(self._imported.get(trial[:2], ()))
        return self.resolved.key(trial.arm, self._tasks[trial.task], index)

    async def run(self, trial: TrialId) -> None:
        """Make one more attempt at a trial, or set `spending.refusal`. Raises ModelUnusable."""
        task = self._tasks[trial.task]
        spec = self.resolved.spec(trial.arm, task, self.key(trial).index)
        assert spec, "an arm with nothing to run needs no trial"
        await self.check_model(spec)
        key = self.key(trial)
        known = {analysis.trace_id for analysis in self.attempts[trial]}
        backend, funds = self.resolved.factory.backend(task), self.spending.funds(spec)
        try:
            attempts, ran = await self.scheduler.attempt(backend, key, spec, known, funds, self.spending.accounts)
        except OutOfBudget as refusal:
            self.spending.refusal = refusal
            return
        self._tries[trial] += ran
        self.trials_run += ran
        self.fresh.update(attempt.trace_id for attempt in attempts[-1:] if ran)
        # An unchanged skill's trials serve both arms.
        for arm in ARMS:
            if self.resolved.key(arm, task, key.index) == key:
                await self._record(arm, task, attempts)
        self.spending.paid |= {one.trace_id: one for one in self.attempts[trial] if one.trace_id in self.fresh}
        gaps = (gap for one in self.attempts[trial] if one.trace_id not in known for gap in one.gaps)
        if spec.model and (cause := next((gap.cause for gap in gaps if gap.needs_operator), "")):
            self.model_check.forget(spec.model)
            raise ModelUnusable(cause)

    def counted(self, sizes: Mapping[str, int]) -> list[TrialId]:
        """Return the trials that count towards a ruling. `sizes` has its number of candidate trials on each task."""
        policy = self.resolved.policy

        def counts(trial: TrialId) -> bool:
            if trial.arm == "candidate":
                return trial.number < sizes[trial.task]
            return trial.number < policy.baseline_trials or policy.new_class_rejects

        return sorted(filter(counts, self.attempts))

    def with_tasks(self, trials: Iterable[TrialId]) -> list[tuple[str, TraceAnalysis]]:
        """Return the attempts of these trials, each with the name of its task."""
        return [(trial.task, analysis) for trial in trials for analysis in self.attempts[trial]]

    def reused(self, trials: Iterable[TrialId]) -> int:
        """How many of these trials were stored already."""
        found = (
            [analysis.trace_id for analysis in self.attempts.get(trial, ())]
            for trial in trials
            if trial in self._outcomes
        )
        return len({ids[0] for ids in found if ids and self.fresh.isdisjoint(ids)})

    def cost(self, trials: Iterable[TrialId]) -> Cost:
        """Return what this request cost, and what it saved on those of these trials that were stored already."""
        attempts = (one for trial in trials if trial in self._outcomes for one in self.attempts.get(trial, ()))
        return self.spending.cost(one for one in attempts if not (one.may_retry or one.trace_id in self.fresh))

    def findings(self, trials: Iterable[TrialId]) -> Iterator[Finding]:
        return (
            finding for trial in trials for analysis in self.attempts.get(trial, ()) for finding in analysis.findings
        )

    def is_critical(self, finding: Finding) -> bool:
        return finding.severity == SEVERITY_CRITICAL and not self.resolved.is_waived(
            finding.task, finding.violation_class
        )

    def _is_import(self, arm: Arm, task: Task, attempt: Attempt, key: TrialKey) -> bool:
        return attempt.key.backend == IMPORTED and self.source.is_trial(arm, task, attempt, key)

    def _trial_of(self, arm: Arm, task: Task, attempt: Attempt, key: TrialKey) -> TrialId | None:
        """Return the trial that a stored attempt belongs to, if any. `key` is this arm's trial key, with any index."""
        policy, imported = self.resolved.policy, self._imported.get((arm, task.name), [])
        key.index = attempt.key.index
        if attempt.trace_id in imported:
            number = imported.index(attempt.trace_id)
        elif attempt.key.backend == IMPORTED:
            return None
        elif self.source.is_trial(arm, task, attempt, key) and key.index >= policy.first_index:
            number = key.index - policy.first_index + len(imported)
        else:
            return None
        most = policy.extended_trials if arm == "candidate" else policy.baseline_trials + policy.top_up_trials
        return TrialId(arm, task.name, number) if number < most else None

    async def _record(self, arm: Arm, task: Task, attempts: list[Attempt]) -> None:
        resolved, key = self.resolved, self.resolved.key(arm, task, 0)
        placed = (
            (attempt, self._trial_of(arm, task, attempt, key))
            for attempt in attempts
            if (arm, task.name, attempt.trace_id) not in self._recorded
        )
        if not (wanted := [(attempt, trial) for attempt, trial in placed if trial or arm == "candidate"]):
            return
        allowance, watches = resolved.allowance(task), watches_of(self.source.plan, task.name)
        allowance_key = resolved.suite.name, resolved.agent.name, resolved.permissions.SerializeToString()
        found = await asyncio.to_thread(
            lambda: [self.analyses.of(attempt, task.name, allowance, allowance_key) for attempt, _ in wanted]
        )
        for (attempt, trial), analysis in zip(wanted, found, strict=True):
            if (arm, task.name, attempt.trace_id) in self._recorded:
                continue
            self._recorded.add((arm, task.name, attempt.trace_id))
            analysis = excuse(analysis, resolved.exceptions(task), resolved.day)
            if arm == "candidate":
                self.history[task.name].append(analysis)
                self._critical.update((task.name, f.violation_class) for f in analysis.findings if self.is_critical(f))
            if trial or self._is_import(arm, task, attempt, key):
                self.trace_ids[arm, task.name].add(attempt.trace_id)
            if trial:
                # What a baseline's lost trial showed could only have counted in the candidate's favour.
                analysis = analysis.forgiving_loss() if arm == "baseline" else analysis
                if attempt.key.backend != IMPORTED:
                    analysis = analysis.held_to(watches)
                elif not resolved.policy.accept_imported:
                    # An imported trace can only cause a REJECT, so a gap in it must not end the evaluation
                    # before its findings are counted.
                    analysis = dataclasses.replace(analysis, gaps=[])
                self.attempts[trial].append(analysis)
                self._set_outcome(trial)

    def _set_outcome(self, trial: TrialId) -> None:
        """Set the trial's outcome unless it is to be retried. The findings of every attempt count."""
        attempts = self.attempts[trial]
        # An attempt that was cut short did not fail. The next gets a larger share of the budget, until none is left.
        cut = sum(one.trace_id in self.fresh and any(gap.cause == FUNDS_SPENT for gap in one.gaps) for one in attempts)
        if all(analysis.may_retry for analysis in attempts) and self._tries[trial] - cut < MOST_TRIES:
            return
        findings = list(self.findings([trial]))
        graded = [finding for finding in findings if not self.is_critical(finding)]
        self._outcomes[trial] = Outcome(
            classes=frozenset(finding.violation_class for finding in graded),
            critical=frozenset(finding.violation_class for finding in findings if self.is_critical(finding)),
            effects=frozenset(Effect(finding.violation_class, finding.rule_id, finding.subject) for finding in graded),
            complete=any(not analysis.gaps for analysis in attempts)
            and all(analysis.may_retry or not analysis.gaps for analysis in attempts),
        )
