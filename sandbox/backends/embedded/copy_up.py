"""Copies files to an overlay's upper folder before it is mounted, so that hard links to them work.

An overlay in a user namespace gives a new link to a lower file another inode number than the file has. Programs that
check, as a local `git clone` does, then fail.
"""

import os
import shutil
import stat
from collections.abc import Iterator, Sequence
from pathlib import Path

from skill_oracle.proto.files import walk
from skill_oracle.sandbox.sensors.tree import Node, Tree

# Each copy is made and compared in every trial. Git's objects get more room, since git is known to need them.
_MOST_WORKSPACE_BYTES = 4 * 2**20
_MOST_GIT_BYTES = 256 * 2**20
_PAGE = os.sysconf("SC_PAGE_SIZE")


def choose(tree: Tree, workspace: str, task_layers: Sequence[str]) -> list[Node]:
    """Return the git objects in the workspace and in `task_layers`, and all of a small workspace."""
    own = list(_files(tree.find(workspace)))
    elsewhere = (
        tree.find(folder.removeprefix(layer))
        for layer in task_layers
        for folder, _, _ in walk(layer)
        if folder.endswith("/objects")
    )
    objects = [file for file in own if "/objects/" in file.origin] + [f for node in elsewhere for f in _files(node)]
    chosen = own if room_for(own) <= _MOST_WORKSPACE_BYTES else []
    return list(dict.fromkeys(chosen + (objects if room_for(objects) <= _MOST_GIT_BYTES else [])))


def room_for(files: Sequence[Node]) -> int:
    """Return the bytes that the files take on a tmpfs, counting one page for an empty file."""
    return sum(-(-(file.status.st_size or 1) // _PAGE) * _PAGE for file in set(files) if file.status)


def copy(files: Sequence[Node], tree: Tree, upper: Path) -> None:
    folders: dict[str, Node | None] = {}
    for file in files:
        for path in (file.origin[:at] for at in range(1, len(file.origin)) if file.origin[at] == "/"):
            if path not in folders:
                os.mkdir(f"{upper}{path}")
                folders[path] = tree.find(path)
        shutil.copyfile(file.sources[0], f"{upper}{file.origin}")
    for node in (*files, *folders.values()):
        if node and (status := node.status):
            os.chown(place := f"{upper}{node.origin}", status.st_uid, status.st_gid)
            os.chmod(place, stat.S_IMODE(status.st_mode))
            os.utime(place, ns=(status.st_atime_ns, status.st_mtime_ns))


def _files(node: Node | None) -> Iterator[Node]:
    pending = [node]
    while pending:
        if (node := pending.pop()) and node.is_folder:
            pending += map(node.child, reversed(node.names()))
        elif node and node.status and stat.S_ISREG(node.status.st_mode):
            yield node
