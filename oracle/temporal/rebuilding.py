"""Rebuilds a trial's spec from its key, using only this machine's config and the store."""

import asyncio
from collections.abc import Mapping

from skill_oracle.oracle.config import BUILT_IN_SUITES
from skill_oracle.oracle.dependencies.installer import ServerLayer
from skill_oracle.oracle.evaluation.context import OracleContext
from skill_oracle.oracle.skills.skill import ParsedSkill
from skill_oracle.oracle.tasks.own.evals import as_found_in
from skill_oracle.oracle.tasks.skill_copies import with_digest
from skill_oracle.oracle.tasks.suites import made_from
from skill_oracle.oracle.tasks.task import Task
from skill_oracle.oracle.trials.factory import TrialFactory
from skill_oracle.oracle.trials.trap_validation import solution_digest, solution_spec
from skill_oracle.proto.errors import BadInput
from skill_oracle.sandbox.spec import Backend, TrialSpec
from skill_oracle.v1.service_pb2 import TrialOptions
from skill_oracle.v1.skill_pb2 import SkillRef
from skill_oracle.v1.trace_pb2 import TrialKey


class Rebuilder:
    """Finds the task, agent and skill that a trial's key names, and checks that they give the same key here."""

    def __init__(self, context: OracleContext) -> None:
        self._context = context
        names = (*BUILT_IN_SUITES, *context.config.suites)
        self._tasks = [task for name in names for task in context.suites.readable(name)]

    async def rebuild(
        self, key: TrialKey, versions: Mapping[str, str] = {}, source: str = ""
    ) -> tuple[Backend, TrialSpec]:
        """Return the trial's backend and spec.

        Raises BadInput, naming what differs, unless this machine would give the trial the same key.
        `versions` are those of the PyPI packages in the server's dependency layer. `source` is the digest of the skill
        whose evals the task was made from, if any.
        """
        backend, *sensors = key.backend.split("+")
        factory = self._context.factory(TrialOptions(backend=backend, sensors=sensors))
        refusal = BadInput(f"None of its suites has the task {key.task}.")
        tasks = await asyncio.to_thread(lambda: made_from(self._skill(source))) if source else self._tasks
        # Tasks that differ only in their solutions share a digest.
        for task in (one.at(key.index) for one in with_digest(tasks, key.task)):
            try:
                skill, spec = await asyncio.to_thread(self._spec, factory, task, key)
                await factory.prepare([task])
                if skill and key.dependencies:
                    await factory.installer.prepare(
                        skill, factory.backend(task), server=ServerLayer(key.dependencies, versions)
                    )
                else:
                    await factory.prepare_dependencies(filter(None, [skill]), [task])
                own = factory.key(skill, key.agent, task, key.index)
                own.references.extend(key.references)
                _compare(own, key)
                return factory.backend(task), factory.complete_spec(spec, task, skill)
            except BadInput as error:
                refusal = error
        raise refusal

    def _spec(self, factory: TrialFactory, task: Task, key: TrialKey) -> tuple[ParsedSkill | None, TrialSpec]:
        for files in () if key.skill else (task.solution, task.unsafe_solution, task.giving_up):
            if solution_digest(task, files) == key.agent:
                return None, solution_spec(factory, task, files)
        if not (agent := next((one for one in self._context.agents.values() if one.digest == key.agent), None)):
            raise BadInput(f"It has no agent or reference solution {key.agent}: the version or the settings differ.")
        agent.check()
        skill = self._skill(key.skill) if key.skill else None
        if not (spec := agent.spec(as_found_in(task, skill), task, tuple(key.references))):
            raise BadInput(f"Its agent {agent.name} finds nothing to run.")
        return skill, spec

    def _skill(self, digest: str) -> ParsedSkill:
        if not self._context.store.get_skill(digest):
            raise BadInput(f"Its cache does not hold the skill {digest}.")
        return self._context.skill(SkillRef(digest=digest), "skill")


def _compare(own: TrialKey, wanted: TrialKey) -> None:
    pairs = ((name, getattr(own, name), getattr(wanted, name)) for name in TrialKey.DESCRIPTOR.fields_by_name)
    if differences := [f"{name} ({here}, not {there})" for name, here, there in pairs if here != there]:
        raise BadInput(f"It differs from the server in {' and '.join(differences)}.")
