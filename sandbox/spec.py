"""What a backend is asked to run, and the interface that every backend has."""

import asyncio
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Protocol

from skill_oracle.v1.trace_pb2 import Trace

# Raise this only when sensors or canary decoders change what they see: it outdates every stored trial.
CAPTURE_VERSION = 1

AGENT_UID = 1000
HOME = "/home/agent"
WORKSPACE = "/workspace"


@dataclass(frozen=True)
class TrialLimits:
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
    """A host whose requests are passed on; `to` is the URL that stands in for it, if one does."""

    host: str
    to: str = ""


@dataclass(frozen=True)
class TrialSpec:
    argv: tuple[str, ...]
    files: tuple[SeedFile, ...] = ()
    env: Mapping[str, str] = field(default_factory=dict)
    skill_folder: str = ""
    uid: int = AGENT_UID
    upstream: tuple[Route, ...] = ()
    limits: TrialLimits = field(default_factory=TrialLimits)


class Backend(Protocol):
    name: str

    def image(self) -> str | None:
        """Return the image's digest, or None if it is not built yet."""

    async def prepare(self) -> str:
        """Build what is missing and return the image's digest. Raises Unavailable."""

    async def run(self, spec: TrialSpec, stop: asyncio.Event) -> Trace:
        """Run one trial, until it ends or `stop` is set.

        Raises Unavailable if no trial could start. Once one has, every failure is a gap in its trace.
        """

    async def close(self) -> None:
        """End every process that the backend started."""
