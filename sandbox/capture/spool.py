"""The file in which an attempt's evidence is kept as it comes, so that no process's death loses it.

The oracle creates the file, and the runner and the proxy both append to it. It starts with a random marker, which
also comes before each record. So a record that was cut short by a kill hides none of those after it.
"""

import contextlib
import ctypes
import errno
import json
import os
import secrets
import stat
import zlib
from collections.abc import Iterator
from enum import StrEnum
from pathlib import Path
from typing import Any, NamedTuple

_MARKER_BYTES = 16
# This much room is kept allocated beyond the file's end, so that a trial can be stopped before anything is lost.
_MARGIN_BYTES = 2**20
_FALLOC_FL_KEEP_SIZE = 1

# Python has only posix_fallocate, which moves the end of the file.
_fallocate = ctypes.CDLL(None, use_errno=True).fallocate
_fallocate.argtypes = ctypes.c_int, ctypes.c_int, ctypes.c_int64, ctypes.c_int64


class RecordKind(StrEnum):
    """What a record of a spool holds."""

    # The id of the boot during which the file was written.
    BOOT = "boot"
    # A part of the trace, from the runner. The first has the canaries and the world.
    PART = "part"
    # An event from the proxy.
    TRAFFIC = "traffic"
    # Bytes that are still to be scanned for canaries. Those of one stream belong together.
    UNSCANNED = "unscanned"
    # More of the trial's stdout or stderr.
    OUTPUT = "output"
    # What a file that the trial wrote holds now.
    FILE = "file"
    # The finished trace.
    WHOLE = "whole"


class SpoolRecord(NamedTuple):
    """One record of a spool. Its kind decides what `about` says of the data."""

    kind: RecordKind
    about: list[Any]
    data: bytes


class Spool:
    """One process's handle on a spool. Writing never raises, since the trace in memory may yet be stored."""

    def __init__(self, descriptor: int) -> None:
        self.descriptor = descriptor
        # The error of a disk that has no more room. The trial must then be stopped.
        self.failure: OSError | None = None
        self._marker, self._allocated = os.pread(descriptor, _MARKER_BYTES, 0), 0
        os.set_inheritable(descriptor, False)

    def begin(self) -> None:
        """Start an empty file. Raises OSError if the disk has no room for a trial."""
        self._marker = secrets.token_bytes(_MARKER_BYTES)
        os.write(self.descriptor, self._marker)
        self.write(RecordKind.BOOT, _boot_id())
        if self.failure:
            raise self.failure

    def write(self, kind: RecordKind, data: bytes, *about: object) -> None:
        head = json.dumps([kind, *about]).encode() + b"\n"
        parts = [self._marker, zlib.crc32(data, zlib.crc32(head)).to_bytes(4), head, data]
        try:
            if os.writev(self.descriptor, parts) < sum(map(len, parts)):
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        except OSError as error:
            self.failure = error
            # A change of mode needs no room, so it is what tells a reader that a record is missing.
            with contextlib.suppress(OSError):
                os.fchmod(self.descriptor, stat.S_IRUSR)
            return
        if (end := os.lseek(self.descriptor, 0, os.SEEK_CUR)) + _MARGIN_BYTES > self._allocated:
            self._allocated = end + 2 * _MARGIN_BYTES
            failed = _fallocate(self.descriptor, _FALLOC_FL_KEEP_SIZE, end, 2 * _MARGIN_BYTES)
            if failed and (number := ctypes.get_errno()) in (errno.ENOSPC, errno.EDQUOT):
                self.failure = OSError(number, os.strerror(number))

    def records(self) -> Iterator[SpoolRecord]:
        """Yield each record that was written whole."""
        with open(self.descriptor, "rb", closefd=False) as file:
            file.seek(0)
            pieces = file.read().split(self._marker) if self._marker else []
        for piece in pieces:
            if piece[4:] and zlib.crc32(memoryview(piece)[4:]).to_bytes(4) == piece[:4]:
                head, _, data = piece[4:].partition(b"\n")
                kind, *about = json.loads(head)
                yield SpoolRecord(RecordKind(kind), about, data)

    def lacks_records(self, boot_id: bytes) -> bool:
        """Whether a write failed, or the machine has since restarted and may not have saved the last writes."""
        return not os.fstat(self.descriptor).st_mode & stat.S_IWUSR or boot_id != _boot_id()

    def close(self) -> None:
        os.close(self.descriptor)


def _boot_id() -> bytes:
    return Path("/proc/sys/kernel/random/boot_id").read_bytes()
