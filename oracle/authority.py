"""The oracle's long-lived parts, and the step from a request to a case."""

import asyncio
import re
from collections.abc import Mapping
from typing import TypeVar

from skill_oracle.cache.sqlite import SqliteStore
from skill_oracle.cache.store import Store
from skill_oracle.oracle import skills
from skill_oracle.oracle.agents import AGENTS
from skill_oracle.oracle.case import Case
from skill_oracle.oracle.config import Config
from skill_oracle.oracle.decision.policy import POLICIES
from skill_oracle.oracle.dossier import Dossier
from skill_oracle.oracle.scheduler import Scheduler
from skill_oracle.oracle.tasks import SUITES
from skill_oracle.proto import bundle
from skill_oracle.proto.errors import BadInput, NotFound
from skill_oracle.rules import loading
from skill_oracle.rules.classes import CLASSES
from skill_oracle.sandbox.embedded.backend import EmbeddedBackend
from skill_oracle.sandbox.image.build import cache_folder
from skill_oracle.sandbox.spec import Backend
from skill_oracle.v1.service_pb2 import EvaluateRequest
from skill_oracle.v1.skill_pb2 import SkillRef

T = TypeVar("T")


def choose(kind: str, name: str, choices: Mapping[str, T]) -> T:
    if name not in choices:
        raise BadInput(f"There is no {kind} {name[:80]!r}. Choose one of: {', '.join(choices)}.")
    return choices[name]


class Authority:
    def __init__(self, config: Config) -> None:
        self.config = config
        self.rules = loading.load(config.rules.files, config.rules.disable, config.rules.severity, config.source)
        self.store: Store = SqliteStore(config.cache or cache_folder() / "evidence")
        self.scheduler = Scheduler(self.store, config.jobs)
        embedded = EmbeddedBackend(config.debian_mirror)
        self.backends: dict[str, Backend] = {"auto": embedded, "embedded": embedded}
        try:
            self._check_names()
        except BadInput as error:
            raise BadInput(f"{error} Check the options and {config.source}.") from None

    def _check_names(self) -> None:
        config = self.config
        choose("backend", config.backend, self.backends)
        choose("suite", config.suite or "default", SUITES)
        choose("agent", config.agent or "entrypoint", AGENTS)
        classes = dict.fromkeys([*CLASSES, *(rule.violation_class for rule in self.rules.rules)])
        for waiver in config.waivers:
            choose("class to waive", waiver.violation_class, classes)

    async def open(self, request: EvaluateRequest, keep_skills: bool = True) -> Dossier:
        """Check all of a request, and only then store the skills that came with it."""
        return await asyncio.to_thread(self._open, request, keep_skills)

    def _open(self, request: EvaluateRequest, keep_skills: bool) -> Dossier:
        config, options = self.config, request.options
        policy = config.policy(choose("policy", request.policy or "gate", POLICIES).name)
        backend = choose("backend", options.backend or config.backend, self.backends)
        suite = choose("suite", options.suite or config.suite or "default", SUITES)
        agent = choose("agent", options.agent or config.agent or "entrypoint", AGENTS)
        approval = _digest(request.approve_permissions, "approve_permissions") if request.approve_permissions else ""
        candidate = self._skill(request.candidate, "candidate")
        baseline = self._skill(request.baseline, "baseline") if request.HasField("baseline") else None
        chosen = bool(options.agent or config.agent)
        if not chosen and not any(skill and skill.declaration.entrypoint for skill in (candidate, baseline)):
            raise BadInput(
                f"The skill {candidate.name} declares no entrypoint, and no agent is configured. "
                f"Choose one with --agent: {', '.join(AGENTS)}."
            )
        for reference, skill in ((request.candidate, candidate), (request.baseline, baseline)):
            if keep_skills and skill and reference.HasField("skill"):
                self.store.put_skill(skill.digest, skill.skill)
        case = Case(
            config, self.rules, backend, suite, agent, chosen, policy, candidate, baseline, approval == candidate.digest
        )
        return Dossier(case, self.store, self.scheduler)

    def _skill(self, reference: SkillRef, label: str) -> skills.ParsedSkill:
        skill = reference.skill
        if not reference.HasField("skill"):
            digest = _digest(reference.digest, label)
            if not (stored := self.store.get_skill(digest)):
                raise NotFound(f"The oracle holds no skill {digest}. Send the skill itself.", digest)
            skill = stored
        bundle.validate(skill, self.config.limits.of(bundle.SkillLimits), label)
        return skills.parse(skill, label)

    async def close(self) -> None:
        await self.scheduler.close()
        for backend in set(self.backends.values()):
            await backend.close()
        self.store.close()


def _digest(text: str, field: str) -> str:
    if not (found := re.fullmatch(r"(?:sha256:)?([0-9a-f]{64})", text.strip().lower())):
        raise BadInput(f"{field}: {text[:80]!r} is not a skill's digest, which is sha256: and 64 hex digits.")
    return "sha256:" + found[1]
