"""Runs a trial's container, and kills it at a limit, on request, or when a sensor is lost."""

import asyncio
import contextlib

from skill_oracle.proto.errors import Unavailable
from skill_oracle.sandbox.backends.docker import daemon
from skill_oracle.sandbox.backends.docker.container import DockerContainer
from skill_oracle.sandbox.backends.docker.frames import Kind
from skill_oracle.sandbox.backends.docker.sidecar import Sidecar
from skill_oracle.sandbox.backends.docker.traffic import Traffic
from skill_oracle.sandbox.capture.recorder import Recorder
from skill_oracle.sandbox.runner.crowding import UncrowdedClock
from skill_oracle.sandbox.runner.deadlines import Deadlines
from skill_oracle.sandbox.runner.ipc import StatusSender
from skill_oracle.sandbox.sensors.calls import CallSensor

_TICK_SECONDS = 0.05


class DockerSupervisor:
    """Feeds a running container's trace to the call sensor, and enforces the trial's limits."""

    def __init__(self, sidecar: Sidecar, recorder: Recorder, calls: CallSensor, traffic: Traffic) -> None:
        self.killed = False
        self.log = b""
        # truncate and mknod are recorded as writes, but the kernel does not report which file they reached.
        self.saw_write_by_path = False
        self._tail = b""
        self._sidecar, self._recorder, self._calls, self._traffic = sidecar, recorder, calls, traffic

    async def run(self, container: DockerContainer, stop: asyncio.Event, status: StatusSender) -> int:
        recorder, deadlines = self._recorder, Deadlines(self._recorder, self._calls, UncrowdedClock(container.pids))
        running = asyncio.create_task(container.run(self._take))
        measuring = asyncio.create_task(self._limit_disk(container))
        try:
            while not (await asyncio.wait([running], timeout=_TICK_SECONDS))[0]:
                if stop.is_set():
                    recorder.gap("The trial was cancelled.", retryable=True)
                if container.id in self._sidecar.out_of_memory:
                    recorder.limit("memory_bytes")
                lost = not self._sidecar.alive or self._traffic.model_is_down
                self.killed = self.killed or deadlines.check() or stop.is_set() or lost or recorder.must_stop
                status.send(deadlines.status())
                if self.killed:
                    await container.kill()
        finally:
            measuring.cancel()
        status.send(deadlines.status()._replace(is_idle=False))
        self._calls.close()
        if await asyncio.to_thread(container.ran_out_of_memory):
            recorder.limit("memory_bytes")
        return running.result()

    def _take(self, stream: int, data: bytes) -> None:
        if stream == Kind.STDOUT:
            self._calls.feed(data)
            self.saw_write_by_path |= any(name in self._tail + data for name in (b" truncate(", b" mknod"))
            self._tail = (self._tail + data)[-16:]
        else:
            self.log = (self.log + data)[-300:]

    async def _limit_disk(self, container: DockerContainer) -> None:
        """Docker has no cap on a container's disk, and may have to walk all of it to report its size."""
        while await self._traffic.disk_grew.wait():
            self._traffic.disk_grew.clear()
            # The walk fails if a file is deleted during it.
            with contextlib.suppress(Unavailable), daemon.errors("measure the container"):
                if await asyncio.to_thread(container.written_bytes) > self._recorder.limits.written_bytes:
                    self._recorder.limit("written_bytes")
