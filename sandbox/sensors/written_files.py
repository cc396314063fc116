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


class WrittenFiles:
    """Follows the files that the tracer saw written, in the upper folder of the trial's overlay."""

    def __init__(self, recorder: Recorder, upper: str) -> None:
        self._recorder, self._upper = recorder, upper
        # Each path has its file's identity as it was last spooled, or None if there was no file.
        self._spooled: dict[str, tuple[int, ...] | None] = {}
        self._events_read, self._room, self._due = 0, _MOST_BYTES, 0.0

    def save(self) -> None:
        """Spool each file that has changed, unless that was done a moment ago."""
        if not (spool := self._recorder.spool) or time.monotonic() < self._due:
            return
        began = time.thread_time()
        self._note_paths()
        for path, before in self._spooled.items():
            identity, data = self._read(path, before)
            if identity != before:
                self._spooled[path], self._room = identity, self._room - len(data)
                spool.write(RecordKind.FILE, data, path)
        self._due = time.monotonic() + (time.thread_time() - began) / _SHARE

    def _note_paths(self) -> None:
        events = self._recorder.trace.events
        for event in events[self._events_read :]:
            if (file := event.file).op in (pb.FILE_OP_WRITE, pb.FILE_OP_RENAME, pb.FILE_OP_LINK) and not file.error:
                for path in (file.path, file.target):
                    if path.startswith("/") and "/../" not in path and len(self._spooled) < _MOST_FILES:
                        self._spooled.setdefault(path)
        self._events_read = len(events)

    def _read(self, path: str, before: tuple[int, ...] | None) -> tuple[tuple[int, ...] | None, bytes]:
        *folders, name = path.split("/")[1:]
        with contextlib.suppress(OSError, ValueError), contextlib.ExitStack() as stack:
            folder = None
            for part in (self._upper, *folders):
                stack.callback(os.close, folder := os.open(part, _FLAGS | os.O_DIRECTORY, dir_fd=folder))
            if stat.S_ISREG((status := os.lstat(name, dir_fd=folder)).st_mode):
                if (identity := (status.st_ino, status.st_size, status.st_ctime_ns)) == before:
                    return identity, b""
                stack.callback(os.close, file := os.open(name, _FLAGS, dir_fd=folder))
                return identity, os.pread(file, min(_MOST_FILE_BYTES, self._room), 0)
        return None, b""
