"""Reads a trial's listening sockets until the trial has ended.

The Docker sidecar runs this module too, so it may depend on nothing outside the standard library.
"""

import asyncio
import contextlib
import socket
from collections.abc import Callable

from skill_oracle.sandbox.proxy.client_end import ClientEnd
from skill_oracle.sandbox.world import interception


class Listeners:
    """Passes each connection and datagram that reaches a trial's listening sockets to a callback."""

    def __init__(
        self,
        tcp: socket.socket,
        udp: socket.socket,
        connect: Callable[[ClientEnd, str, int], None],
        take: Callable[[bytes, interception.Route], None],
    ) -> None:
        self._tcp, self.udp, self._connect, self._take = tcp, udp, connect, take
        for listener in (tcp, udp):
            listener.setblocking(False)
        asyncio.get_running_loop().add_reader(tcp, self._accept)
        asyncio.get_running_loop().add_reader(udp, interception.receive, udp, take)

    def _accept(self) -> None:
        with contextlib.suppress(BlockingIOError):
            while True:
                client = self._tcp.accept()[0]
                # A transparent listener's sockets carry the address that the client asked for.
                self._connect(ClientEnd(client), *client.getsockname()[:2])

    def close(self) -> bool:
        """Take what is still waiting, and say whether any datagram was dropped."""
        with self._tcp, self.udp:
            for listener in (self._tcp, self.udp):
                asyncio.get_running_loop().remove_reader(listener)
            self._accept()
            while interception.receive(self.udp, self._take):
                pass
            return interception.has_dropped(self.udp)
