"""Passes a trial's traffic from the sidecar to the proxy, which runs in this process."""

import asyncio
import json
from collections import deque
from typing import Any

from mitmproxy.options import Options

from skill_oracle.proto.errors import Unavailable
from skill_oracle.sandbox.backends.docker.frames import Kind
from skill_oracle.sandbox.backends.docker.sidecar import Sidecar
from skill_oracle.sandbox.capture.recorder import Recorder
from skill_oracle.sandbox.proxy.addons import TlsConfig
from skill_oracle.sandbox.proxy.capture import Capture
from skill_oracle.sandbox.proxy.messages import Attach
from skill_oracle.sandbox.proxy.reports import Reports
from skill_oracle.sandbox.proxy.session import Session


class _RelayedEnd:
    def __init__(self, sidecar: Sidecar, number: int) -> None:
        self._sidecar, self._number = sidecar, number
        self._received: deque[bytes] = deque()
        self._arrived = asyncio.Event()
        self._closing = False

    def arrive(self, data: bytes) -> None:
        """Queue data from the trial. Empty data means that the connection has ended."""
        self._received.append(data)
        self._arrived.set()

    async def read(self, most: int) -> bytes:
        await asyncio.sleep(0)
        while not self._received:
            self._arrived.clear()
            await self._arrived.wait()
        if len(data := self._received.popleft()) > most or not data:
            self._received.appendleft(data[most:])
        return data[:most]

    def write(self, data: bytes) -> None:
        self._sidecar.send(Kind.DATA, self._number, data)

    async def drain(self) -> None:
        await self._sidecar.input.drain()

    def close(self) -> None:
        self._closing = True
        self._sidecar.send(Kind.END, self._number)

    write_eof = close

    def is_closing(self) -> bool:
        return self._closing

    def release(self) -> None:
        self._sidecar.send(Kind.RELEASE, self._number)


class Traffic(Reports):
    """One trial's network traffic and output, as the sidecar relays them."""

    def __init__(self, sidecar: Sidecar, recorder: Recorder, attach: Attach, proxy: tuple[Options, TlsConfig]) -> None:
        super().__init__(recorder, attach.probe)
        self.output = {"stdout": bytearray(), "stderr": bytearray()}
        self.disk_grew = asyncio.Event()
        self._sidecar, self._session = sidecar, Session(Capture(attach, self.take, recorder.spool), *proxy)
        self._ends: dict[int, _RelayedEnd] = {}

    async def begin(self) -> None:
        self._sidecar.listener = self._relayed
        asked = self._recorder.now()
        theirs = await self._sidecar.call("begin", self._probe, self._recorder.limits.written_bytes)
        # Any error in this offset makes the tracer's events early, so a connect always comes before its flow.
        self._recorder.trace.started_unix_us = theirs - asked

    async def close(self) -> bool:
        """Take the last traffic, and say whether the probes before and after the trial were all seen."""
        try:
            dropped = await self._sidecar.call("end", self._probe)
        except Unavailable:
            dropped = False
            self._recorder.gap("The sidecar container stopped answering.", retryable=True)
            for end in self._ends.values():
                end.arrive(b"")
        await self._session.close(dropped)
        self._sidecar.listener = lambda kind, payload: None
        return self._sidecar.alive and self.saw_probes

    def _relayed(self, kind: int, payload: bytes) -> None:
        limits = self._recorder.limits
        if kind in (Kind.STDOUT, Kind.STDERR):
            self.output[Kind(kind).name.lower()] += payload
            self._recorder.spool_output(Kind(kind).name.lower(), payload)
            if sum(map(len, self.output.values())) > limits.output_bytes:
                self._recorder.limit("output_bytes")
        elif kind == Kind.SHM_FULL:
            self._recorder.limit("written_bytes")
        elif kind == Kind.DISK_GREW:
            self.disk_grew.set()
        else:
            head, _, data = payload.partition(b"\n")
            self._network(kind, json.loads(head), data)

    def _network(self, kind: int, about: Any, data: bytes) -> None:
        if kind == Kind.DATAGRAM:
            if answer := self._session.datagrams.take(data, *about[0]):
                self._sidecar.send(Kind.DATAGRAM, about, answer)
        elif kind == Kind.OPEN:
            number, address, port = about
            self._ends[number] = _RelayedEnd(self._sidecar, number)
            self._session.connect(self._ends[number], address, port)
        elif end := self._ends.get(about) if kind == Kind.DATA else self._ends.pop(about, None):
            end.arrive(data)
