"""The messages between a runner and its sidecar. The sidecar runs this too, so it uses only the standard library."""

import enum
import struct
from collections.abc import Iterator

_HEADER = struct.Struct(">BxxxI")


class Kind(enum.IntEnum):
    """The type of a frame."""

    # Docker's stream of a container's output has the same format, and uses these two numbers.
    STDOUT = 1
    STDERR = 2
    # These hold JSON: a call has a method's name and arguments, and an answer has what the method returned.
    CALL = 3
    ANSWER = 4
    # The rest start with a connection's number, or a datagram's route, and a line break.
    OPEN = 5
    DATA = 6
    END = 7
    RELEASE = 8
    DATAGRAM = 9
    SHM_FULL = 10
    DISK_GREW = 11


def frame(kind: Kind, payload: bytes) -> bytes:
    return _HEADER.pack(kind, len(payload)) + payload


class Reader:
    """Splits a stream of bytes into frames."""

    def __init__(self) -> None:
        self._rest = bytearray()

    def feed(self, data: bytes) -> Iterator[tuple[int, bytes]]:
        self._rest += data
        while len(self._rest) >= _HEADER.size:
            kind, size = _HEADER.unpack_from(self._rest)
            if len(self._rest) < (end := _HEADER.size + size):
                return
            payload = bytes(self._rest[_HEADER.size : end])
            del self._rest[:end]
            yield kind, payload
