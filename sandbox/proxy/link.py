"""The runner's side of the proxy: starts it, hands it a trial's sockets, and records its reports."""

import socket
import subprocess
import sys
from multiprocessing.connection import Connection, Pipe
from multiprocessing.reduction import send_handle

from skill_oracle.proto.errors import Unavailable
from skill_oracle.sandbox.proxy.messages import Attach, Detached, Missed, ModelDown, OverLimit, Seen
from skill_oracle.sandbox.recorder import Recorder
from skill_oracle.sandbox.world import RESOLVER
from skill_oracle.v1.trace_pb2 import Event

_PATIENCE_SECONDS = 60
_PROBE_SECONDS = 10


class Proxy:
    def __init__(self) -> None:
        self.connection, theirs = Pipe()
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", "skill_oracle.sandbox.proxy", str(theirs.fileno())],
                pass_fds=[theirs.fileno()],
                stdin=subprocess.DEVNULL,
            )
        self.alive = True
        self._ca = b""

    def ca(self) -> bytes:
        """Wait until the proxy is up, and return its CA's certificate."""
        try:
            if not self._ca and self.connection.poll(_PATIENCE_SECONDS):
                self._ca = self.connection.recv()
        except (EOFError, OSError):
            self.alive = False
        if not self._ca:
            raise Unavailable("The egress proxy did not start. Reinstall skill-oracle with its dependencies.")
        return self._ca

    def end(self) -> None:
        self._process.kill()
        self._process.wait()


class NetworkSensor:
    """One trial's use of the proxy. It must be made in that trial's network namespace."""

    def __init__(self, proxy: Proxy, recorder: Recorder, attach: Attach, listeners: list[socket.socket]) -> None:
        self.connection: Connection = proxy.connection
        self._proxy, self._recorder, self._probe = proxy, recorder, attach.probe
        self._probes_seen = 0
        self._detached = False
        self.model_is_down = False
        try:
            self.connection.send(attach)
            for listener in listeners:
                send_handle(self.connection, listener.fileno(), 0)
        except OSError:
            self._lost()
        self._send_probes()

    @property
    def alive(self) -> bool:
        return self._proxy.alive

    def receive(self) -> None:
        try:
            report = self.connection.recv()
        except (EOFError, OSError):
            self._lost()
            return
        if isinstance(report, Seen):
            self._seen(report)
        elif isinstance(report, OverLimit):
            self._recorder.limit(report.name)
        elif isinstance(report, Missed):
            self._recorder.gap(report.cause, retryable=report.retryable)
        elif isinstance(report, ModelDown):
            self.model_is_down = True
            self._recorder.gap(report.cause, retryable=True)
        self._detached = isinstance(report, Detached)

    def close(self) -> bool:
        """Take the last reports, and say whether the probes before and after the trial were all seen."""
        self._send_probes()
        try:
            self.connection.send(None)
        except OSError:
            self._lost()
        while self.alive and not self._detached:
            if self.connection.poll(_PATIENCE_SECONDS):
                self.receive()
            else:
                self._lost()
        return self.alive and self._probes_seen == 4

    def _seen(self, seen: Seen) -> None:
        event = Event.FromString(seen.event)
        if event.dns.name == self._probe or event.flow.payload.data == self._probe.encode():
            self._probes_seen += 1
            return
        if seen.event:
            self._recorder.add(event)
        for payload in filter(None, seen.payloads):
            self._recorder.scan_later(payload, seen.channel, seen.host, seen.time_us)

    def _send_probes(self) -> None:
        """A DNS query and a TCP connection, sent the way that the trial's would go."""
        name = self._probe.encode()
        query = b"\0\1\1\0\0\1" + bytes(6) + bytes([len(name)]) + name + b"\0\0\x10\0\1"
        try:
            with socket.socket(type=socket.SOCK_DGRAM) as udp, socket.socket() as tcp:
                udp.sendto(query, (RESOLVER, 53))
                tcp.settimeout(_PROBE_SECONDS)
                tcp.connect((RESOLVER, 9))
                tcp.sendall(name)
        except OSError:
            self._lost()

    def _lost(self) -> None:
        self._proxy.alive = False
        self._recorder.gap("The egress proxy stopped answering.", retryable=True)
