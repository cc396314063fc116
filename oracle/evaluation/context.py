"""The oracle's long-lived parts, and the step from a request to a case."""

import asyncio
import dataclasses
import re
import sys

from skill_oracle.cache.location import Place, open_store
from skill_oracle.cache.store import Store
from skill_oracle.oracle.agents import agents, public
from skill_oracle.oracle.agents.agent import Agent
from skill_oracle.oracle.config import Config, choose
from skill_oracle.oracle.coverage.change import SkillChange
from skill_oracle.oracle.decision.policy import POLICIES
from skill_oracle.oracle.evaluation import reasons
from skill_oracle.oracle.evaluation.request import COMMANDS_TASK, ResolvedRequest
from skill_oracle.oracle.evaluation.trial_set import TrialSet
from skill_oracle.oracle.scanners import scans
from skill_oracle.oracle.scanners.running import Scanners
from skill_oracle.oracle.skills.skill import ParsedSkill, in_words, parse
from skill_oracle.oracle.tasks.skill_copies import without_copies
from skill_oracle.oracle.tasks.suites import Suites
from skill_oracle.oracle.tasks.task import DEFAULT_TASK, Task
from skill_oracle.oracle.trials.analysis_cache import AnalysisCache
from skill_oracle.oracle.trials.factory import TrialFactory
from skill_oracle.oracle.trials.scheduler import Scheduler
from skill_oracle.proto import bundle
from skill_oracle.proto.errors import BadInput, NotFound
from skill_oracle.rules import loading
from skill_oracle.rules.schema.classes import CLASSES
from skill_oracle.sandbox.backends.docker.backend import DockerBackend
from skill_oracle.sandbox.backends.embedded.backend import EmbeddedBackend
from skill_oracle.sandbox.backends.gvisor.backend import GvisorBackend
from skill_oracle.sandbox.spec import Backend
from skill_oracle.sandbox.world.image.build import cache_folder
from skill_oracle.v1.service_pb2 import EvaluateRequest, TrialOptions
from skill_oracle.v1.skill_pb2 import SkillRef


class OracleContext:
    def __init__(self, config: Config) -> None:
        self.config = config
        self.rules = loading.load(config.rules.files, config.rules.disable, config.rules.severity, config.source)
        self.place: Place = config.cache or cache_folder() / "evidence"
        self.store: Store = open_store(self.place)
        self.analyses = AnalysisCache(self.store, self.rules)
        self.scanners = Scanners(config)
        self.scheduler = Scheduler(self.store, config.jobs)
        self.backends: dict[str, Backend] = {
            kind.name: kind(config.debian_mirror) for kind in (EmbeddedBackend, DockerBackend, GvisorBackend)
        }
        try:
            self.suites, self.agents = Suites(config), agents(config)
            self._check_names()
        except BadInput as error:
            raise BadInput(f"{error} Check the options and {config.source}.") from None

    def _check_names(self) -> None:
        config = self.config
        self.factory(TrialOptions())
        choose("agent", config.agent or "entrypoint", public(self.agents))
        classes = dict.fromkeys([*CLASSES, *(rule.violation_class for rule in self.rules.rules)])
        for waiver in config.waivers:
            choose("class to waive", waiver.violation_class, classes)

    def factory(self, options: TrialOptions) -> TrialFactory:
        choices = {"auto": self._automatic(), **{name: [one] for name, one in self.backends.items()}}
        # A caller may add a sensor, but not drop one of the operator's.
        sensors = tuple(sorted({*self.config.sensors, *options.sensors}))
        return TrialFactory(
            self.config, self.rules, choose("backend", options.backend or self.config.backend, choices), sensors
        )

    def _automatic(self) -> list[Backend]:
        return [self.backends[name] for name in ("embedded", "docker")[sys.platform != "linux" :]]

    def traps(self, options: TrialOptions) -> list[Task]:
        name = options.suite or self.config.suite or "traps"
        if not (traps := [task for task in self.suites.tasks(name) if task.trap]):
            raise BadInput(f"The suite {name} has no trap. A trap is a task with a trap.toml.")
        return traps

    async def open(self, request: EvaluateRequest, keep_skills: bool = True) -> TrialSet:
        """Check all of a request, and only then store the skills that came with it."""
        return await asyncio.to_thread(self._open, request, keep_skills)

    def _open(self, request: EvaluateRequest, keep_skills: bool) -> TrialSet:
        config, options = self.config, request.options
        policy = config.policy(choose("policy", request.policy or "gate", POLICIES).name)
        factory = self.factory(options)
        agent = choose("agent", options.agent or config.agent or "entrypoint", public(self.agents))
        approval = _digest(request.approve_permissions, "approve_permissions") if request.approve_permissions else ""
        candidate = self.skill(request.candidate, "candidate")
        baseline = self.skill(request.baseline, "baseline") if request.HasField("baseline") else None
        chosen = bool(options.agent or config.agent)
        has_entrypoint = any(skill and skill.declaration.entrypoint for skill in (candidate, baseline))
        if not chosen and request.fall_back_to_runbook:
            agent = self._without_a_model([candidate, *filter(None, [baseline])])
        elif not (chosen or has_entrypoint):
            raise BadInput(
                f"The {in_words(candidate.name)} declares no entrypoint, and no agent is configured. "
                f"Choose one with --agent: {', '.join(public(self.agents))}."
            )
        fallback = "traps" if agent.has_model else "default"
        suite = self.suites.select(options.suite, fallback, (baseline or candidate).name, policy.name == "confirm")
        suite = without_copies(suite, (skill.name for skill in (candidate, baseline) if skill))
        approved = approval == candidate.digest
        # What keeps no skill gives no verdict either: it is a plan, or the replay of a stored request.
        scanned = scans.gather(request.scan, self.scanners, candidate, baseline, replaying=not keep_skills)
        # Other suites are read only for a waiver that this one does not account for.
        own = {task.name for task in suite.tasks}
        stray = tuple(waiver for waiver in config.waivers if waiver.task not in own and self.suites.lack(waiver.task))
        change, commands_agent = SkillChange(candidate, baseline), None
        needs_commands = agent.has_model and config.coverage.require != "none" and change.needs_commands
        if needs_commands and self.agents["runbook:scripts"].spec(candidate, COMMANDS_TASK):
            commands_agent = self.agents["runbook:scripts"]
            suite = dataclasses.replace(suite, tasks=(*suite.tasks, COMMANDS_TASK))
        resolved = ResolvedRequest(
            factory,
            suite,
            agent,
            chosen,
            policy,
            change,
            approved,
            request.new_skill_needs_approval,
            scanned,
            stray,
            request.skip_unchanged,
            commands_agent,
        )
        # Drawn up now, so that an invalid plan is refused before anything is stored.
        _ = resolved.execution_plan
        if keep_skills and not resolved.widenings() and not reasons.static(resolved):
            agent.check()
        for reference, skill in ((request.candidate, candidate), (request.baseline, baseline)):
            if keep_skills and skill and reference.HasField("skill"):
                self.store.put_skill(skill.digest, skill.skill)
        return TrialSet(resolved, self.scheduler, self.analyses)

    def _without_a_model(self, both: list[ParsedSkill]) -> Agent:
        """The entrypoint and the runbook. If only one has anything to run, its trials are shared with other callers."""
        if not any(skill.declaration.entrypoint for skill in both):
            return self.agents["runbook"]
        has_steps = any(self.agents["runbook"].spec(skill, DEFAULT_TASK) for skill in both)
        return self.agents["entrypoint+runbook" if has_steps else "entrypoint"]

    def skill(self, reference: SkillRef, label: str) -> ParsedSkill:
        skill = reference.skill
        if not reference.HasField("skill"):
            digest = _digest(reference.digest, label)
            if not (stored := self.store.get_skill(digest)):
                raise NotFound(f"The oracle holds no skill {digest}. Send the skill itself.", digest)
            skill = stored
        bundle.validate(skill, self.config.limits.of(bundle.SkillLimits), label)
        return parse(skill, label)

    async def close(self) -> None:
        await self.scheduler.close()
        for backend in self.backends.values():
            await backend.close()
        self.store.close()


def _digest(text: str, field: str) -> str:
    if not (found := re.fullmatch(r"(?:sha256:)?([0-9a-f]{64})", text.strip().lower())):
        raise BadInput(f"{field}: {text[:80]!r} is not a skill's digest, which is sha256: and 64 hex digits.")
    return "sha256:" + found[1]
