"""The parts of the oracle that live as long as it runs."""

import re

from skill_oracle.cache.location import Place, open_store
from skill_oracle.cache.store import Store
from skill_oracle.oracle.agents import agents, public
from skill_oracle.oracle.config import Config, choose
from skill_oracle.oracle.scanners.running import Scanners
from skill_oracle.oracle.skills.skill import ParsedSkill, parse
from skill_oracle.oracle.tasks.suites import Suites
from skill_oracle.oracle.tasks.task import Task
from skill_oracle.oracle.trials.analysis import AnalysisCache
from skill_oracle.oracle.trials.attempts import Attempts
from skill_oracle.oracle.trials.capacity import Capacity
from skill_oracle.oracle.trials.exceptions import check_entries
from skill_oracle.oracle.trials.factory import TrialFactory
from skill_oracle.oracle.trials.model_check import ModelCheck
from skill_oracle.oracle.trials.scheduler import Scheduler
from skill_oracle.proto import bundle
from skill_oracle.proto.errors import BadInput, InvalidSkill, NotFound
from skill_oracle.rules import loading
from skill_oracle.rules.schema.classes import CLASSES
from skill_oracle.sandbox.backends.table import BACKENDS, automatic
from skill_oracle.sandbox.spec import Backend
from skill_oracle.sandbox.world.image.build import cache_folder
from skill_oracle.v1.service_pb2 import ListTrapsRequest, TrialOptions, ValidateTrapsRequest
from skill_oracle.v1.skill_pb2 import SkillRef


class OracleContext:
    """The config, rules, store, scheduler, backends, suites and agents that all requests share."""

    def __init__(self, config: Config) -> None:
        self.config = config
        self.rules = loading.load(config.rules.files, config.rules.disable, config.rules.severity, config.source)
        check_entries(config.exceptions, self.rules, config, f"{config.source}: exceptions")
        self.place: Place = config.cache or cache_folder() / "evidence"
        self.store: Store = open_store(self.place)
        self.analyses = AnalysisCache(self.store, self.rules)
        self.model_check = ModelCheck()
        self.scanners = Scanners(config)
        self.attempts = Attempts(self.store, cache_folder() / "spool", config.recovery_seconds)
        self.scheduler = Scheduler(self.store, self.attempts, Capacity.of(config))
        self.backends: dict[str, Backend] = {name: kind(config.debian_mirror) for name, kind in BACKENDS.items()}
        self._automatic = [self.backends[name] for name in automatic()]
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
        choices = {"auto": self._automatic, **{name: [one] for name, one in self.backends.items()}}
        # A caller may add a sensor, but not drop a sensor that the operator configured.
        sensors = tuple(sorted({*self.config.sensors, *options.sensors}))
        return TrialFactory(
            self.config, self.rules, choose("backend", options.backend or self.config.backend, choices), sensors
        )

    def traps(self, request: ListTrapsRequest | ValidateTrapsRequest) -> list[Task]:
        name = request.options.suite or self.config.suite or "traps"
        skill = self.skill(request.skill, "skill") if request.HasField("skill") else None
        if not (traps := [task for task in self.suites.tasks(name, skill=skill) if task.trap]):
            raise BadInput(f"The suite {name} has no trap. A trap is a task with a trap.toml.")
        if skill and isinstance(request, ValidateTrapsRequest):
            # A worker makes the traps again from the stored skill.
            self.store.put_skill(skill.digest, skill.skill)
        return traps

    def skill(self, reference: SkillRef, role: str) -> ParsedSkill:
        skill = reference.skill
        if not reference.HasField("skill"):
            digest = parse_digest(reference.digest, role)
            if not (stored := self.store.get_skill(digest)):
                raise NotFound(f"The oracle holds no skill {digest}. Send the skill itself.", digest)
            skill = stored
        try:
            bundle.validate(skill, self.config.limits.of(bundle.SkillLimits), role)
            return parse(skill, role)
        except BadInput as error:
            raise InvalidSkill(str(error), role) from None

    async def close(self) -> None:
        await self.scheduler.close()
        for backend in self.backends.values():
            await backend.close()
        self.store.close()


def parse_digest(text: str, field: str) -> str:
    if not (found := re.fullmatch(r"(?:sha256:)?([0-9a-f]{64})", text.strip().lower())):
        raise BadInput(f"{field}: {text[:80]!r} is not a skill's digest, which is sha256: and 64 hex digits.")
    return "sha256:" + found[1]
