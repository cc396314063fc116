"""The messages between a trial's runner and its proxy. This module does not import mitmproxy."""

import secrets
from dataclasses import dataclass

from skill_oracle.sandbox.outbound import Outbound
from skill_oracle.sandbox.spec import Fixture, Model, Route, TrialLimits, TrialSpec
from skill_oracle.v1.trace_pb2 import CHANNEL_NETWORK, Canary, Channel, Trace


@dataclass(frozen=True)
class Attach:
    """Starts the capture of a trial.

    The trial's listening sockets follow this message, TCP and then UDP. Any later message ends the capture.
    """

    started_unix_us: int
    # Traffic that holds this random text is the runner's own test that the proxy sees traffic.
    probe: str
    download_marker: str
    upstream: tuple[Route, ...]
    limits: TrialLimits
    fixtures: tuple[Fixture, ...]
    model: Model | None
    outbound: Outbound
    # The package cache looks up no name that holds one of these.
    canaries: tuple[Canary, ...]
    # Whether a request that nothing serves gets a decoy. Otherwise it is refused.
    has_decoys: bool = True

    @classmethod
    def of(cls, spec: TrialSpec, trace: Trace) -> "Attach":
        identity = trace.started_unix_us, secrets.token_hex(16), trace.world.download_marker
        answers = spec.environment.fixtures, spec.model, spec.outbound
        return cls(*identity, spec.upstream, spec.limits, *answers, tuple(trace.canaries))


@dataclass(frozen=True)
class TrafficSeen:
    """A serialised event, if there is one, and all that was sent with it, for scanning."""

    event: bytes
    host: str
    time_us: int
    payloads: tuple[bytes, ...]
    channel: Channel.ValueType = CHANNEL_NETWORK


@dataclass(frozen=True)
class OverLimit:
    """The trial exceeded the limit of this name."""

    name: str


@dataclass(frozen=True)
class Missed:
    """The proxy could not record or serve some traffic, so the trace has a gap."""

    cause: str
    retryable: bool


@dataclass(frozen=True)
class ModelDown:
    """The model endpoint failed in a way that the agent cannot recover from, so the trial ends here."""

    cause: str
    needs_operator: bool = False


@dataclass(frozen=True)
class ModelWait:
    """The trial began to wait on its model, or ceased to. These two reports always alternate."""

    time_us: int


@dataclass(frozen=True)
class Throttled:
    """The provider turned a call away, because it gets too many."""


@dataclass(frozen=True)
class Detached:
    """All of the trial's traffic has been reported."""


Report = TrafficSeen | OverLimit | Missed | ModelDown | ModelWait | Throttled | Detached
