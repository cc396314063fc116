"""The operator's settings, from skill-oracle.toml."""

import dataclasses
import os
import tomllib
from pathlib import Path
from typing import Annotated, Literal, Self, TypeVar

from pydantic import AfterValidator, Field, ValidationError, ValidationInfo, model_validator

from skill_oracle.oracle.decision.policy import POLICIES, Policy
from skill_oracle.oracle.permissions import host_pattern, path_pattern
from skill_oracle.proto.bundle import SkillLimits
from skill_oracle.proto.errors import BadInput
from skill_oracle.rules.problems import describe, read_text
from skill_oracle.rules.schema import Grade, Strict
from skill_oracle.sandbox.spec import TrialLimits

DEFAULT_FILE = "skill-oracle.toml"

_Limits = TypeVar("_Limits", SkillLimits, TrialLimits)


def _beside_config(path: Path, info: ValidationInfo) -> Path:
    return Path((info.context or {}).get("folder", ""), path.expanduser())


def _exact_host(text: str) -> str:
    if "*" in (host := host_pattern(text)):
        raise ValueError("an upstream host is one name, with no wildcard")
    return host


LocalPath = Annotated[Path, AfterValidator(_beside_config)]
Size = Annotated[int, Field(gt=0, le=2**40, strict=True)]
Trials = Annotated[int, Field(gt=0, le=10_000, strict=True)]


class Allow(Strict):
    hosts: tuple[Annotated[str, AfterValidator(host_pattern)], ...] = ()
    paths: tuple[Annotated[str, AfterValidator(path_pattern)], ...] = ()
    commands: tuple[str, ...] = ()


class Network(Strict):
    upstream: tuple[Annotated[str, AfterValidator(_exact_host)], ...] = ()


class Limits(Strict):
    skill_bytes: Size = Field(default=SkillLimits.skill_bytes, le=192 * 2**20)
    skill_files: Size = Field(default=SkillLimits.skill_files, le=100_000)
    skill_depth: Size = Field(default=SkillLimits.skill_depth, le=128)
    skill_md_bytes: Size = SkillLimits.skill_md_bytes
    timeout_seconds: float = Field(default=TrialLimits.timeout_seconds, gt=0, le=86_400)
    linger_seconds: float = Field(default=TrialLimits.linger_seconds, ge=0, le=86_400)
    processes: Size = TrialLimits.processes
    memory_bytes: Size = TrialLimits.memory_bytes
    written_bytes: Size = Field(default=TrialLimits.written_bytes, ge=2**20)
    output_bytes: Size = TrialLimits.output_bytes
    network_bytes: Size = TrialLimits.network_bytes
    stored_bytes: Size = TrialLimits.stored_bytes
    events: Size = TrialLimits.events
    trace_bytes: Size = Field(default=TrialLimits.trace_bytes, le=384 * 2**20)

    def of(self, kind: type[_Limits]) -> _Limits:
        return kind(**{field.name: getattr(self, field.name) for field in dataclasses.fields(kind)})


class Rules(Strict):
    files: tuple[LocalPath, ...] = ()
    disable: tuple[str, ...] = ()
    severity: dict[str, Grade] = {}


class Sizes(Strict):
    first_trials: Trials | None = None
    extended_trials: Trials | None = None
    baseline_trials: Trials | None = None
    top_up_trials: Trials | None = None


class Waiver(Strict):
    task: str
    violation_class: str = Field(alias="class")
    reason: str = Field(pattern=r"\S")


class Config(Strict):
    agent: str = ""
    suite: str = ""
    backend: str = "auto"
    cache: LocalPath | None = None
    jobs: int = Field(default_factory=lambda: min(8, os.cpu_count() or 1), gt=0, le=256, strict=True)
    debian_mirror: str = ""
    allow: Allow = Allow()
    network: Network = Network()
    limits: Limits = Limits()
    rules: Rules = Rules()
    policies: dict[Literal["gate", "optimiser", "confirm"], Sizes] = {}
    waivers: tuple[Waiver, ...] = ()
    _source: str = "the config"

    @property
    def source(self) -> str:
        """What to call this config in an error."""
        return self._source

    @model_validator(mode="after")
    def _sizes_can_reject(self) -> Self:
        for name in self.policies:
            try:
                self.policy(name)
            except ValueError as error:
                raise ValueError(f"policies.{name}: {error}") from None
        return self

    def policy(self, name: str) -> Policy:
        sizes = next((sizes for key, sizes in self.policies.items() if key == name), Sizes())
        return dataclasses.replace(POLICIES[name], **sizes.model_dump(exclude_none=True))


def load(path: Path | None) -> Config:
    """With no path, read skill-oracle.toml from the current folder if it is there."""
    if path is None and not os.path.lexists(DEFAULT_FILE):
        return Config()
    path = path or Path(DEFAULT_FILE)
    try:
        config = Config.model_validate(tomllib.loads(read_text(path)), context={"folder": path.absolute().parent})
        config._source = str(path)
        return config
    except tomllib.TOMLDecodeError as error:
        raise BadInput(f"{path} is not valid TOML: {error}.") from None
    except ValidationError as error:
        raise BadInput(f"{path}: {describe(error)}") from None
