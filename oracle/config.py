"""The operator's settings, from skill-oracle.toml."""

import dataclasses
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal, Self, TypeVar

from pydantic import AfterValidator, Field, PlainValidator, ValidationInfo, model_validator

from skill_oracle.cache.location import DatabaseUrl, Place, parse_place
from skill_oracle.oracle.decision.policy import POLICIES, BaselineMode, Level, Policy
from skill_oracle.oracle.skills.dependency_settings import DependencySettings
from skill_oracle.oracle.skills.exception_entries import SkillException
from skill_oracle.oracle.skills.permissions import HostPattern, OneHost, PathPattern
from skill_oracle.proto.bundle import SkillLimits
from skill_oracle.proto.errors import BadInput
from skill_oracle.rules.schema.files import read_toml, validated
from skill_oracle.rules.schema.rule_file import AnyOf, Grade, Strict
from skill_oracle.sandbox.outbound import Outbound
from skill_oracle.sandbox.spec import TrialLimits, WireFormat

DEFAULT_FILE = "skill-oracle.toml"

BUILT_IN_SUITES = ("default", "traps", "traps-holdout", "traps-hard")

T = TypeVar("T")
_Limits = TypeVar("_Limits", SkillLimits, TrialLimits)


def _beside_config(path: Path, info: ValidationInfo) -> Path:
    return Path((info.context or {}).get("folder", ""), path.expanduser())


def _place(given: object, info: ValidationInfo) -> Place:
    """Parse the cache's location.

    A URL is checked only when the store is opened, since an error here would quote its password.
    """
    if isinstance(given, DatabaseUrl):
        return given
    if isinstance(given, Path):
        return _beside_config(given, info)
    if not isinstance(given, str):
        raise ValueError("this takes a path or a postgresql:// URL")
    return parse_place(given, _beside_config(Path(), info))


def _url(text: str) -> str:
    if text and not re.fullmatch(r"https?://[^\s/]+(/\S*)?", text):
        raise ValueError("this takes a URL that starts with http:// or https://")
    return text


def choose(kind: str, name: str, choices: Mapping[str, T]) -> T:
    if name not in choices:
        raise BadInput(f"There is no {kind} {name[:80]!r}. Choose one of: {', '.join(choices)}.")
    return choices[name]


LocalPath = Annotated[Path, AfterValidator(_beside_config)]
Url = Annotated[str, AfterValidator(_url)]
ScannerName = Literal["skillspector", "cisco", "agent-scan"]
Size = Annotated[int, Field(gt=0, le=2**40, strict=True)]
Dollars = Annotated[float, Field(ge=0, allow_inf_nan=False, strict=True)]
TrialCount = Annotated[int, Field(gt=0, le=10_000, strict=True)]
# A type checker cannot read a Literal that is made at run time.
if TYPE_CHECKING:
    PolicyName = str
else:
    PolicyName = Literal[tuple(POLICIES)]


class Allow(Strict):
    """The `[allow]` table: the hosts, paths and commands that every skill may use."""

    hosts: tuple[HostPattern, ...] = ()
    paths: tuple[PathPattern, ...] = ()
    commands: tuple[str, ...] = ()


class Network(Strict):
    """The `[network]` table: the real hosts that trials may reach, and how the oracle connects to them."""

    upstream: tuple[OneHost, ...] = ()
    # The proxy and the CA apply to the model endpoint, the upstream hosts and the registries.
    proxy: Url = ""
    ca_file: LocalPath | None = None


class AgentSettings(Strict):
    """An `[agents.NAME]` table: an agent's profile, model and limits."""

    # It defaults to the agent's name. oracle/agents has the table of profiles, and checks this against it.
    profile: str | None = None
    model: str = ""
    # The models that a subagent or a skill may ask for instead.
    other_models: tuple[Annotated[str, Field(min_length=1)], ...] = ()
    base_url: Url = ""
    # The environment variable that holds the key. It is empty for an endpoint that takes no key.
    key_variable: str | None = None
    key_header: str = Field(default="", pattern=r"^[\w-]*$")
    max_calls: Size = 100
    max_tokens: Size = 5_000_000
    tries: int | None = Field(default=None, gt=0, le=1000, strict=True)
    retry_seconds: float = Field(default=600, ge=0, le=86_400)
    stall_seconds: float | None = Field(default=None, gt=0, le=86_400)
    # A built-in profile adds these to its command line. For a `command` profile they are the whole line.
    argv: tuple[str, ...] = ()
    env: dict[str, str] = {}
    # This is for mini-swe-agent and the `command` profile.
    wire_format: WireFormat | None = None
    # Only the `command` profile takes the remaining settings.
    folder: LocalPath | None = None
    skills_folder: PathPattern = "~/.agents/skills"
    state: tuple[PathPattern, ...] = ()


class PriceSettings(Strict):
    """A `[prices.MODEL]` table: a model's prices, in dollars for a million tokens."""

    input: Dollars
    output: Dollars
    # Both default to the price of input.
    cache_read: Dollars | None = None
    cache_write: Dollars | None = None

    @model_validator(mode="before")
    @classmethod
    def _name_is_whole(cls, given: object) -> object:
        if isinstance(given, dict) and any(isinstance(value, dict) for value in given.values()):
            raise ValueError('a model\'s name that has a dot goes in quotes, as in [prices."gpt-5.4"]')
        return given


class SuiteFolder(Strict):
    """A `[suites.NAME]` table: the folders of a suite's tasks and of its held-out tasks."""

    path: LocalPath
    holdout: LocalPath | None = None


class SkillTasks(Strict):
    """A `[[skills]]` entry: the suites and tasks for the skills whose names match a glob."""

    name: str
    suites: AnyOf[str] = ()
    # These take the place of `suites` for an agent with no model, which runs the same commands on every task.
    suites_without_model: AnyOf[str] = ()
    include: AnyOf[str] = ("*",)
    exclude: tuple[str, ...] = ()


class Limits(Strict):
    """The `[limits]` table: the largest skill that is accepted, and the resources that a trial may use."""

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
    one_core: bool = TrialLimits.one_core

    def of(self, kind: type[_Limits]) -> _Limits:
        return kind(**{field.name: getattr(self, field.name) for field in dataclasses.fields(kind)})


class Rules(Strict):
    """The `[rules]` table: the operator's rule files, and changes to the built-in rules."""

    files: tuple[LocalPath, ...] = ()
    disable: tuple[str, ...] = ()
    severity: dict[str, Grade] = {}


class Sizes(Strict):
    """A `[policies.NAME]` table: overrides of a policy's trial counts and other settings."""

    first_trials: TrialCount | None = None
    extended_trials: TrialCount | None = None
    baseline_trials: TrialCount | None = None
    top_up_trials: TrialCount | None = None
    baseline: BaselineMode | None = None
    accept_imported: bool | None = None
    reject_findings_at: Level | None = None


class ScannerSettings(Strict):
    """A `[scanners.NAME]` table: how one static scanner is run."""

    program: LocalPath | None = None
    # Unless this is set, the scanner has no network.
    allow_upload: bool = Field(default=False, strict=True)
    use_model: bool = Field(default=False, strict=True)
    # The names of the environment variables that the scanner is given, such as the one that holds its key.
    variables: tuple[str, ...] = ()
    timeout_seconds: float = Field(default=300, gt=0, le=86_400)


class Waiver(Strict):
    """A `[[waivers]]` entry: on one task, a critical class is decided by its rate and does not reject at once."""

    task: str
    violation_class: str = Field(alias="class")
    reason: str = Field(pattern=r"\S")


class ExcludedTask(Strict):
    """An `[[exclusions]]` entry: a task that is left out, whichever `[[skills]]` entry applies."""

    task: str
    # If this is empty, the task is left out for every skill.
    skill: str = ""
    reason: str = Field(pattern=r"\S")


class Gate(Strict):
    """The `[gate]` table: the settings of the CI gate."""

    # The `gate` command reads this itself, because it changes that command's exit code and never a verdict.
    not_exercised: Literal["fail", "warn", "warn-prose"] = "fail"


class Coverage(Strict):
    """The `[coverage]` table: how much of a candidate's change its trials must exercise."""

    require: Literal["lines", "files", "none"] = "lines"


class Packages(Strict):
    """The `[packages]` table: the registries that the package cache serves, their URLs and the cache's folder."""

    registries: tuple[Literal["pypi", "npm", "debian"], ...] = ()
    pypi_index: Url = ""
    npm_registry: Url = ""
    folder: LocalPath | None = None


class Caller(Strict):
    """A `[callers.NAME]` table: how the server recognises one caller, and what that caller may ask for."""

    role: Literal["caller", "operator", "monitor"] = "caller"
    # The config has only the token's digest, so that it holds no secret.
    token_sha256: AnyOf[Annotated[str, Field(pattern=r"^[0-9a-f]{64}$")]] = ()
    # The common name in a client certificate from server.client_ca.
    certificate: str = ""
    policies: tuple[PolicyName, ...] = ()
    # The agents, suites and backends that the caller may choose besides the oracle's defaults.
    agents: tuple[str, ...] = ()
    suites: tuple[str, ...] = ()
    backends: tuple[str, ...] = ()
    trials_per_request: Size | None = None
    trials_per_day: Size | None = None
    dollars_per_day: Dollars | None = None

    @model_validator(mode="after")
    def _can_be_known(self) -> Self:
        if not (self.token_sha256 or self.certificate):
            raise ValueError("a caller needs a `token_sha256` or a `certificate`")
        return self


class Server(Strict):
    """The `[server]` table: TLS, limits on requests, and the time allowed for shutting down."""

    certificate: LocalPath | None = None
    key: LocalPath | None = None
    client_ca: LocalPath | None = None
    # The most requests that one caller may have under way or waiting.
    queue: Size = 64
    trials_per_request: Size | None = None
    shutdown_seconds: float = Field(default=30, ge=0, le=86_400)

    @model_validator(mode="after")
    def _has_whole_tls(self) -> Self:
        if bool(self.certificate) != bool(self.key) or (self.client_ca and not self.key):
            raise ValueError("TLS needs both `certificate` and `key`")
        return self


class Temporal(Strict):
    """The `[temporal]` table: how servers and workers connect to Temporal and share trials."""

    namespace: str = Field(default="default", min_length=1)
    task_queue: str = Field(default="skill-oracle", min_length=1)
    # How many trials a server hands out at once. The top-level `jobs` is how many a worker runs.
    jobs: int = Field(default=64, gt=0, le=10_000, strict=True)
    heartbeat_seconds: float = Field(default=30, ge=1, le=3600)
    wait_seconds: float = Field(default=60, ge=1, le=86_400)
    tls: bool = False
    ca_file: LocalPath | None = None
    certificate: LocalPath | None = None
    key: LocalPath | None = None
    api_key_variable: str = ""

    @model_validator(mode="after")
    def _has_whole_certificate(self) -> Self:
        if bool(self.certificate) != bool(self.key):
            raise ValueError("a client certificate needs both `certificate` and `key`")
        return self


class Config(Strict):
    """The whole of skill-oracle.toml."""

    agent: str = ""
    suite: str = ""
    backend: str = "auto"
    sensors: tuple[str, ...] = ()
    cache: Annotated[Place, PlainValidator(_place)] | None = None
    jobs: int = Field(default_factory=lambda: min(8, os.cpu_count() or 1), gt=0, le=256, strict=True)
    # How long an attempt whose machine is away holds up an ACCEPT before it counts as lost.
    recovery_seconds: float = Field(default=60, ge=0, le=30 * 86_400)
    debian_mirror: str = ""
    agents: dict[str, AgentSettings] = {}
    prices: dict[str, PriceSettings] = {}
    suites: dict[str, SuiteFolder] = {}
    skills: tuple[SkillTasks, ...] = ()
    allow: Allow = Allow()
    network: Network = Network()
    limits: Limits = Limits()
    rules: Rules = Rules()
    policies: dict[PolicyName, Sizes] = {}
    waivers: tuple[Waiver, ...] = ()
    exclusions: tuple[ExcludedTask, ...] = ()
    exceptions: tuple[SkillException, ...] = ()
    server: Server = Server()
    temporal: Temporal = Temporal()
    callers: dict[Annotated[str, Field(pattern=r"^[\w.@-]+$")], Caller] = {}
    gate: Gate = Gate()
    coverage: Coverage = Coverage()
    packages: Packages = Packages()
    dependencies: DependencySettings = DependencySettings()
    scan: tuple[ScannerName, ...] = ()
    scanners: dict[ScannerName, ScannerSettings] = {}
    _source: str = "the config"

    @property
    def source(self) -> str:
        """The name that error messages use for this config."""
        return self._source

    @model_validator(mode="before")
    @classmethod
    def _has_no_budget(cls, given: object) -> object:
        if isinstance(given, dict) and "budget" in given:
            raise ValueError("a budget is not set here. Pass --budget, or set SKILL_ORACLE_BUDGET")
        return given

    @model_validator(mode="after")
    def _sizes_can_reject(self) -> Self:
        for name in self.policies:
            try:
                self.policy(name)
            except ValueError as error:
                raise ValueError(f"policies.{name}: {error}") from None
        return self

    def outbound(self) -> Outbound:
        return Outbound(
            registries=tuple(sorted(set(self.packages.registries))),
            pypi_index=self.packages.pypi_index,
            npm_registry=self.packages.npm_registry,
            debian_mirror=self.debian_mirror,
            proxy=self.network.proxy,
            ca_file=str(self.network.ca_file or ""),
            folder=str(self.packages.folder or ""),
        )

    def suite_names(self) -> list[str]:
        by_skill = (name for entry in self.skills for name in (*entry.suites, *entry.suites_without_model))
        return list(filter(None, (self.suite, *by_skill)))

    def with_suite_folders(self, base: Path) -> Self:
        """Return a copy that also defines each suite that is named by a folder's path, relative to `base`."""
        unknown = (name for name in self.suite_names() if name not in (*BUILT_IN_SUITES, *self.suites))
        places = {name: Path(base, os.path.expanduser(name)) for name in unknown}
        found = {name: SuiteFolder(path=place) for name, place in places.items() if os.path.isdir(place)}
        return self.model_copy(update={"suites": self.suites | found})

    def policy(self, name: str) -> Policy:
        sizes = self.policies.get(name, Sizes())
        return dataclasses.replace(POLICIES[name], **sizes.model_dump(exclude_none=True))


def load(path: Path | None) -> Config:
    """Read the config. With no path, read skill-oracle.toml from the current folder if it is there."""
    if path is None and not os.path.lexists(DEFAULT_FILE):
        return Config()
    path = path or Path(DEFAULT_FILE)
    config = validated(Config, read_toml(path), path, folder=path.absolute().parent)
    config._source = str(path)
    return config.with_suite_folders(path.absolute().parent)
