"""A container's standard streams, over any transport that the Docker SDK has."""

import asyncio
import contextlib
import socket
from collections.abc import AsyncIterator
from concurrent.futures import ThreadPoolExecutor

from skill_oracle.sandbox.backends.docker.daemon import Api
from skill_oracle.sandbox.backends.docker.frames import Reader


class Attachment:
    """A connection to some of a container's streams. Make it before the container starts, so that nothing is missed.

    Each is used either to read or to write, because two threads cannot share a TLS socket.
    """

    def __init__(self, api: Api, container: str, *streams: str) -> None:
        self._response = api.attach_socket(container, dict.fromkeys(("stream", *streams), 1))
        self._socket = getattr(self._response, "_sock", self._response)
        self._socket.settimeout(None)
        self._thread = ThreadPoolExecutor(1)

    async def frames(self) -> AsyncIterator[tuple[int, bytes]]:
        """Yield the container's output until it has ended or the daemon is lost."""
        reader, loop = Reader(), asyncio.get_running_loop()
        with contextlib.suppress(OSError):
            while data := await loop.run_in_executor(self._thread, self._socket.recv, 2**18):
                for one in reader.feed(data):
                    yield one

    def send(self, data: bytes) -> None:
        self._thread.submit(self._socket.sendall, data)

    async def drain(self) -> None:
        await asyncio.get_running_loop().run_in_executor(self._thread, bool)

    def close(self) -> None:
        with contextlib.suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)
        self._response.close()
        self._thread.shutdown(wait=False)
