"""A model of the trial's files, for resolving the paths that the tracer reports unresolved.

It starts as the image's layers, read on demand, and follows the trial's links, renames and deletions.
It never reads what the trial wrote, which may be anything and may have changed since.
"""

import errno
import itertools
import os
import stat
from collections.abc import Callable, Iterator, Sequence

from skill_oracle.sandbox.capture.recorder import as_text

_MOST_LINKS = 40


def block_size(length: int) -> int:
    """A long file is read by the page, so that the holes between scattered writes are neither hashed nor scanned."""
    return 4096 if length > 8 * 2**20 else 2**20


class Node:
    """A file or folder. `origin` is its path at the start, and `sources` are its places in the layers."""

    __slots__ = ("children", "link", "origin", "sources", "status")

    def __init__(
        self,
        origin: str = "",
        sources: Sequence[str] = (),
        status: os.stat_result | None = None,
        link: str | None = None,
    ) -> None:
        self.origin, self.sources, self.status, self.link = origin, sources, status, link
        self.children: dict[str, Node | None] = {}

    @property
    def is_folder(self) -> bool:
        return self.status is not None and stat.S_ISDIR(self.status.st_mode)

    def names(self) -> list[str]:
        """Return the names that this folder held when the trial started."""
        names = {name for source in self.sources for name in os.listdir(source)} if self.is_folder else ()
        return sorted(name for name in names if self.child(name))

    def child(self, name: str) -> "Node | None":
        if name not in self.children:
            self.children[name] = self._load(name) if self.is_folder else None
        return self.children[name]

    def read(self, most: int) -> bytes:
        with open(self.sources[0], "rb") as file:
            return file.read(most)

    def blocks(self) -> Iterator[tuple[int, bytes]]:
        """Yield the blocks that hold more than zeros, so that a sparse file costs only what it holds."""
        descriptor = os.open(self.sources[0], os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
        try:
            offset, size = 0, block_size(os.fstat(descriptor).st_size)
            while True:
                offset = os.lseek(descriptor, offset, os.SEEK_DATA) // size * size
                block = os.pread(descriptor, size, offset)
                if block.count(0) < len(block):
                    yield offset, block
                offset += size
        except OSError as error:
            if error.errno != errno.ENXIO:
                raise
        finally:
            os.close(descriptor)

    def _load(self, name: str) -> "Node | None":
        found = []
        for source in self.sources:
            try:
                found.append((f"{source}/{name}", os.lstat(f"{source}/{name}")))
            except (OSError, ValueError):
                continue
        # An overlay marks a deleted file with a character device.
        if not found or stat.S_ISCHR(found[0][1].st_mode):
            return None
        (top, status), origin = found[0], f"{self.origin.rstrip('/')}/{name}"
        if stat.S_ISDIR(status.st_mode):
            folders = [path for path, _ in itertools.takewhile(lambda one: stat.S_ISDIR(one[1].st_mode), found)]
            last = next((at for at, folder in enumerate(folders[:-1]) if is_opaque(folder)), len(folders))
            return Node(origin, folders[: last + 1], status)
        link = as_text(os.fsencode(os.readlink(top))) if stat.S_ISLNK(status.st_mode) else None
        return Node(origin, [top], status, link)


class Tree:
    """The trial's file tree, as far as the image and the traced calls reveal it."""

    def __init__(self, layers: Sequence[str] | Node) -> None:
        """`layers` are folders of the host, the topmost first, or else the root itself."""
        self.root = layers if isinstance(layers, Node) else Node("/", layers, os.stat(layers[-1]))

    def resolve(
        self, path: str, follow: bool = True, magic: Callable[[str], str | None] = lambda _: None
    ) -> tuple[str, Node | None]:
        """Resolve an absolute path as the kernel would. `magic` reads the links in /proc and /dev."""
        todo = path.split("/")[::-1]
        names: list[str] = []
        nodes: list[Node | None] = [self.root]
        links = 0
        while todo:
            name = todo.pop()
            if name == "..":
                del names[-1:], nodes[max(1, len(nodes) - 1) :]
            elif name not in ("", "."):
                node = nodes[-1] and nodes[-1].child(name)
                link = node.link if node else None
                if names and names[0] in ("proc", "dev"):
                    link = magic("/" + "/".join([*names, name])) or link
                if link is None or links >= _MOST_LINKS or not (todo or follow):
                    names.append(name)
                    nodes.append(node)
                    continue
                links += 1
                todo.extend(link.split("/")[::-1])
                if link.startswith("/"):
                    names, nodes = [], [self.root]
        return "/" + "/".join(names), nodes[-1]

    def find(self, path: str) -> Node | None:
        """Look up a path that is resolved already."""
        node: Node | None = self.root
        for name in path.split("/"):
            if name and node:
                node = node.child(name)
        return node

    def put(self, path: str, node: Node | None) -> None:
        """Set or remove what is at a resolved path."""
        *folders, last = path.split("/")[1:]
        parent = self.root
        for name in folders:
            child = parent.child(name) or Node()
            parent.children[name] = child
            parent = child
        parent.children[last] = node

    def read(self, path: str, most: int = -1) -> bytes | None:
        return read_node(self.resolve(path)[1], most)


def is_opaque(folder: str) -> bool:
    """Whether this folder of an overlay hides those of its name in the layers below."""
    try:
        return os.getxattr(folder, "user.overlay.opaque", follow_symlinks=False) == b"y"
    except OSError:
        return False


def read_node(node: Node | None, most: int = -1) -> bytes | None:
    """Return what a regular file held when the trial started, or None for any other node."""
    if not (node and node.status and stat.S_ISREG(node.status.st_mode)):
        return None
    return node.read(most)
