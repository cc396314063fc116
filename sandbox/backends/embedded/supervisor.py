"""Reads a running trial's pipes, and kills it at a limit, on request, or when a sensor is lost."""

import os
import select
import selectors
import time
from multiprocessing.connection import Connection

from skill_oracle.sandbox.backends.embedded import memory
from skill_oracle.sandbox.backends.embedded.container import Container
from skill_oracle.sandbox.backends.embedded.disk import Disk
from skill_oracle.sandbox.capture.recorder import Recorder
from skill_oracle.sandbox.proxy.link import NetworkSensor
from skill_oracle.sandbox.runner.crowding import UncrowdedClock, others_in_namespace
from skill_oracle.sandbox.runner.deadlines import Deadlines
from skill_oracle.sandbox.runner.ipc import StatusSender
from skill_oracle.sandbox.sensors.calls import CallSensor
from skill_oracle.sandbox.sensors.written_files import WrittenFiles

_TICK_SECONDS = 0.05
# A trial spends most of its time waiting on its model, and checks that often would cost as much as the agent does.
_WAITING_TICK_SECONDS = 0.25
# Waking a blocked reader for each line costs the tracer more than writing the line, and a reader that has just woken
# parses several times as slowly. So lines are left to gather, unless a read has found a pipe filling up.
_GATHER_MS = 30
_BUSY_BYTES = 2**16


class Supervisor:
    """Feeds a running trial's output to its sensors, and enforces its limits."""

    def __init__(self, recorder: Recorder, disk: Disk, calls: CallSensor, network: NetworkSensor) -> None:
        self.killed = False
        # Whether more data may be waiting to be read.
        self._is_busy = False
        self.output = {"stdout": bytearray(), "stderr": bytearray()}
        self._recorder, self._disk, self._calls, self._network = recorder, disk, calls, network
        self._written = WrittenFiles(recorder, str(disk.upper))
        self._deadlines = Deadlines(recorder, calls, UncrowdedClock(others_in_namespace))

    def run(self, container: Container, oracle: Connection) -> None:
        """Return once every process has ended. Any message from `oracle`, or its closing, stops the trial."""
        pipes = dict(zip(container.pipes, ("trace", *self.output), strict=True))
        checked_at = time.monotonic()
        status = StatusSender(oracle)
        # A message ends the gathering early, and so does the closing of the tracer's pipe, which ends a trial.
        gathering = select.poll()
        gathering.register(container.pipes[0], select.POLLHUP)
        for connection in (self._network.connection, oracle):
            gathering.register(connection, select.POLLIN)
        with selectors.DefaultSelector() as selector:
            for source in (*pipes, self._network.connection, oracle):
                selector.register(source, selectors.EVENT_READ)
            while pipes:
                self._is_busy = False
                tick = _WAITING_TICK_SECONDS if self._recorder.waits_on_model and not self.killed else _TICK_SECONDS
                for key, _ in selector.select(tick):
                    if key.fileobj is oracle:
                        self._recorder.gap("The trial was cancelled.", retryable=True)
                        self.killed = done = True
                    elif key.fileobj is self._network.connection:
                        self._network.receive()
                        done = not self._network.alive
                    elif done := not self._read(key.fd, pipes[key.fd]):
                        del pipes[key.fd]
                    if done:
                        selector.unregister(key.fileobj)
                if time.monotonic() >= checked_at + tick and not self.killed:
                    self._check()
                    checked_at = time.monotonic()
                status.send(self._deadlines.status())
                self.killed |= self._recorder.must_stop or not self._network.alive or self._network.model_is_down
                if self.killed:
                    container.kill()
                elif pipes and not self._is_busy:
                    gathering.poll(_GATHER_MS)
        status.send(self._deadlines.status()._replace(is_idle=False))
        self._calls.close()
        if self._disk.is_full():
            self._recorder.limit("written_bytes")

    def _read(self, descriptor: int, name: str) -> bool:
        data = os.read(descriptor, 2**18)
        self._is_busy |= not 0 < len(data) < _BUSY_BYTES
        if name == "trace":
            self._calls.feed(data)
        else:
            self.output[name] += data
            self._recorder.spool_output(name, data)
            if sum(map(len, self.output.values())) > self._recorder.limits.output_bytes:
                self._recorder.limit("output_bytes")
        return bool(data)

    def _exceeds_memory(self, limit: int) -> bool:
        return memory.exceeds(limit)

    def _check(self) -> None:
        limits = self._recorder.limits
        self._written.save()
        if self._disk.is_full():
            self._recorder.limit("written_bytes")
        if self._exceeds_memory(limits.memory_bytes):
            self._recorder.limit("memory_bytes")
        self.killed = self.killed or self._deadlines.check()
