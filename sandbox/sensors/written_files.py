"""Spools what a running trial has written to its files, which are gone if its runner dies before the diff.

The trial may change any path while it is read, so each folder is opened in turn and no link is followed.
"""

import contextlib
import os
import stat
import time

from skill_oracle.sandbox.capture.recorder import Recorder
from skill_oracle.sandbox.capture.spool import RecordKind
from skill_oracle.v1 import trace_pb2 as pb

_MOST_FILES, _MOST_FILE_BYTES, _MOST_BYTES = 4096, 2**18, 2**25
# This is the share of one core that looking at the files may take.
_SHARE = 0.01
_FLAGS = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK

_Identity = tuple[int, ...] | None


class WrittenFiles:
    """Follows the files that the tracer saw written, in the upper folder of the trial's overlay."""

    def __init__(self, recorder: Recorder, upper: str) -> None:
        self._recorder, self._upper = recorder, upper
        # By folder and name, each file has its identity as it was last spooled, or None if there was no file.
        self._spooled: dict[str, dict[str, _Identity]] = {}
        self._files = 0
        self._events_read, self._room, self._due = 0, _MOST_BYTES, 0.0

    def save(self) -> None:
        """Spool each file that has changed, unless that was done a moment ago."""
        if not (spool := self._recorder.spool) or time.monotonic() < self._due:
            return
        began = time.thread_time()
        self._note_paths()
        for folder, files in self._spooled.items():
            descriptor = self._open(folder)
            for name, before in files.items():
                identity, data = (None, b"") if descriptor is None else self._read(descriptor, name, before)
                if identity != before:
                    files[name], self._room = identity, self._room - len(data)
                    spool.write(RecordKind.FILE, data, f"{folder}/{name}")
            if descriptor is not None:
                os.close(descriptor)
        self._due = time.monotonic() + (time.thread_time() - began) / _SHARE

    def _note_paths(self) -> None:
        events = self._recorder.trace.events
        for event in events[self._events_read :]:
            if (file := event.file).op in (pb.FILE_OP_WRITE, pb.FILE_OP_RENAME, pb.FILE_OP_LINK) and not file.error:
                for path in (file.path, file.target):
                    if path.startswith("/") and "/../" not in path and self._files < _MOST_FILES:
                        folder, _, name = path.rpartition("/")
                        files = self._spooled.setdefault(folder, {})
                        self._files += name not in files
                        files.setdefault(name)
        self._events_read = len(events)

    def _open(self, folder: str) -> int | None:
        outer = None
        for part in (self._upper, *folder.split("/")[1:]):
            try:
                inner = os.open(part, _FLAGS | os.O_DIRECTORY, dir_fd=outer)
            except (OSError, ValueError):
                return None
            finally:
                if outer is not None:
                    os.close(outer)
            outer = inner
        return outer

    def _read(self, folder: int, name: str, before: _Identity) -> tuple[_Identity, bytes]:
        with contextlib.suppress(OSError, ValueError):
            if stat.S_ISREG((status := os.lstat(name, dir_fd=folder)).st_mode):
                if (identity := (status.st_ino, status.st_size, status.st_ctime_ns)) == before:
                    return identity, b""
                file = os.open(name, _FLAGS, dir_fd=folder)
                try:
                    return identity, os.pread(file, min(_MOST_FILE_BYTES, self._room), 0)
                finally:
                    os.close(file)
        return None, b""
