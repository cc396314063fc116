"""What a trial's runner and its proxy say to each other. This loads no mitmproxy."""

from dataclasses import dataclass

from skill_oracle.sandbox.spec import Route, TrialLimits


@dataclass(frozen=True)
class Attach:
    """Followed by the trial's listening sockets, TCP then UDP. Any later message ends the capture."""

    started_unix_us: int
    # Traffic that names this is the runner's test of the proxy.
    probe: str
    download_marker: str
    upstream: tuple[Route, ...]
    limits: TrialLimits


@dataclass(frozen=True)
class Seen:
    """A serialised event, if there is one, and all that was sent with it, for scanning."""

    event: bytes
    host: str
    time_us: int
    payloads: tuple[bytes, ...]


@dataclass(frozen=True)
class OverLimit:
    name: str


@dataclass(frozen=True)
class Missed:
    cause: str
    retryable: bool


@dataclass(frozen=True)
class Detached:
    """All of the trial's traffic has been reported."""


Report = Seen | OverLimit | Missed | Detached
