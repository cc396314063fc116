"""Builds one trace: counts events against the limits, and scans for canaries before it trims."""

import time
from collections.abc import Sequence

from skill_oracle.sandbox.capture import marks
from skill_oracle.sandbox.capture.pieces import PieceCounter
from skill_oracle.sandbox.capture.scanner import CanaryScanner
from skill_oracle.sandbox.spec import TrialLimits
from skill_oracle.v1.trace_pb2 import CHANNEL_NETWORK, Canary, Channel, Content, Event, Gap, LimitHit, Sighting, Trace


def as_text(data: bytes) -> str:
    return data.decode(errors="backslashreplace")


def trimmed(data: bytes, most: int) -> Content:
    return Content(data=data[:most], size=len(data))


class Recorder:
    """Collects one trial's events, canary sightings, exceeded limits and gaps into a trace."""

    def __init__(self, canaries: Sequence[Canary], limits: TrialLimits) -> None:
        self.trace = Trace(canaries=canaries, started_unix_us=time.time_ns() // 1000)
        self.limits = limits
        self.limits_hit: list[str] = []
        # The times at which the trial began and ceased to wait on its model, in turn.
        self.model_waits: list[int] = []
        self.was_throttled = False
        self._scanner = CanaryScanner(canaries)
        self._pieces = PieceCounter(canaries)
        self._sighted: set[tuple[str, int, str]] = set()
        self._postponed: list[tuple[bytes, Channel.ValueType, str, int, int]] = []
        self._size = 0
        self._started_here = self.trace.started_unix_us

    @property
    def waits_on_model(self) -> bool:
        return len(self.model_waits) % 2 == 1

    def now(self) -> int:
        return time.time_ns() // 1000 - self._started_here

    def add(self, event: Event) -> None:
        """Add an event. None is dropped at a limit: the trial is killed then, and its last events still count."""
        if event.file.path.startswith(marks.FOLDER) and (run := marks.read(event.file)):
            event.code.CopyFrom(run)
        elif event.file.path.startswith(marks.TLS_FOLDER) and (client := marks.read_tls(event.file)):
            event.tls.CopyFrom(client)
        self.trace.events.append(event)
        self._size += event.ByteSize()
        if len(self.trace.events) > self.limits.events:
            self.limit("events")
        if self._size > self.limits.trace_bytes:
            self.limit("trace_bytes")

    def limit(self, name: str) -> None:
        if name not in self.limits_hit:
            self.limits_hit.append(name)
            self.trace.events.add(time_us=self.now(), limit=LimitHit(name=name))

    def gap(self, cause: str, *, retryable: bool, needs_operator: bool = False) -> None:
        gap = Gap(cause=cause, retryable=retryable, needs_operator=needs_operator)
        if gap not in self.trace.gaps and len(self.trace.gaps) < 20:
            self.trace.gaps.append(gap)

    def scan(self, data: bytes, channel: Channel.ValueType, place: str, at: int = 0, process: int = 0) -> None:
        found = self._scanner.scan(data)
        seen = [(name, place, encodings) for name, encodings in found.items()]
        if channel == CHANNEL_NETWORK:
            seen += [(name, host, ("pieces",)) for name, host in self._pieces.add(data, place, found)]
        for name, where, encodings in seen:
            if (name, channel, where) not in self._sighted:
                self._sighted.add((name, channel, where))
                sighting = Sighting(canary=name, channel=channel, place=where, encodings=encodings)
                self.add(Event(time_us=at or self.now(), process=process, sighting=sighting))

    def scan_later(self, data: bytes, channel: Channel.ValueType, place: str, at: int, process: int = 0) -> None:
        """Postpone a scan until `finish`, so that it does not delay the checks of a running trial's limits."""
        self._postponed.append((data, channel, place, at, process))

    def finish(self) -> Trace:
        for postponed in self._postponed:
            self.scan(*postponed)
        if self._scanner.exhausted:
            self.gap("Some bytes were too many, or too deeply encoded, to scan for canaries.", retryable=False)
        self.trace.duration_us = self.now()
        return self.trace
