"""Builds one trace: counts events against the limits, and scans for canaries before it trims."""

import sys
import time
from collections.abc import Callable, Sequence
from typing import Self

from skill_oracle.sandbox.capture import marks
from skill_oracle.sandbox.capture.pieces import PieceCounter
from skill_oracle.sandbox.capture.scanner import CanaryScanner
from skill_oracle.sandbox.capture.spool import RecordKind, Spool
from skill_oracle.sandbox.spec import TrialLimits
from skill_oracle.v1.trace_pb2 import CHANNEL_NETWORK, Canary, Channel, Content, Event, Gap, LimitHit, Sighting, Trace


def as_text(data: bytes) -> str:
    return data.decode(errors="backslashreplace")


def trimmed(data: bytes, most: int) -> Content:
    return Content(data=data[:most], size=len(data))


class Recorder:
    """Collects one trial's events, canary sightings, exceeded limits and gaps into a trace."""

    def __init__(self, canaries: Sequence[Canary], limits: TrialLimits, spool: Spool | None = None) -> None:
        self.trace = Trace(canaries=canaries, started_unix_us=time.time_ns() // 1000)
        self.limits, self.spool = limits, spool
        # A backend may set this, to correct each event before it is kept.
        self.correct: Callable[[Event], None] | None = None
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
        self._unspooled = Trace()

    @classmethod
    def resume(cls, trace: Trace) -> Self:
        """Return a recorder that adds to the trace of a trial that has ended."""
        recorder = cls(trace.canaries, TrialLimits(events=sys.maxsize))
        sightings = (event.sighting for event in trace.events if event.HasField("sighting"))
        recorder.trace, recorder._sighted = trace, {(one.canary, one.channel, one.place) for one in sightings}
        return recorder

    @property
    def must_stop(self) -> bool:
        """Whether the trial is over a limit, or its evidence can no longer be spooled."""
        if self.spool and (error := self.spool.failure):
            self.gap(f"The trial was stopped, because its spool cannot grow: {error.strerror}.", retryable=True)
        return bool(self.limits_hit or (self.spool and self.spool.failure))

    @property
    def waits_on_model(self) -> bool:
        return len(self.model_waits) % 2 == 1

    def now(self) -> int:
        return time.time_ns() // 1000 - self._started_here

    def add(self, event: Event, is_spooled: bool = False) -> None:
        """Add an event. None is dropped at a limit: the trial is killed then, and its last events still count."""
        if self.correct:
            self.correct(event)
        path = event.file.path
        if path.startswith(marks.FOLDER) and (run := marks.read(event.file)):
            event.code.CopyFrom(run)
        elif path.startswith(marks.TLS_FOLDER) and (client := marks.read_tls(event.file)):
            event.tls.CopyFrom(client)
        self.trace.events.append(event)
        if self.spool and not is_spooled:
            self._unspooled.events.append(event)
        self._size += event.ByteSize()
        if len(self.trace.events) > self.limits.events:
            self.limit("events")
        if self._size > self.limits.trace_bytes:
            self.limit("trace_bytes")

    def flush(self) -> None:
        """Spool the events that were added since the last time."""
        if self._unspooled.events:
            self.spool_part(self._unspooled)
            self._unspooled = Trace()

    def spool_part(self, part: Trace) -> None:
        if self.spool:
            self.spool.write(RecordKind.PART, part.SerializeToString())

    def spool_output(self, stream: str, data: bytes) -> None:
        if self.spool and data:
            self.spool.write(RecordKind.OUTPUT, data, stream)

    def limit(self, name: str) -> None:
        if name not in self.limits_hit:
            self.limits_hit.append(name)
            self.spool_part(Trace(events=[self.trace.events.add(time_us=self.now(), limit=LimitHit(name=name))]))

    def gap(self, cause: str, *, retryable: bool, needs_operator: bool = False) -> None:
        gap = Gap(cause=cause, retryable=retryable, needs_operator=needs_operator)
        if gap not in self.trace.gaps and len(self.trace.gaps) < 20:
            self.trace.gaps.append(gap)
            self.spool_part(Trace(gaps=[gap]))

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
                self.flush()

    def scan_later(
        self, data: bytes, channel: Channel.ValueType, place: str, at: int, process: int = 0, is_spooled: bool = False
    ) -> None:
        """Postpone a scan until `finish`, so that it does not delay the checks of a running trial's limits."""
        self._postponed.append((data, channel, place, at, process))
        if self.spool and not is_spooled:
            self.spool.write(RecordKind.UNSCANNED, data, "", channel, place, at, process)

    def check_scans(self) -> None:
        if self._scanner.exhausted:
            self.gap("Some bytes were too many, or too deeply encoded, to scan for canaries.", retryable=False)

    def finish(self) -> Trace:
        for postponed in self._postponed:
            self.scan(*postponed)
        self.check_scans()
        self.trace.duration_us = self.now()
        return self.trace
