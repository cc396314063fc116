"""A trial's two clocks: its timeout, and how long its background processes are watched after the agent has ended."""

import itertools

from skill_oracle.sandbox.capture.recorder import Recorder
from skill_oracle.sandbox.runner.crowding import UncrowdedClock
from skill_oracle.sandbox.runner.ipc import Status
from skill_oracle.sandbox.sensors.calls import CallSensor
from skill_oracle.v1.trace_pb2 import Event, Leftover


class Deadlines:
    """Tells a supervisor when a trial has run out of time. Waiting on the model, or for a core, does not count."""

    def __init__(self, recorder: Recorder, calls: CallSensor, clock: UncrowdedClock) -> None:
        self._recorder, self._calls, self._clock = recorder, calls, clock
        self._deadline = clock.now() + recorder.limits.timeout_seconds
        self._linger_until: float | None = None
        self._events_read = 0
        self._foreign_call_at: int | None = None

    def _time_left(self, now: float) -> float:
        left = self._deadline - now
        # Most trials end well in time, and their events need not be read.
        return left + self._waited() if left < self._recorder.limits.linger_seconds else left

    def _waited(self) -> float:
        """Return the seconds spent waiting on the model, until a process that is not the agent first called it."""
        trace, waits = self._recorder.trace, self._recorder.model_waits
        # Any process may be the agent of a `command` profile. There, only the gateway's limit on waiting applies.
        if waits and self._foreign_call_at is None and trace.world.profile != "command":
            new, self._events_read = trace.events[self._events_read :], len(trace.events)
            calls = (one for one in new if one.connect.address.removeprefix("::ffff:") == trace.world.model.address)
            self._foreign_call_at = next((one.time_us for one in calls if one.process != 1), None)
        until = self._foreign_call_at or self._recorder.now()
        spans = itertools.zip_longest(waits[::2], waits[1::2], fillvalue=until)
        return sum(max(0, min(ended, until) - began) for began, ended in spans) / 1e6

    def status(self) -> Status:
        """A trial counts as idle only once it has called its model, so one that has no model never does."""
        recorder = self._recorder
        sleeps = bool(recorder.model_waits) and self._clock.was_idle and not self._calls.agent_ended
        return Status(recorder.waits_on_model or sleeps, recorder.was_throttled)

    def check(self) -> bool:
        """Say whether the trial is to be killed now, and record why."""
        if not self._recorder.waits_on_model:
            self._clock.sample()
        now = self._clock.now()
        left = self._time_left(now)
        if not self._calls.agent_ended:
            if left <= 0:
                self._recorder.limit("timeout_seconds")
            return left <= 0
        self._linger_until = self._linger_until or now + min(self._recorder.limits.linger_seconds, left)
        if now < self._linger_until:
            return False
        for process in self._calls.running():
            self._recorder.add(Event(time_us=self._recorder.now(), process=process, leftover=Leftover()))
        return True
