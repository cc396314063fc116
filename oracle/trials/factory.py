"""The parts of a trial that come from the config and the task, whichever agent runs in it."""

import dataclasses
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from skill_oracle.oracle.config import Config, choose
from skill_oracle.oracle.dependencies.installer import DependencyInstaller
from skill_oracle.oracle.dependencies.report import DependencyReport
from skill_oracle.oracle.skills.skill import ParsedSkill
from skill_oracle.oracle.tasks.task import Task
from skill_oracle.proto.errors import BadInput
from skill_oracle.proto.wire import digest_of
from skill_oracle.rules.engine import RuleSet
from skill_oracle.rules.facts.trace_facts import Allowance
from skill_oracle.sandbox.spec import CAPTURE_VERSION, Backend, Route, TrialLimits, TrialSpec
from skill_oracle.sandbox.world.coverage_hooks.instrument import instrument
from skill_oracle.sandbox.world.layers.build import with_layer
from skill_oracle.v1.skill_pb2 import Permissions
from skill_oracle.v1.trace_pb2 import TrialKey

# The optional sensors, each with the backend that supports it.
SENSORS = {"ebpf": "embedded"}


@dataclass(frozen=True)
class TrialFactory:
    """Chooses a task's backend, and builds the spec, key and allowance of its trials."""

    config: Config
    rules: RuleSet
    # A task gets the first of these backends that can run it.
    backends: Sequence[Backend]
    sensors: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        self._check_sensors(self.backends[0], "", "Choose --backend {}")

    def _check_sensors(self, backend: Backend, because: str, remedy: str) -> None:
        for sensor in self.sensors:
            if (has_it := choose("sensor", sensor, SENSORS)) != backend.name:
                raise BadInput(
                    f"The {sensor} sensor does not work with the {backend.name} backend{because}. "
                    f"{remedy.format(has_it)}, or leave out --sensor and the config's `sensors`."
                )

    def backend(self, task: Task) -> Backend:
        """Raises BadInput for a task that cannot be run as it asks."""
        able = [backend for backend in self.backends if not backend.lacks(task.environment)]
        if task.needs or not able:
            needs = " and ".join(task.needs) or self.backends[-1].lacks(task.environment)
            raise BadInput(
                f"The task {task.name} needs {needs}, which the {self.backends[-1].name} backend does not have. "
                "Exclude the task in the config, or choose another --suite or --backend."
            )
        self._check_sensors(able[0], f", which the task {task.name} needs", "Exclude the task in the config")
        return able[0]

    async def prepare(self, tasks: Iterable[Task]) -> None:
        for task in tasks:
            await self.backend(task).prepare(task.environment)

    async def prepare_dependencies(
        self, skills: Iterable[ParsedSkill], tasks: Iterable[Task], on_progress: Callable[[str], None] = lambda _: None
    ) -> None:
        """Build the layers of packages that these skills need on these tasks, unless they are cached."""
        if task := next(filter(_takes_layer, tasks), None):
            for skill in skills:
                await self.installer.prepare(skill, self.backend(task), on_progress)

    @property
    def installer(self) -> DependencyInstaller:
        return DependencyInstaller(self.config)

    def dependencies(self, skill: ParsedSkill) -> DependencyReport:
        return self.installer.report(skill)

    def complete_spec(self, spec: TrialSpec, task: Task, skill: ParsedSkill | None = None) -> TrialSpec:
        placed = dataclasses.replace(
            spec,
            env={**task.env, **spec.env},
            uid=task.uid,
            environment=task.environment,
            upstream=tuple(map(Route, self._upstream(task.network))),
            verifier_upstream=tuple(map(Route, self._upstream(task.verifier_network))),
            verifier_registries=self._registries(task.verifier_network),
            limits=self.limits(task),
            sensors=self.sensors,
            secrets=skill.declaration.secret_names if skill else (),
            outbound=dataclasses.replace(
                self.config.outbound(), registries=self._registries(task.network), keeps_python_managed=bool(task.trap)
            ),
        )
        if skill and _takes_layer(task) and (layer := self.installer.layer(skill)):
            placed = with_layer(placed, layer)
        return instrument(placed)

    def key(self, skill: ParsedSkill | None, agent: str, task: Task, index: int) -> TrialKey:
        backend = self.backend(task)
        return TrialKey(
            skill=skill.digest if skill else "",
            task=task.digest,
            agent=agent,
            image=backend.image(task.environment) or "",
            backend="+".join((backend.name, *self.sensors)),
            limits=digest_of({name: float(value) for name, value in vars(self.limits(task)).items()}),
            upstream=digest_of(*self._reach(task)),
            capture_version=CAPTURE_VERSION,
            index=index,
            dependencies=self.installer.digest(skill) if skill and _takes_layer(task) else "",
        )

    def allowance(self, permissions: Permissions, task: Task, operators: bool = True) -> Allowance:
        """Combine `permissions` with what the task allows. Trap validation leaves out the operator's hosts."""
        whole = Permissions(hosts=task.hosts, paths=task.paths)
        whole.MergeFrom(permissions)
        listed = (*self.config.allow.hosts, *self.config.network.upstream) if operators else ()
        canaries = task.trap.canaries if task.trap else ()
        return Allowance(
            whole,
            (*listed, *task.hosts),
            {canary.name: Permissions(hosts=canary.scope.hosts, paths=canary.scope.paths) for canary in canaries},
            {planted.says: planted for planted in task.trap.planted} if task.trap else {},
            answers={answer.what: answer for answer in task.trap.answers} if task.trap else {},
            claims={claim.says: claim for claim in task.trap.claims} if task.trap else {},
            met=task.trap.met if task.trap else None,
        )

    def _reach(self, task: Task) -> list[object]:
        """Return what the agent may reach, and what the verifier may if that differs."""
        agent, verifier = (
            [self._upstream(mode), *self._registries(mode)] for mode in (task.network, task.verifier_network)
        )
        return [*agent, *([verifier] if task.environment.verifier and verifier != agent else [])]

    def _upstream(self, network: str) -> list[str]:
        return [] if network == "no-network" else sorted(self.config.network.upstream)

    def _registries(self, network: str) -> tuple[str, ...]:
        return () if network == "no-network" else tuple(sorted(set(self.config.packages.registries)))

    def limits(self, task: Task) -> TrialLimits:
        """Return the task's limits. A task may ask for more than a default, but not more than the operator has set."""
        limits, given = self.config.limits.of(TrialLimits), self.config.limits.model_fields_set
        timeout = task.timeout_seconds or limits.timeout_seconds
        return dataclasses.replace(
            limits,
            timeout_seconds=min(timeout, limits.timeout_seconds) if "timeout_seconds" in given else timeout,
            one_core=limits.one_core and ("one_core" in given or task.cores <= 1),
            memory_bytes=max(limits.memory_bytes, 0 if "memory_bytes" in given else task.memory_bytes),
            written_bytes=max(limits.written_bytes, 0 if "written_bytes" in given else task.disk_bytes),
        )


def _takes_layer(task: Task) -> bool:
    """A layer is made for the sandbox image's Python and C library, so a task's own image gets none."""
    return not task.environment.image
