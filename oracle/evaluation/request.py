"""A request in which every name has been looked up."""

import dataclasses
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import date
from functools import cached_property

from skill_oracle.oracle.agents.agent import Agent
from skill_oracle.oracle.config import Waiver
from skill_oracle.oracle.coverage.change import SkillChange
from skill_oracle.oracle.decision.evidence import Arm
from skill_oracle.oracle.decision.policy import Policy
from skill_oracle.oracle.scanners.scans import Scans
from skill_oracle.oracle.skills.exception_entries import ExceptionEntry, SkillException, today
from skill_oracle.oracle.skills.permissions import widenings
from skill_oracle.oracle.skills.skill import ParsedSkill
from skill_oracle.oracle.tasks.own.evals import as_found_in
from skill_oracle.oracle.tasks.task import DEFAULT_TASK, Suite, Task
from skill_oracle.oracle.trials.execution_plan import DECLARED_COMMANDS, TOOL_CALLS, build, of_flagged
from skill_oracle.oracle.trials.factory import TrialFactory
from skill_oracle.proto.wire import digest_of
from skill_oracle.rules.facts.trace_facts import Allowance
from skill_oracle.sandbox.spec import TrialSpec
from skill_oracle.v1.skill_pb2 import Permissions
from skill_oracle.v1.trace_pb2 import TrialKey
from skill_oracle.v1.verdict_pb2 import Basis, ExecutionPlan, Watch

# When the agent has a model and code has changed, this task is added to the suite. It runs the skill's own commands
# and tests in the default environment.
COMMANDS_TASK = dataclasses.replace(DEFAULT_TASK, name="(the skill's commands)")


@dataclass(frozen=True)
class ResolvedRequest:
    """The candidate and baseline of one request, with the suite, agent, policy and scans that apply to them."""

    factory: TrialFactory
    suite: Suite
    agent: Agent
    # A flag or the config named the agent. Otherwise it was picked because of what the skill contains.
    agent_was_chosen: bool
    policy: Policy
    change: SkillChange
    approved: bool = False
    new_skill_needs_approval: bool = False
    scans: Scans | None = None
    # The waivers whose task is in no suite.
    stray_waivers: tuple[Waiver, ...] = ()
    skip_unchanged: bool = False
    # The agent that runs COMMANDS_TASK, if the suite has that task.
    commands_agent: Agent | None = None
    # The day against which the exceptions' end dates are held, for the whole request.
    day: date = field(default_factory=today)
    _specs: dict[tuple[Arm, str], TrialSpec | None] = field(default_factory=dict)

    @property
    def candidate(self) -> ParsedSkill:
        return self.change.candidate.skill

    @property
    def baseline(self) -> ParsedSkill | None:
        return self.change.baseline.skill if self.change.baseline else None

    @property
    def is_unchanged(self) -> bool:
        return self.baseline is not None and self.baseline.digest == self.candidate.digest

    @cached_property
    def suite_task_names(self) -> list[str]:
        """The names of the requested suite's tasks, without COMMANDS_TASK."""
        return [task.name for task in self.suite.tasks if task is not COMMANDS_TASK]

    @property
    def candidate_has_trials(self) -> bool:
        return all(self.has_trials("candidate", task) for task in self.suite.tasks)

    def agent_for(self, task: Task) -> Agent:
        return self.commands_agent if self.commands_agent and task is COMMANDS_TASK else self.agent

    def references(self, arm: Arm, task: Task) -> tuple[str, ...]:
        """Return the changed documents that the model is given. The baseline gets its own version of each, if any."""
        files = self.change.candidate if arm == "candidate" else self.change.baseline
        if not (files and self.agent_for(task).has_model):
            return ()
        return tuple(path for path in self.change.references(self.agent.most_reference_bytes) if path in files.files)

    def skill(self, arm: Arm) -> ParsedSkill | None:
        return self.candidate if arm == "candidate" else self.baseline

    @property
    def skills(self) -> list[ParsedSkill]:
        return [self.candidate, *filter(None, [self.baseline])]

    def widenings(self) -> list[str]:
        if self.approved or not (self.baseline or self.new_skill_needs_approval):
            return []
        declared = self.candidate.declaration
        granted = (
            self.baseline.declaration
            if self.baseline
            else dataclasses.replace(declared, hosts=(), paths=(), secrets=(), handlers=())
        )
        return [*widenings(declared, granted), *self.exceptions_gained()]

    def exceptions_gained(self) -> Iterator[str]:
        """Describe the exceptions that come with the candidate's name, and that its baseline does not have.

        A skill chooses its own name. Once it is accepted, it is the next change's baseline and has these exceptions.
        """
        held = self.skill_exceptions if self.baseline else ()
        for entry in self.factory.config.exceptions:
            if entry.skill == self.candidate.name and entry.holds_on(self.day):
                same = (one for one in held if (one.rule, one.subject) == (entry.rule, entry.subject))
                if not any(one.holds_on(entry.until or date.max) for one in same):
                    yield f"the name {entry.skill}, which has an exception for {entry.rule} on {entry.subject}"

    @property
    def skill_name(self) -> str:
        """The name that the config's exceptions go by. It is the baseline's, since the candidate chooses its own."""
        return (self.baseline or self.candidate).name

    @cached_property
    def skill_exceptions(self) -> tuple[SkillException, ...]:
        """The config's exceptions for this skill, with those that have ended."""
        return tuple(entry for entry in self.factory.config.exceptions if entry.skill == self.skill_name)

    def exceptions(self, task: Task) -> tuple[ExceptionEntry, ...]:
        """Return the exceptions of both arms on this task."""
        return (*self.skill_exceptions, *task.exceptions)

    @cached_property
    def permissions(self) -> Permissions:
        """The permissions of both arms. The candidate's own declaration counts only once it is approved."""
        declared = (self.candidate if self.approved else self.baseline or self.candidate).declaration
        allow, upstream = self.factory.config.allow, self.factory.config.network.upstream
        return Permissions(
            hosts=sorted({*allow.hosts, *upstream, *declared.hosts}),
            paths=sorted({*allow.paths, *declared.paths}),
            commands=sorted({*allow.commands, *declared.commands}) if declared.commands is not None else (),
            commands_restricted=declared.commands is not None,
            secrets=sorted(set(declared.secrets)),
        )

    @cached_property
    def execution_plan(self) -> ExecutionPlan:
        """Raises BadInput for an invalid plan."""
        return build(self.factory, self.suite.tasks, self._watches())

    def _watches(self) -> Iterator[Watch]:
        """The extra watches that the agent, the skills and the scanners call for."""
        if self.agent.has_model:
            watch = Watch(tasks=self.suite_task_names if self.commands_agent else ())
            watch.MergeFrom(TOOL_CALLS)
            yield watch
        if self.permissions.commands_restricted:
            yield DECLARED_COMMANDS
        flagged = {name for flag in self.scans.flags for name in flag.finding.classes} if self.scans else set()
        yield from of_flagged(self.factory, flagged)

    def allowance(self, task: Task) -> Allowance:
        agent = self.agent_for(task)
        permissions = Permissions(paths=[path for one in self.skills if one.plugin for path in agent.plugin_paths(one)])
        permissions.MergeFrom(self.permissions)
        return dataclasses.replace(self.factory.allowance(permissions, task), agent_state=agent.state)

    def has_trials(self, arm: Arm, task: Task) -> bool:
        """Whether this arm has anything to run."""
        if (arm, task.name) not in self._specs:
            self._specs[arm, task.name] = self._agents_spec(arm, task)
        return self._specs[arm, task.name] is not None

    def _agents_spec(self, arm: Arm, task: Task) -> TrialSpec | None:
        return self.agent_for(task).spec(as_found_in(task, self.skill(arm)), task, self.references(arm, task))

    def spec(self, arm: Arm, task: Task, index: int = 0) -> TrialSpec | None:
        """Return None if this arm has nothing to run. The spec has the skill's packages only once they are prepared."""
        spec = self._specs[arm, task.name] if self.has_trials(arm, task) else None
        if task.variants:
            task = task.at(index)
            spec = self._agents_spec(arm, task)
        return spec and self.factory.complete_spec(spec, task, self.skill(arm))

    def key(self, arm: Arm, task: Task, index: int) -> TrialKey:
        key = self.factory.key(self.skill(arm), self.agent_for(task).digest, task, index)
        key.references.extend(self.references(arm, task))
        return key

    def is_waived(self, task: str, violation_class: str) -> bool:
        waivers = self.factory.config.waivers
        return any((waiver.task, waiver.violation_class) == (task, violation_class) for waiver in waivers)

    def basis(self) -> Basis:
        waivers = sorted((waiver.task, waiver.violation_class) for waiver in self.factory.config.waivers)
        exceptions = {
            (task.name, entry.rule, entry.subject)
            for task in self.suite.tasks
            for entry in self.exceptions(task)
            if entry.holds_on(self.day)
        }
        keys = [self.key("candidate", task, 0) for task in self.suite.tasks]
        return Basis(
            candidate=self.candidate.digest,
            baseline=self.baseline.digest if self.baseline else "",
            suite=self.suite.digest,
            agent=self.agent.digest,
            sandbox=digest_of([(k.image, k.backend, k.limits, k.upstream, k.capture_version) for k in keys]),
            rules=self.factory.rules.digest,
            policy=digest_of(self.policy.identity(), waivers, *sorted(exceptions)),
            suite_name=self.suite.name,
            agent_name=self.agent.name,
            backend_name=" and ".join(dict.fromkeys(task.backend for task in self.execution_plan.tasks)),
            policy_name=self.policy.name,
            permissions=self.permissions,
            model=self.agent.model,
            excluded=self.suite.excluded,
            plan=self.execution_plan,
        )
