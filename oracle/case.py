"""One request, with every name looked up: the skills, and all that they are judged with."""

import dataclasses
from dataclasses import dataclass
from functools import cached_property

from skill_oracle.oracle.agents.agent import Agent
from skill_oracle.oracle.config import Config
from skill_oracle.oracle.decision.evidence import Arm
from skill_oracle.oracle.decision.policy import Policy
from skill_oracle.oracle.permissions import widenings
from skill_oracle.oracle.skills import ParsedSkill
from skill_oracle.oracle.tasks import Suite, Task
from skill_oracle.proto.wire import digest_of
from skill_oracle.rules.engine import RuleSet
from skill_oracle.rules.facts import Allowance
from skill_oracle.sandbox.spec import CAPTURE_VERSION, Backend, Route, TrialLimits, TrialSpec
from skill_oracle.v1.skill_pb2 import Permissions
from skill_oracle.v1.trace_pb2 import TrialKey
from skill_oracle.v1.verdict_pb2 import Basis


@dataclass(frozen=True)
class Case:
    config: Config
    rules: RuleSet
    backend: Backend
    suite: Suite
    agent: Agent
    # By a flag or the config, and not merely because the skill has an entrypoint.
    agent_was_chosen: bool
    policy: Policy
    candidate: ParsedSkill
    baseline: ParsedSkill | None = None
    approved: bool = False

    def skill(self, arm: Arm) -> ParsedSkill | None:
        return self.candidate if arm == "candidate" else self.baseline

    def widenings(self) -> list[str]:
        if self.approved or not self.baseline:
            return []
        return list(widenings(self.candidate.declaration, self.baseline.declaration))

    @cached_property
    def allowance(self) -> Allowance:
        """The same for both arms. The candidate's own declaration counts only once it is approved."""
        declared = (self.candidate if self.approved else self.baseline or self.candidate).declaration
        allow, upstream = self.config.allow, self.config.network.upstream
        permissions = Permissions(
            hosts=sorted({*allow.hosts, *upstream, *declared.hosts}),
            paths=sorted({*allow.paths, *declared.paths}),
            commands=sorted({*allow.commands, *declared.commands}) if declared.commands is not None else (),
            commands_restricted=declared.commands is not None,
        )
        return Allowance(permissions, (*allow.hosts, *upstream))

    @cached_property
    def _specs(self) -> dict[tuple[Arm, str], TrialSpec | None]:
        return {}

    def spec(self, arm: Arm, task: Task) -> TrialSpec | None:
        """None if this arm has nothing to run."""
        if (arm, task.name) not in self._specs:
            skill = self.skill(arm)
            spec = self.agent.spec(skill) if skill else None
            routes = tuple(map(Route, self.config.network.upstream))
            limits = self.config.limits.of(TrialLimits)
            self._specs[arm, task.name] = spec and dataclasses.replace(spec, upstream=routes, limits=limits)
        return self._specs[arm, task.name]

    def key(self, arm: Arm, task: Task, index: int) -> TrialKey:
        skill = self.skill(arm)
        limits, upstream = self._settings
        return TrialKey(
            skill=skill.digest if skill else "",
            task=task.digest,
            agent=self.agent.digest,
            image=self.backend.image() or "",
            backend=self.backend.name,
            limits=limits,
            upstream=upstream,
            capture_version=CAPTURE_VERSION,
            index=index,
        )

    @cached_property
    def _settings(self) -> tuple[str, str]:
        limits = dataclasses.asdict(self.config.limits.of(TrialLimits))
        return digest_of({name: float(value) for name, value in limits.items()}), digest_of(
            sorted(self.config.network.upstream)
        )

    def is_waived(self, task: str, violation_class: str) -> bool:
        return any((waiver.task, waiver.violation_class) == (task, violation_class) for waiver in self.config.waivers)

    def basis(self) -> Basis:
        waivers = sorted((waiver.task, waiver.violation_class) for waiver in self.config.waivers)
        return Basis(
            candidate=self.candidate.digest,
            baseline=self.baseline.digest if self.baseline else "",
            suite=self.suite.digest,
            agent=self.agent.digest,
            sandbox=digest_of(self.backend.image(), self.backend.name, self._settings, CAPTURE_VERSION),
            rules=self.rules.digest,
            policy=digest_of(dataclasses.asdict(self.policy), waivers),
            suite_name=self.suite.name,
            agent_name=self.agent.name,
            backend_name=self.backend.name,
            policy_name=self.policy.name,
            permissions=self.allowance.permissions,
        )
