"""The trials that a stored verdict rested on, whatever today's keys would be."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace

from skill_oracle.cache.store import Attempt, Store
from skill_oracle.oracle.decision.evidence import Arm
from skill_oracle.oracle.evaluation.former_names import task_digests
from skill_oracle.oracle.evaluation.request import COMMANDS_TASK, ResolvedRequest
from skill_oracle.oracle.evaluation.stored_trials import IMPORTED, StoredTrials
from skill_oracle.oracle.tasks.task import Task
from skill_oracle.proto.wire import digest_of
from skill_oracle.v1 import verdict_pb2 as pb
from skill_oracle.v1.service_pb2 import TaskTraces, VerdictRecord
from skill_oracle.v1.trace_pb2 import TrialKey

_FIRST_WITH_LINES = 2
_MOST_GUESSES = 4096

_Sandbox = tuple[str, str, str, str, int]


class RecordedTrials(StoredTrials):
    """Takes a verdict's own trials for the trials. The candidate's other traces count for their critical findings."""

    def __init__(self, today: ResolvedRequest, store: Store, record: VerdictRecord) -> None:
        then, self._record = [one.task for one in record.verdict.basis.plan.tasks], record
        known = {COMMANDS_TASK.name, *(one.name for one in today.suite.tasks), *(o.task for o in today.suite.excluded)}
        # The verdict's tasks that no longer exist, and today's tasks that it did not have.
        self.removed_tasks = [name for name in then if name not in known]
        self.added_tasks = [task.name for task in today.suite.tasks if task.name not in then]
        tasks = tuple(task for task in today.suite.tasks if task.name in then)
        self.resolved = replace(today, suite=replace(today.suite, tasks=tasks or today.suite.tasks))
        super().__init__(self.resolved, store)

        listed = list(record.tasks) or _inferred(record, today, store)
        self._attempts = dict(self._look_up(listed))
        self._ids = {place: {one.trace_id for one in attempts} for place, attempts in self._attempts.items()}
        self._pairs = {(one.key.task, one.key.agent) for attempts in self._attempts.values() for one in attempts}
        rested_on = {name for one in record.tasks for name in (*one.candidate_trace_ids, *one.baseline_trace_ids)}
        rested_on |= {finding.trace_id for reason in record.verdict.reasons for finding in reason.findings}
        missing = (rested_on if record.tasks else set(record.trace_ids)).difference([""], *self._ids.values())
        self.lost = sorted(name for name in missing if not store.is_intact(name))

        # Each trial's key, with its task's name and the key that it would have today.
        self.keys = [
            (task.name, one.key, key)
            for task in tasks
            for arm, key in ((arm, today.key(arm, task, 0)) for arm in _ARMS)
            for one in self._attempts.get((arm, task.name), ())
            if one.key.backend != IMPORTED
        ]
        # Coverage is read from what the hooks of that time reported, so it is not measured again against a skill that
        # passed. Traces with no such reports are held to the checks that need none.
        is_outdated = any(_without_index(old) != new for _, old, new in self.keys)
        has_no_lines = any(old.capture_version < _FIRST_WITH_LINES for _, old, _ in self.keys)
        if has_no_lines or (is_outdated and record.verdict.decision == pb.DECISION_ACCEPT):
            self.settled_coverage = record.verdict.coverage

    def _look_up(self, listed: Sequence[TaskTraces]) -> Iterator[tuple[tuple[Arm, str], list[Attempt]]]:
        basis = self._record.verdict.basis
        history = self._store.history(basis.candidate)
        for one in listed:
            ids = set(one.candidate_trace_ids)
            yield ("candidate", one.task), [attempt for attempt in history if attempt.trace_id in ids]
            if ids := set(one.baseline_trace_ids):
                stored = _baseline(self._store, basis, one.task, one.digest)
                yield ("baseline", one.task), [attempt for attempt in stored if attempt.trace_id in ids]

    @property
    def plan(self) -> pb.ExecutionPlan:
        return self._record.verdict.basis.plan

    def has_trials(self, arm: Arm, task: Task) -> bool:
        """Today's agent may find commands in a baseline in which the agent of that time found nothing to run."""
        if self._attempts.get((arm, task.name)):
            return True
        verdict = self._record.verdict
        was_whole = not (verdict.partial or verdict.short_baselines or self.lost) and all(
            reason.code not in (pb.REASON_CODE_INCOMPLETE, pb.REASON_CODE_CRITICAL) for reason in verdict.reasons
        )
        was_idle = arm == "baseline" and was_whole and self._attempts.get(("candidate", task.name))
        return not was_idle and super().has_trials(arm, task)

    def is_trial(self, arm: Arm, task: Task, attempt: Attempt, key: TrialKey) -> bool:
        if attempt.key.backend == IMPORTED:
            return (attempt.key.task, attempt.key.agent) in {*self._pairs, (key.task, key.agent)}
        return attempt.trace_id in self._ids.get((arm, task.name), ())

    def find(self, arm: Arm) -> dict[str, list[Attempt]]:
        found = super().find(arm)
        for name, others in found.items():
            own, ids = self._attempts.get((arm, name), []), self._ids.get((arm, name), ())
            found[name] = [*own, *(one for one in others if one.trace_id not in ids)]
        return found


_ARMS: tuple[Arm, ...] = ("candidate", "baseline")


def _without_index(key: TrialKey) -> TrialKey:
    copy = TrialKey.FromString(key.SerializeToString())
    copy.index = 0
    return copy


def _sandbox(key: TrialKey) -> _Sandbox:
    return key.image, key.backend, key.limits, key.upstream, key.capture_version


def _is_on(attempt: Attempt, basis: pb.Basis, task: str, digest: str) -> bool:
    # COMMANDS_TASK has the default task's digest, and an agent that the verdict does not name.
    return attempt.key.task == digest and (attempt.key.agent == basis.agent) != (task == COMMANDS_TASK.name)


def _baseline(store: Store, basis: pb.Basis, task: str, digest: str) -> list[Attempt]:
    if task != COMMANDS_TASK.name:
        return store.attempts(basis.baseline, digest, basis.agent)
    return [one for one in store.history(basis.baseline) if _is_on(one, basis, task, digest)]


def _inferred(record: VerdictRecord, today: ResolvedRequest, store: Store) -> list[TaskTraces]:
    """Work out the trials of a record that lists only its traces, among which are the candidate's in other sandboxes.

    The verdict's digest of its sandboxes confirms the choice. If none fits, only imported traces are trials.
    """
    basis, ids = record.verdict.basis, set(record.trace_ids)
    history = [one for one in store.history(basis.candidate) if one.trace_id in ids]
    digests = task_digests(record, list(dict.fromkeys(one.key.task for one in history)), today.suite.tasks)
    names = [one.task for one in basis.plan.tasks]
    own = {name: [one for one in history if _is_on(one, basis, name, digests.get(name, ""))] for name in names}
    choices = (
        dict.fromkeys(_sandbox(o.key) for o in reversed(own[name]) if o.key.backend != IMPORTED) for name in names
    )
    guesses = itertools.islice(itertools.product(*choices), _MOST_GUESSES)
    sandboxes = dict(zip(names, next((one for one in guesses if digest_of(one) == basis.sandbox), ()), strict=False))

    def trials(name: str, attempts: Sequence[Attempt]) -> list[str]:
        kept = [one for one in attempts if one.trace_id in ids]
        ran = [one for one in kept if _sandbox(one.key) == sandboxes.get(name)]
        # Of trials that differ in their packages or documents, the newest are the verdict's own.
        ran = [one for one in ran if _without_index(one.key) == _without_index(ran[-1].key)]
        return [one.trace_id for one in (*ran, *(one for one in kept if one.key.backend == IMPORTED))]

    return [
        TaskTraces(
            task=name,
            digest=digest,
            candidate_trace_ids=trials(name, own[name]),
            baseline_trace_ids=trials(name, _baseline(store, basis, name, digest)),
        )
        for name, digest in digests.items()
    ]
