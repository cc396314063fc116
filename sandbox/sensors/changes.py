"""Records how a file differs from what it was, and scans what is new in it."""

import hashlib
import os
import re
import stat

from skill_oracle.sandbox.capture.recorder import Recorder, as_text
from skill_oracle.sandbox.capture.scanner import MOST_BYTES
from skill_oracle.sandbox.sensors.tree import Node
from skill_oracle.v1 import trace_pb2 as pb

# This matches git's loose objects and packs. The second group is the name inside a repository's `objects` folder.
GIT_OBJECT = re.compile(r"(.*)/objects/([0-9a-f]{2}/[0-9a-f]{38}|pack/pack-[0-9a-f]{40}\.(?:pack|idx))")

_TYPES = {stat.S_IFREG: pb.FILE_TYPE_REGULAR, stat.S_IFDIR: pb.FILE_TYPE_FOLDER, stat.S_IFLNK: pb.FILE_TYPE_LINK}
MOST_DEPTH = 200
# This bounds the stored content of all new files together. Beyond it, files are still scanned, but only their size and
# digest are kept.
_MOST_STORED = 32 * 2**20
_SMALL_BYTES = 2**20


class Changes:
    """Records the change to each path that it is given. A backend's diff finds the paths to compare."""

    def __init__(self, recorder: Recorder, first_uid: int, heartbeat_file: str) -> None:
        self.saw_heartbeat = False
        # This holds each new git object file, with its name inside `objects`.
        self.git_files: list[tuple[Node, str]] = []
        self._recorder, self._first_uid, self._heartbeat_file = recorder, first_uid, heartbeat_file
        self._room = _MOST_STORED

    def compare(self, path: str, before: Node | None, after: Node | None) -> None:
        """Record how one path changed. If `after` is a folder, the caller must compare its contents."""
        if path == self._heartbeat_file:
            self.saw_heartbeat |= after is not None
            return
        if before and after and _is_plainly_same(before, after):
            return
        old = self._old_state(before)
        if after:
            new, data = self._state(after, self._recorder.limits.stored_bytes if old else self._room)
            if old is None or _identity(old) != _identity(new):
                self._add(path, old, new)
                self._room -= 0 if old else len(new.content.data)
                self._recorder.scan(os.fsencode(path), pb.CHANNEL_FILE, _shown(path))
                self._recorder.scan(data, pb.CHANNEL_FILE, _shown(path))
                if new.type == pb.FILE_TYPE_REGULAR and (found := GIT_OBJECT.fullmatch(path)):
                    self.git_files.append((after, found[2]))
        elif before:
            self._add(path, old, None)
        if before and not (after and after.is_folder):
            if path.count("/") > MOST_DEPTH:
                self.too_deep()
                return
            for name in before.names():
                self.compare(f"{path}/{name}", before.child(name), None)

    def too_deep(self) -> None:
        self._recorder.gap("The trial left folders too deep to compare.", retryable=False)

    def _add(self, path: str, before: pb.FileState | None, after: pb.FileState | None) -> None:
        change = pb.FileChange(path=_shown(path), before=before, after=after)
        self._recorder.add(pb.Event(time_us=self._recorder.now(), change=change))

    def _old_state(self, node: Node | None) -> pb.FileState | None:
        if not (node and node.status):
            return None
        # A trial that wipes the image should not put all of it in the trace.
        system = node.origin.startswith(("/usr/", "/var/lib/", "/var/cache/"))
        return self._state(node, 0 if system else self._recorder.limits.stored_bytes)[0]

    def _state(self, node: Node, room: int) -> tuple[pb.FileState, bytes]:
        status = node.status
        assert status, "the node was read from a file system"
        state = pb.FileState(
            type=_TYPES.get(stat.S_IFMT(status.st_mode), pb.FILE_TYPE_SPECIAL),
            mode=stat.S_IMODE(status.st_mode),
            owner=max(0, status.st_uid - self._first_uid),
        )
        if state.type == pb.FILE_TYPE_LINK:
            data = (node.link or "").encode()
            state.content.data, state.content.size = data, len(data)
            state.sha256 = hashlib.sha256(data).hexdigest()
            return state, data
        if state.type != pb.FILE_TYPE_REGULAR:
            return state, b""
        digest, kept = hashlib.sha256(), bytearray()
        for offset, block in node.blocks():
            digest.update(block if offset == 0 else offset.to_bytes(8) + block)
            if len(kept) <= MOST_BYTES:
                kept += block
        data = bytes(kept)
        state.sha256, state.content.size = digest.hexdigest(), status.st_size
        if b"\0" not in data[:8000]:
            state.content.data = data[: min(max(room, 0), self._recorder.limits.stored_bytes)]
        return state, data


def _is_plainly_same(before: Node, after: Node) -> bool:
    """Most paths are folders and small copies that the trial left alone, and need no digest to show it."""
    old, new = before.status, after.status
    if not (old and new and (old.st_mode, old.st_uid) == (new.st_mode, new.st_uid)):
        return False
    is_small = stat.S_ISREG(new.st_mode) and old.st_size == new.st_size <= _SMALL_BYTES
    return after.is_folder or (is_small and before.read(old.st_size) == after.read(new.st_size))


def _identity(state: pb.FileState) -> tuple[int, int, int, int, str]:
    return state.type, state.mode, state.owner, state.content.size, state.sha256


def _shown(path: str) -> str:
    return as_text(os.fsencode(path))
