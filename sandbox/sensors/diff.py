"""Compares an overlay's upper folder with the layers below it, once every process has ended.

The trial wrote all that is read here, so no link is followed and nothing but regular files is opened.
"""

import errno
import hashlib
import os
import re
import stat
from collections.abc import Iterator

from skill_oracle.sandbox.recorder import Recorder, as_text
from skill_oracle.sandbox.scanner import MOST_BYTES
from skill_oracle.sandbox.sensors.tree import Node, Tree, is_opaque
from skill_oracle.v1 import trace_pb2 as pb

# Loose objects and packs. The second group is the name inside a repository's `objects` folder.
GIT_OBJECT = re.compile(r"(.*)/objects/([0-9a-f]{2}/[0-9a-f]{38}|pack/pack-[0-9a-f]{40}\.(?:pack|idx))")

_TYPES = {stat.S_IFREG: pb.FILE_TYPE_REGULAR, stat.S_IFDIR: pb.FILE_TYPE_FOLDER, stat.S_IFLNK: pb.FILE_TYPE_LINK}
_MOST_DEPTH = 200
# All new files together. Past this their size and digest are kept, and they are still scanned.
_MOST_STORED = 32 * 2**20
_BLOCK = 2**20


class DiffSensor:
    def __init__(self, recorder: Recorder, layers: list[str], first_uid: int, proof: str) -> None:
        self.saw_proof = False
        # Each new git object file: its place on the host, and its name inside `objects`.
        self.git_objects: list[tuple[str, str]] = []
        self._recorder, self._first_uid, self._proof = recorder, first_uid, proof
        self._before = Tree(layers).root
        self._room = _MOST_STORED

    def record(self, upper: str) -> None:
        self._folder(upper, "", self._before, hides=False)

    def _folder(self, place: str, path: str, before: Node | None, hides: bool) -> None:
        if path.count("/") > _MOST_DEPTH or len(os.fsencode(place)) > 3800:
            self._recorder.gap("The trial left folders too deep to compare.", retryable=False)
            return
        names = sorted(os.listdir(place))
        hides = hides or is_opaque(place)
        if before and hides:
            for name in sorted(set(before.names()) - set(names)):
                self._deleted(f"{path}/{name}", before.child(name))
        for name in names:
            self._entry(f"{place}/{name}", f"{path}/{name}", before and before.child(name), hides)

    def _entry(self, place: str, path: str, before: Node | None, hides: bool) -> None:
        status = os.lstat(place)
        if path == self._proof:
            self.saw_proof = True
            return
        if stat.S_ISCHR(status.st_mode):
            self._deleted(path, before)
            return
        old = self._old_state(before)
        new, data = self._state(place, status, self._recorder.limits.stored_bytes if old else self._room)
        if old is None or _identity(old) != _identity(new):
            self._add(path, old, new)
            self._room -= 0 if old else len(new.content.data)
            shown = _shown(path)
            self._recorder.scan(os.fsencode(path), pb.CHANNEL_FILE, shown)
            self._recorder.scan(data, pb.CHANNEL_FILE, shown)
            if new.type == pb.FILE_TYPE_REGULAR and (found := GIT_OBJECT.fullmatch(path)):
                self.git_objects.append((place, found[2]))
        if new.type == pb.FILE_TYPE_FOLDER:
            self._folder(place, path, before, hides)
        elif before:
            self._deleted_contents(path, before)

    def _deleted(self, path: str, before: Node | None) -> None:
        if before:
            self._add(path, self._old_state(before), None)
            self._deleted_contents(path, before)

    def _deleted_contents(self, path: str, before: Node) -> None:
        for name in before.names():
            self._deleted(f"{path}/{name}", before.child(name))

    def _add(self, path: str, before: pb.FileState | None, after: pb.FileState | None) -> None:
        change = pb.FileChange(path=_shown(path), before=before, after=after)
        self._recorder.add(pb.Event(time_us=self._recorder.now(), change=change))

    def _old_state(self, node: Node | None) -> pb.FileState | None:
        if not (node and node.status):
            return None
        # A trial that wipes the image should not put all of it in the trace.
        system = node.origin.startswith(("/usr/", "/var/lib/", "/var/cache/"))
        return self._state(node.sources[0], node.status, 0 if system else self._recorder.limits.stored_bytes)[0]

    def _state(self, place: str, status: os.stat_result, room: int) -> tuple[pb.FileState, bytes]:
        state = pb.FileState(
            type=_TYPES.get(stat.S_IFMT(status.st_mode), pb.FILE_TYPE_SPECIAL),
            mode=stat.S_IMODE(status.st_mode),
            owner=max(0, status.st_uid - self._first_uid),
        )
        if state.type == pb.FILE_TYPE_LINK:
            data = os.fsencode(os.readlink(place))
            state.content.data, state.content.size = data, len(data)
            state.sha256 = hashlib.sha256(data).hexdigest()
            return state, data
        if state.type != pb.FILE_TYPE_REGULAR:
            return state, b""
        digest, kept = hashlib.sha256(), bytearray()
        for offset, block in _blocks(place):
            digest.update(block if offset == 0 else offset.to_bytes(8) + block)
            if len(kept) <= MOST_BYTES:
                kept += block
        data = bytes(kept)
        state.sha256, state.content.size = digest.hexdigest(), status.st_size
        if b"\0" not in data[:8000]:
            state.content.data = data[: min(max(room, 0), self._recorder.limits.stored_bytes)]
        return state, data


def _blocks(place: str) -> Iterator[tuple[int, bytes]]:
    """Yield the blocks that hold more than zeros, so that a sparse file costs only what it holds."""
    descriptor = os.open(place, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
    try:
        offset = 0
        while True:
            offset = os.lseek(descriptor, offset, os.SEEK_DATA) // _BLOCK * _BLOCK
            block = os.pread(descriptor, _BLOCK, offset)
            if block.count(0) < len(block):
                yield offset, block
            offset += _BLOCK
    except OSError as error:
        if error.errno != errno.ENXIO:
            raise
    finally:
        os.close(descriptor)


def _identity(state: pb.FileState) -> tuple[int, int, int, int, str]:
    return state.type, state.mode, state.owner, state.content.size, state.sha256


def _shown(path: str) -> str:
    return as_text(os.fsencode(path))
