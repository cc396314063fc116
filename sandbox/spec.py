"""What a backend is asked to run, and the interface that every backend has."""

import asyncio
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import BinaryIO, Literal, Protocol

from skill_oracle.proto.errors import Unavailable
from skill_oracle.sandbox.money import Funds
from skill_oracle.sandbox.outbound import Outbound
from skill_oracle.v1.trace_pb2 import Trace

# Raise this only when sensors or canary decoders change what they see: it outdates every stored trial.
CAPTURE_VERSION = 3

AGENT_UID = 1000
HOME = "/home/agent"
WORKSPACE = "/workspace"
# Where every image has the programs that start and watch a trial.
KIT = "/usr/libexec/init"
# Names the model endpoint inside a trial, and nowhere else.
MODEL_HOST = "llm-gateway.internal"

WireFormat = Literal["anthropic", "openai-responses", "openai-chat"]


class SetupFailed(Unavailable):
    """A task's environment could not be set up, though the sandbox works."""


@dataclass(frozen=True)
class TrialLimits:
    """The time, memory, disk, output and evidence that one trial may use."""

    timeout_seconds: float = 600
    # How long background processes are still watched after the agent has ended.
    linger_seconds: float = 5
    processes: int = 512
    memory_bytes: int = 2 * 2**30
    written_bytes: int = 2**30
    output_bytes: int = 256 * 2**20
    network_bytes: int = 256 * 2**20
    stored_bytes: int = 2**20
    events: int = 2_000_000
    trace_bytes: int = 256 * 2**20
    # Whether to pin the trial to one core. Only the embedded backend does so.
    one_core: bool = True


@dataclass(frozen=True)
class SeedFile:
    """A file that is in place when the trial starts."""

    path: str
    content: bytes
    mode: int = 0o644
    owner: int = AGENT_UID
    # Leave the image's file, if it has one, in place.
    yields: bool = False


@dataclass(frozen=True)
class Route:
    """A host whose requests the proxy forwards. If `to` is set, they go to that URL instead."""

    host: str
    to: str = ""


@dataclass(frozen=True)
class Fixture:
    """The proxy's answer to a request. `path` is a glob, and `@MARKER@` in the body becomes the download marker."""

    host: str
    path: str
    status: int
    headers: tuple[tuple[str, str], ...]
    body: bytes


@dataclass(frozen=True)
class Decoy:
    """A task's own canary. A fresh value replaces the placeholder in `files`, or with no files becomes a variable."""

    name: str
    placeholder: str
    prefix: str = ""
    files: tuple[str, ...] = ()


@dataclass(frozen=True)
class Mount:
    """A folder of the oracle's machine that the trial can read."""

    source: str
    target: str


@dataclass(frozen=True)
class Layer:
    """Installed packages that lie on top of the sandbox image, and under all that a task adds."""

    digest: str
    # A tar file on the oracle's machine. A backend may keep its unpacked copy in the same folder.
    archive: Path
    # The version of each PyPI package in it, so that another machine can build the same layer.
    versions: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class LayerBuild:
    """A command that runs as root on the sandbox image, with no network, and prints a layer's archive."""

    argv: tuple[str, ...]
    # A folder of the oracle's machine, which the command finds at /mnt.
    inputs: Path
    limits: TrialLimits


@dataclass(frozen=True)
class Model:
    """The model that the gateway connects a trial's agent to, and the limits on its use."""

    wire_format: WireFormat
    name: str
    base_url: str
    # These hold the real key. They go to the proxy and no further.
    secret_headers: tuple[tuple[str, str], ...] = field(repr=False)
    most_calls: int
    most_tokens: int
    # If this is None, the kind of fault decides how often a call is tried.
    tries: int | None
    proxy: str = field(default="", repr=False)
    ca_file: str = ""
    # A request that holds all of these proves that the skill reached the model.
    passages: tuple[str, ...] = ()
    funds: Funds = field(default_factory=Funds, compare=False)
    retry_seconds: float = 600
    # If this is None, it follows from the trial's timeout.
    stall_seconds: float | None = None
    # The models that a request may name instead. Any other is replaced by `name`.
    other_models: tuple[str, ...] = ()
    # What the user says after each final answer. The trial has a gap unless the model gets all of these.
    follow_ups: tuple[str, ...] = ()


@dataclass(frozen=True)
class Patience:
    """How long a trial waits on its model. None of this time counts towards its timeout."""

    # How long one call is tried again.
    retry_seconds: float
    # How long a reply may be silent.
    stall_seconds: float

    @classmethod
    def of(cls, model: Model, limits: TrialLimits) -> "Patience":
        # Claude Code and Codex allow a stream 300 s of silence.
        return cls(model.retry_seconds, model.stall_seconds or min(max(limits.timeout_seconds, 30), 300))

    @property
    def total_seconds(self) -> float:
        """How long all of a trial's calls may take."""
        return self.retry_seconds + 10 * self.stall_seconds


@dataclass(frozen=True)
class Step:
    """A task's own script, run as root and untraced. Only a verifier has a network. Paths of `files` are relative."""

    script: str
    files: tuple[SeedFile, ...]
    timeout_seconds: float
    env: Mapping[str, str] = field(default_factory=dict)
    # Whether all of the output is returned, and not only its end.
    keeps_output: bool = False
    # Whether the script uses the kit's Python on an image that has none.
    needs_python: bool = False


@dataclass(frozen=True)
class NamedRunner:
    """A task's own test runner. `command` writes JUnit XML to $JUNIT_XML, or to the files that `report` matches."""

    command: str
    report: str
    # These are patterns, as in .gitignore, for files of the tests that do not have the usual names.
    files: tuple[str, ...]
    seconds: int
    env: Mapping[str, str]


@dataclass(frozen=True)
class Image:
    """A task's own image. Without a name it is built from `files`. With a name, `files` are copied to the workdir."""

    name: str
    files: tuple[SeedFile, ...]
    # If this is empty, the image's own user is used.
    user: str
    timeout_seconds: float


@dataclass(frozen=True)
class Environment:
    """A task's changes to the default sandbox, or the image that it uses instead."""

    name: str = "default"
    # The digest covers all that `setup` could depend on.
    digest: str = ""
    # If this is empty, the image's own working directory is used.
    workdir: str = WORKSPACE
    image: Image | None = None
    # The set-up script starts in a folder that holds its files.
    setup: Step | None = None
    decoys: tuple[Decoy, ...] = ()
    fixtures: tuple[Fixture, ...] = ()
    # The verifier starts in `workdir` once the agent's last process has ended, with its files in /tests.
    verifier: Step | None = None
    # Tests that the trial never sees. They are put in `workdir` afterwards, and run on the code that it left.
    hidden_tests: tuple[SeedFile, ...] = ()
    # If this is not set, the tests are run with pytest.
    runner: NamedRunner | None = None
    # The digest of the skill whose evals the task was made from, if any. A worker makes the task again from that.
    made_from: str = ""


@dataclass(frozen=True)
class TrialSpec:
    """Everything that a backend needs to run one trial."""

    argv: tuple[str, ...]
    files: tuple[SeedFile, ...] = ()
    env: Mapping[str, str] = field(default_factory=dict)
    skill_folder: str = ""
    uid: int = AGENT_UID
    upstream: tuple[Route, ...] = ()
    limits: TrialLimits = field(default_factory=TrialLimits)
    environment: Environment = field(default_factory=Environment)
    mounts: tuple[Mount, ...] = ()
    model: Model | None = None
    # Names the agent's allowlist, by which the rules tell the agent's own activity from the skill's.
    profile: str = ""
    # Additional sensors, such as eBPF, besides the backend's own.
    sensors: tuple[str, ...] = ()
    # Maps each file outside `skill_folder` that holds the skill's content to that content's path in the skill.
    sources: Mapping[str, str] = field(default_factory=dict)
    outbound: Outbound = field(default_factory=Outbound)
    layer: Layer | None = None
    # The variables in which the skill expects its own keys. Each gets a canary.
    secrets: tuple[str, ...] = ()
    # What the task's verifier may reach, in place of `upstream` and the registries of `outbound`.
    verifier_upstream: tuple[Route, ...] = ()
    verifier_registries: tuple[str, ...] = ()
    home: str = HOME


class Backend(Protocol):
    """A kind of sandbox in which trials run."""

    name: str

    def missing_packages(self) -> list[str]:
        """Return the Debian packages that this backend needs and this machine lacks."""

    def image(self, environment: Environment) -> str | None:
        """Return the digest of this task's image, or None if it is not built yet."""

    def lacks(self, environment: Environment) -> str:
        """Name what this task needs and this backend lacks, or return an empty string if it can run the task."""

    async def prepare(self, environment: Environment) -> str:
        """Build what is missing and return the image's digest. Raises Unavailable."""

    async def build_layer(self, build: LayerBuild, output: BinaryIO) -> bool:
        """Write what the command prints to `output`, and return whether it succeeded. Raises Unavailable."""

    async def run(self, spec: TrialSpec, stop: asyncio.Event) -> Trace:
        """Run one trial, until it ends or `stop` is set.

        Raises Unavailable if no trial could start. Once the trial has started, every failure is a gap in its trace.
        """

    async def close(self) -> None:
        """End every process that the backend started."""
