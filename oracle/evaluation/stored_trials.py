"""Finds the stored attempts that bear on a request, including the candidate's from before an upgrade."""

import contextlib
from collections.abc import Iterator, Sequence

from skill_oracle.cache.store import Attempt, Corrupt, Store
from skill_oracle.oracle.agents import agents
from skill_oracle.oracle.agents.agent import Agent
from skill_oracle.oracle.agents.entrypoint import Entrypoint
from skill_oracle.oracle.decision.evidence import Arm
from skill_oracle.oracle.evaluation.former_names import known_name, task_digests
from skill_oracle.oracle.evaluation.request import ResolvedRequest
from skill_oracle.oracle.tasks.task import Task
from skill_oracle.proto.errors import BadInput
from skill_oracle.v1.trace_pb2 import TrialKey
from skill_oracle.v1.verdict_pb2 import ExecutionPlan, FileCoverage

# The backend in an imported trace's key.
IMPORTED = "import"


class StoredTrials:
    """Says which stored attempts a request must read, and which of those are its trials."""

    # If this is set, coverage is not measured, and these entries stand for it.
    settled_coverage: Sequence[FileCoverage] | None = None

    def __init__(self, resolved: ResolvedRequest, store: Store) -> None:
        self._resolved, self._store = resolved, store
        # For each pair of digests in the candidate's traces, the tasks whose earlier trials have that pair.
        self._earlier: dict[tuple[str, str], list[str]] = {}

    @property
    def plan(self) -> ExecutionPlan:
        """The plan whose watches a trial must have met."""
        return self._resolved.execution_plan

    def has_trials(self, arm: Arm, task: Task) -> bool:
        return self._resolved.has_trials(arm, task)

    def is_trial(self, arm: Arm, task: Task, attempt: Attempt, key: TrialKey) -> bool:
        """`key` is today's key for this arm and task, with the attempt's index."""
        if attempt.key.backend == IMPORTED:
            return (attempt.key.task, attempt.key.agent) == (key.task, key.agent)
        return attempt.key == key

    def find(self, arm: Arm) -> dict[str, list[Attempt]]:
        """Return the arm's attempts on each task, oldest first.

        The candidate's include those under the digests that the task and the agent used to have. They are no trials
        any more, but a critical finding in one still rejects.
        """
        resolved = self._resolved
        keys = {task.name: resolved.key(arm, task, 0) for task in resolved.suite.tasks if self.has_trials(arm, task)}
        if arm == "baseline":
            return {name: self._store.attempts(key.skill, key.task, key.agent) for name, key in keys.items()}
        history = self._store.history(resolved.candidate.digest)
        current = {(key.task, key.agent) for key in keys.values()}
        if others := {_pair(one): one for one in history if _pair(one) not in current | self._earlier.keys()}:
            self._earlier |= self._place(others, history)
        return {
            name: [
                one
                for one in history
                if _pair(one) == (key.task, key.agent) or name in self._earlier.get(_pair(one), ())
            ]
            for name, key in keys.items()
        }

    def _place(
        self, others: dict[tuple[str, str], Attempt], history: Sequence[Attempt]
    ) -> dict[tuple[str, str], list[str]]:
        """Return the tasks that each pair of digests stands for. `others` has one attempt with each pair."""
        resolved = self._resolved
        task_names, agent_names = self._names_in_verdicts(list(others), history)

        def is_earlier(attempt: Attempt, task: Task) -> bool:
            agent, digest = resolved.agent_for(task), attempt.key.task
            if (digest, task.name) not in task_names and known_name(digest, [task]) != task.name:
                return False
            if attempt.key.agent == agent.digest:
                return True
            if named := agent_names.get(attempt.key.agent):
                return named == (agent.name, agent.model)
            return self._was_run_by(attempt, agent, task)

        tasks = resolved.suite.tasks
        return {pair: [task.name for task in tasks if is_earlier(one, task)] for pair, one in others.items()}

    def _names_in_verdicts(
        self, pairs: list[tuple[str, str]], history: Sequence[Attempt]
    ) -> tuple[set[tuple[str, str]], dict[str, tuple[str, str]]]:
        """Read the candidate's verdicts for the digests and names of this suite's tasks, and of agents and models."""
        suite = self._resolved.suite
        task_names: set[tuple[str, str]] = set()
        agent_names: dict[str, tuple[str, str]] = {}
        for verdict_id in self._store.verdict_ids_of(self._resolved.candidate.digest):
            try:
                record = self._store.get_verdict(verdict_id)
            except Corrupt:
                continue
            if not record:
                continue
            basis, ids = record.verdict.basis, set(record.trace_ids)
            seen = list(dict.fromkeys(one.key.task for one in history if one.trace_id in ids))
            digests = task_digests(record, seen, suite.tasks)
            agent_names[basis.agent] = basis.agent_name, basis.model
            if basis.suite_name == suite.name:
                task_names.update((digest, name) for name, digest in digests.items())
            if not (pairs := [one for one in pairs if one[1] != basis.agent or one[0] not in digests.values()]):
                break
        return task_names, agent_names

    def _was_run_by(self, attempt: Attempt, agent: Agent, task: Task) -> bool:
        """Tell from the trace itself whether an earlier version of this agent ran it."""
        # The entrypoint agent has had one version only.
        if isinstance(agent, Entrypoint) or attempt.key.agent in self._digests_today(agent.has_model):
            return False
        try:
            trace = self._store.get_trace(attempt.trace_id)
        except Corrupt:
            return True
        spec = agent.spec(None, task) if agent.has_model else None
        if not trace or trace.world.profile != (spec.profile if spec else ""):
            return False
        called = {event.model_call.model for event in trace.events if event.HasField("model_call")}
        return not called or bool(spec and spec.model and spec.model.name in called)

    def _digests_today(self, with_models: bool) -> Iterator[str]:
        for agent in agents(self._resolved.factory.config).values():
            with contextlib.suppress(BadInput):
                if with_models or not agent.has_model:
                    yield agent.digest


def _pair(attempt: Attempt) -> tuple[str, str]:
    return attempt.key.task, attempt.key.agent
