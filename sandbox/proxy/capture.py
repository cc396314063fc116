"""Holds the proxy's state for one trial, and sends reports back to the runner."""

import ipaddress
import time
from collections.abc import Callable

from skill_oracle.sandbox.capture.spool import RecordKind, Spool
from skill_oracle.sandbox.proxy.messages import Attach, Missed, OverLimit, Report, TrafficSeen
from skill_oracle.sandbox.proxy.reports import is_probe
from skill_oracle.sandbox.spec import MODEL_HOST, Route
from skill_oracle.sandbox.world.interception import MODEL_ADDRESS
from skill_oracle.v1.trace_pb2 import CHANNEL_NETWORK, Destination, Event

# This range is reserved for benchmarks. Each name gets its own address, so the name can be recovered from the address.
_FIRST_ADDRESS = ipaddress.IPv4Address("198.18.0.1")
_ADDRESSES = 2**17 - 2


class Capture:
    """One trial's state in the proxy: its settings, the addresses given to names, and the bytes it has sent."""

    def __init__(self, attach: Attach, send: Callable[[Report], None], spool: Spool | None = None) -> None:
        self.attach = attach
        self._send, self._spool = send, spool
        self._addresses: dict[str, str] = {}
        self._names: dict[str, str] = {}
        self._bytes = 0
        if attach.model:
            self._addresses[MODEL_HOST], self._names[MODEL_ADDRESS] = MODEL_ADDRESS, MODEL_HOST

    def send(self, report: Report) -> None:
        """Report to the runner. Traffic is spooled first, so it is on disk before the trial has its answer."""
        if self._spool and isinstance(report, TrafficSeen):
            if report.event and not is_probe(Event.FromString(report.event), self.attach.probe):
                self._spool.write(RecordKind.TRAFFIC, report.event, report.channel)
            for payload in filter(None, report.payloads):
                self._spool.write(RecordKind.UNSCANNED, payload, "", report.channel, report.host, report.time_us, 0)
        self._send(report)

    def keep(self, stream: str, host: str, data: bytes) -> None:
        """Spool the next bytes of a stream, which is reported only when it ends."""
        if self._spool:
            self._spool.write(RecordKind.UNSCANNED, data, stream, CHANNEL_NETWORK, host, self.now(), 0)

    def now(self) -> int:
        return time.time_ns() // 1000 - self.attach.started_unix_us

    def resolve(self, name: str) -> str:
        if name not in self._addresses:
            if len(self._addresses) >= _ADDRESSES:
                self.send(OverLimit("events"))
            address = str(_FIRST_ADDRESS + len(self._addresses))
            self._addresses[name], self._names[address] = address, name
        return self._addresses[name]

    def destination(self, address: str, port: int) -> Destination:
        address = address.removeprefix("::ffff:") if "." in address else address
        return Destination(host=self._names.get(address, address), address=address, port=port)

    def route(self, destination: Destination) -> Route | None:
        if destination.port not in (80, 443) or any(one.host == destination.host for one in self.attach.fixtures):
            return None
        return next((route for route in self.attach.upstream if route.host == destination.host), None)

    def count(self, data: bytes) -> bool:
        """Count what the trial sent, and say whether there is still room to keep it."""
        self._bytes += len(data)
        if self._bytes <= self.attach.limits.network_bytes:
            return True
        if self._bytes - len(data) <= self.attach.limits.network_bytes:
            self.send(OverLimit("network_bytes"))
            self.missed("The trial sent more than limits.network_bytes, and the rest is unscanned.", False)
        return False

    def report(self, event: Event | None, host: str, *payloads: bytes) -> None:
        at = event.time_us if event else self.now()
        self.send(TrafficSeen(event.SerializeToString() if event else b"", host, at, payloads))

    def missed(self, cause: str, retryable: bool) -> None:
        self.send(Missed(cause, retryable))
