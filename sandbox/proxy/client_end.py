"""The proxy's end of a trial's connection.

asyncio's streams throw away what they have not read yet when a write fails or the peer resets.
Here a failed write ends only the writing, and closing only stops our side.
"""

import asyncio
import contextlib
import socket
from typing import Protocol


class End(Protocol):
    """The proxy's end of a connection: the methods of asyncio's streams that mitmproxy calls, and `release`."""

    async def read(self, most: int) -> bytes: ...

    def write(self, data: bytes) -> None: ...

    async def drain(self) -> None: ...

    def close(self) -> None:
        """Stop sending. Reading can go on."""

    def write_eof(self) -> None: ...

    def is_closing(self) -> bool: ...

    def release(self) -> None:
        """Stop reading too, and free the connection."""


class ClientEnd:
    """An `End` that reads and writes a socket in this process."""

    def __init__(self, client: socket.socket) -> None:
        client.setblocking(False)
        with contextlib.suppress(OSError):
            client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._socket = client
        self._unsent = bytearray()
        self._sending: asyncio.Task[None] | None = None
        self._closing = False

    async def read(self, most: int) -> bytes:
        loop, ready = asyncio.get_running_loop(), asyncio.Event()
        await asyncio.sleep(0)
        while True:
            try:
                return self._socket.recv(most)
            except BlockingIOError:
                ready.clear()
            except OSError:
                return b""
            # loop.sock_recv is avoided, because it loses what it has read if it is cancelled at that moment.
            loop.add_reader(self._socket, ready.set)
            try:
                await ready.wait()
            finally:
                loop.remove_reader(self._socket)

    def write(self, data: bytes) -> None:
        self._unsent += data
        if not self._sending or self._sending.done():
            self._sending = asyncio.create_task(self._send())

    async def drain(self) -> None:
        if self._sending and not self._sending.done():
            await asyncio.shield(self._sending)

    def close(self) -> None:
        self._closing = True
        self.write(b"")

    write_eof = close

    def is_closing(self) -> bool:
        return self._closing

    def release(self) -> None:
        self._socket.close()

    async def _send(self) -> None:
        with contextlib.suppress(OSError):
            while self._unsent:
                data, self._unsent = self._unsent, bytearray()
                await asyncio.get_running_loop().sock_sendall(self._socket, data)
            if self._closing:
                self._socket.shutdown(socket.SHUT_WR)
