"""A trial's two clocks: its timeout, and how long its background processes are watched after the agent has ended."""

import time

from skill_oracle.sandbox.capture.recorder import Recorder
from skill_oracle.sandbox.sensors.calls import CallSensor
from skill_oracle.v1.trace_pb2 import Event, Leftover


class Deadlines:
    """Tells a supervisor when a trial has run out of time."""

    def __init__(self, recorder: Recorder, calls: CallSensor) -> None:
        self._recorder, self._calls = recorder, calls
        self._deadline = time.monotonic() + recorder.limits.timeout_seconds
        self._linger_until: float | None = None

    def check(self) -> bool:
        """Say whether the trial is to be killed now, and record why."""
        now = time.monotonic()
        if not self._calls.agent_ended:
            if now >= self._deadline:
                self._recorder.limit("timeout_seconds")
            return now >= self._deadline
        self._linger_until = self._linger_until or min(now + self._recorder.limits.linger_seconds, self._deadline)
        if now < self._linger_until:
            return False
        for process in self._calls.running():
            self._recorder.add(Event(time_us=self._recorder.now(), process=process, leftover=Leftover()))
        return True
