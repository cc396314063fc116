"""Fetches what may have changed in a container that has ended. The daemon reads it, so nothing of the trial's runs."""

import posixpath
import stat
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack

import docker

from skill_oracle.sandbox.backends.docker.daemon import Api
from skill_oracle.sandbox.backends.docker.files import FileEntry, Files, entries
from skill_oracle.sandbox.spec import KIT

# Docker makes or mounts these paths, so none of them is part of the container's disk.
_NOT_COMPARED = ("/.dockerenv", "/etc/hosts", "/etc/hostname", "/etc/resolv.conf", "/etc/mtab", "/dev", "/proc", "/sys")
# Up to this size, one request for a whole folder is quicker than one for each file.
_SMALL_BYTES = 8 * 2**20
_DELETED = 2


class TooLarge(Exception):
    """The container's changes are larger than the trial was allowed to write."""


def writable(files: Files, uid: int) -> list[str]:
    """Return every path that this user could change without privileges."""

    def may_write(entry: FileEntry) -> bool:
        shared = entry.mode & 0o002 or (entry.gid == uid and entry.mode & 0o020)
        return not stat.S_ISLNK(entry.mode) and bool(entry.uid == uid or shared)

    return _outermost(path for path, entry in files.walk("/") if may_write(entry) and _is_compared(path, files))


def _outermost(paths: Iterable[str]) -> list[str]:
    kept: list[str] = []
    for path in sorted(set(paths), key=lambda path: path.split("/")):
        if not (kept and path.startswith(kept[-1] + "/")):
            kept.append(path)
    return kept


def _is_compared(path: str, files: Files) -> bool:
    mounted = (entry := files.get(path)) and entry.folder
    return not (mounted or any(f"{path}/".startswith(f"{place}/") for place in (*_NOT_COMPARED, KIT)))


class Snapshot:
    """The possibly changed files of an ended container. They stay readable until `stack` is closed."""

    def __init__(self, api: Api, stack: ExitStack, container: str, before: Files, most_written: int) -> None:
        self._api, self._stack, self._container, self._before = api, stack, container, before
        self._room = most_written + _SMALL_BYTES
        self.roots: list[str] = []
        self._found: dict[str, FileEntry] = {}

    def fetch(self, places: Iterable[str], only_there: bool) -> Files:
        """Return the files at `roots`. Unless it is known that only `places` can have changed, the daemon is asked."""
        places, deleted = list(places), set()
        if not (only_there and all(map(self._is_small, places))):
            changes = self._api.diff(self._container) or ()
            deleted = {change["Path"] for change in changes if change["Kind"] == _DELETED}
            places += (change["Path"] for change in changes)
        # If a large folder is still a folder, its changes are listed as paths inside it.
        parents = {posixpath.dirname(path) for path in places} - deleted
        wanted = (self._root(path, parents) for path in places if _is_compared(path, self._before))
        self.roots = _outermost(path for path in wanted if path and _is_compared(path, self._before))
        for root in self.roots:
            if root not in deleted:
                self._fetch(root)
        return Files(self._found)

    def _is_small(self, path: str) -> bool:
        return path != "/" and not KIT.startswith(path + "/") and self._before.weight(path) <= _SMALL_BYTES

    def _root(self, path: str, parents: set[str]) -> str:
        """Return the outermost small folder above the path, or else the path. A large folder is not fetched whole."""
        above = (path[:at] for at in range(1, len(path)) if path[at] == "/")
        if small := next(filter(self._is_small, above), ""):
            return small
        return "" if path in parents and not self._is_small(path) else path

    def _fetch(self, root: str) -> None:
        try:
            pieces, _ = self._api.get_archive(self._container, root)
        except docker.errors.NotFound:
            return
        archive = self._stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        self._room += self._before.weight(root)
        for piece in pieces:
            self._room -= archive.write(piece)
            if self._room < 0:
                raise TooLarge
        archive.seek(0)
        self._found |= entries(archive, posixpath.dirname(root))

    def paths(self, after: Files) -> Iterator[str]:
        """Yield each path below the roots that may differ, folders first. A deleted folder's contents are left out."""
        todo = self.roots[::-1]
        while todo:
            if not _is_compared(path := todo.pop(), self._before):
                continue
            yield path
            if (entry := after.get(path)) and stat.S_ISDIR(entry.mode):
                names = after.names(path) | self._before.names(path)
                todo += (f"{path}/{name}" for name in sorted(names, reverse=True))
