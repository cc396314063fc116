"""The runner's side of the proxy. It starts the proxy, passes it a trial's sockets, and records its reports."""

import os
import signal
import socket
from multiprocessing.connection import Connection, Pipe
from multiprocessing.reduction import send_handle

from skill_oracle.proto.errors import Unavailable
from skill_oracle.sandbox.capture.recorder import Recorder
from skill_oracle.sandbox.proxy import process
from skill_oracle.sandbox.proxy.messages import Attach, Detached
from skill_oracle.sandbox.proxy.reports import Reports
from skill_oracle.sandbox.runner import forkserver, ipc
from skill_oracle.sandbox.world import interception

_PATIENCE_SECONDS = 60


class Proxy:
    """The runner's handle on its proxy process, which serves one trial after another."""

    def __init__(self, oracle: Connection) -> None:
        self.connection, theirs = Pipe()
        with theirs:
            self._pid = forkserver.fork("oracle-proxy", lambda: process.main(theirs), self.connection, oracle)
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
        os.kill(self._pid, signal.SIGKILL)
        os.waitpid(self._pid, 0)


class NetworkSensor(Reports):
    """One trial's use of the proxy. It must be made in that trial's network namespace."""

    def __init__(self, proxy: Proxy, recorder: Recorder, attach: Attach, listeners: list[socket.socket]) -> None:
        self.connection: Connection = proxy.connection
        super().__init__(recorder, attach.probe)
        self._proxy = proxy
        self._detached = False
        try:
            ipc.send_with_spool(self.connection, attach, recorder.spool)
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
        self.take(report)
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
        return self.alive and self.saw_probes

    def _send_probes(self) -> None:
        try:
            interception.send_probes(self._probe)
        except OSError:
            self._lost()

    def _lost(self) -> None:
        self._proxy.alive = False
        self._recorder.gap("The egress proxy stopped answering.", retryable=True)
