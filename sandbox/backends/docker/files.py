"""A container's files, read from archives. These are never unpacked, since a trial may have made their content."""

import contextlib
import io
import json
import os
import posixpath
import stat
import tarfile
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import IO, NamedTuple

from skill_oracle.sandbox.capture.recorder import as_text
from skill_oracle.sandbox.sensors.tree import Node, Tree, block_size
from skill_oracle.sandbox.spec import SeedFile

_KINDS = {tarfile.DIRTYPE: stat.S_IFDIR, tarfile.SYMTYPE: stat.S_IFLNK}


class FileEntry(NamedTuple):
    """The metadata of one file, folder or link, and where its content is."""

    mode: int
    uid: int = 0
    gid: int = 0
    size: int = 0
    modified: float = 0
    link: str = ""
    # The file's bytes, or the archive that has them at `offset`.
    content: bytes | IO[bytes] = b""
    offset: int = 0
    # The folder of this machine that is mounted at this path, if any.
    folder: str = ""

    def read(self, start: int, most: int) -> bytes:
        count = max(0, self.size - start if most < 0 else min(most, self.size - start))
        if isinstance(self.content, bytes):
            return self.content[start : start + count]
        return os.pread(self.content.fileno(), count, self.offset + start)


def folder(mode: int = 0o755, owner: int = 0) -> FileEntry:
    return FileEntry(stat.S_IFDIR | mode, owner, owner)


def entries(archive: IO[bytes], parent: str = "/") -> dict[str, FileEntry]:
    """Return the archive's entries by path. The archive must stay open for as long as they are read."""
    found: dict[str, FileEntry] = {}
    with tarfile.open(fileobj=archive, mode="r:") as tar:
        for member in tar:
            path = posixpath.normpath(posixpath.join(parent, member.name))
            if member.islnk():
                found[path] = found[posixpath.normpath(posixpath.join(parent, member.linkname))]
                continue
            kind = stat.S_IFREG if member.isreg() else _KINDS.get(member.type, stat.S_IFIFO)
            identity = kind | stat.S_IMODE(member.mode), member.uid, member.gid, member.size, member.mtime
            found[path] = FileEntry(*identity, member.linkname, archive, member.offset_data)
    return found


def indexed_entries(archive: Path) -> dict[str, FileEntry]:
    """Return `entries` of an archive that is kept. Its headers take a second to read, so an index is kept beside it.

    The caller must hold the archive's lock.
    """
    content = open(archive, "rb")  # noqa: SIM115, the entries read from it later
    # An archive that is made again may have its files at other offsets.
    index = archive.with_suffix(f".{os.fstat(content.fileno()).st_mtime_ns}.json")
    with contextlib.suppress(FileNotFoundError, ValueError):
        rows = json.loads(index.read_bytes()).items()
        return {path: FileEntry._make((*fields, content, offset, "")) for path, (*fields, offset) in rows}
    found = entries(content)
    index.write_text(json.dumps({path: (*entry[:6], entry.offset) for path, entry in found.items()}))
    return found


def packed(files: Mapping[str, FileEntry | None]) -> bytes:
    data = io.BytesIO()
    with tarfile.open(fileobj=data, mode="w") as tar:
        for path, entry in sorted(files.items()):
            if entry and not entry.folder:
                member = tarfile.TarInfo(path.lstrip("/"))
                types = {stat.S_IFIFO: tarfile.FIFOTYPE, **{kind: name for name, kind in _KINDS.items()}}
                member.type, member.linkname = types.get(stat.S_IFMT(entry.mode), tarfile.REGTYPE), entry.link
                member.mode, member.uid, member.gid = stat.S_IMODE(entry.mode), entry.uid, entry.gid
                member.size, member.mtime = entry.size, entry.modified
                tar.addfile(member, io.BytesIO(entry.read(0, -1)))
    return data.getvalue()


class Files:
    """An immutable layer of files, on top of other layers. None marks a path that this layer deletes."""

    def __init__(self, own: Mapping[str, FileEntry | None] = {}, below: "Files | None" = None) -> None:
        self._own, self._below = own, below
        self._names: defaultdict[str, set[str]] = defaultdict(set)
        self._sizes: dict[str, int] = {}
        for path in own.keys() - {"/"}:
            parent, name = posixpath.split(path)
            self._names[parent].add(name)

    def get(self, path: str) -> FileEntry | None:
        return self._own[path] if path in self._own else self._below.get(path) if self._below else None

    def names(self, path: str) -> set[str]:
        names = self._names.get(path, set()) | (self._below.names(path) if self._below else set())
        return {name for name in names if self.get(posixpath.join(path, name))}

    def walk(self, path: str) -> Iterator[tuple[str, FileEntry]]:
        todo = [path]
        while todo:
            if entry := self.get(path := todo.pop()):
                yield path, entry
            if path == "/" or (entry and stat.S_ISDIR(entry.mode)):
                todo += (posixpath.join(path, name) for name in self.names(path))

    def weight(self, path: str) -> int:
        """Estimate the size of this path's archive, erring on the high side."""
        if path not in self._sizes:
            own = (entry for name, entry in self._own.items() if f"{name}/".startswith(f"{path}/") and entry)
            self._sizes[path] = sum(2**40 if entry.folder else entry.size + 4096 for entry in own)
        return self._sizes[path] + (self._below.weight(path) if self._below else 0)

    def top(self) -> Mapping[str, FileEntry | None]:
        return self._own

    def with_layer_under_top(self, layer: Mapping[str, FileEntry]) -> "Files":
        return Files(self._own, Files(layer, self._below))

    def node(self, path: str) -> Node | None:
        entry = self.get(path)
        return _Node(self, path, entry) if entry else None

    def tree(self) -> Tree:
        return Tree(_Node(self, "/", folder()))

    def with_seeds(self, seeds: Iterable[SeedFile], modified: float = 0) -> "Files":
        """Return a new top layer with these files, and the folders that they need."""
        own: dict[str, FileEntry | None] = {}
        tree = self.tree()
        for seed in seeds:
            path = tree.resolve("/" + seed.path, follow=False)[0]
            parents = [path[:at] for at in range(1, len(path)) if path[at] == "/"]
            there = [own.get(parent) or self.get(parent) for parent in parents]
            blocked = any(entry and not stat.S_ISDIR(entry.mode) for entry in there)
            if not (seed.yields and (blocked or path in own or self.get(path))):
                own |= {new: folder(owner=seed.owner) for new, entry in zip(parents, there, strict=True) if not entry}
                size = len(seed.content)
                own[path] = FileEntry(
                    stat.S_IFREG | seed.mode, seed.owner, seed.owner, size, modified, "", seed.content
                )
        return Files(own, self)


class _Node(Node):
    __slots__ = ("_entry", "_files")

    def __init__(self, files: Files, path: str, entry: FileEntry) -> None:
        status = os.stat_result((entry.mode, 0, 0, 1, entry.uid, entry.gid, entry.size, 0, 0, 0))
        super().__init__(path, (), status, as_text(os.fsencode(entry.link)) if stat.S_ISLNK(entry.mode) else None)
        self._files, self._entry = files, entry

    def names(self) -> list[str]:
        return sorted(filter(self.child, self._files.names(self.origin))) if self.is_folder else []

    def read(self, most: int) -> bytes:
        return self._entry.read(0, most)

    def blocks(self) -> Iterator[tuple[int, bytes]]:
        size = block_size(self._entry.size)
        for offset in range(0, self._entry.size, size):
            if (block := self._entry.read(offset, size)).count(0) < len(block):
                yield offset, block

    def _load(self, name: str) -> Node | None:
        if not (entry := self._files.get(path := posixpath.join(self.origin, name))):
            return None
        return Node(path, [entry.folder], os.stat(entry.folder)) if entry.folder else _Node(self._files, path, entry)
