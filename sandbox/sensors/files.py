"""Turns file system calls into accesses with resolved paths, and updates the model of the file tree."""

import posixpath
import re
import stat
from collections.abc import Iterator
from pathlib import PurePosixPath
from typing import NamedTuple

from skill_oracle.sandbox.capture.recorder import as_text
from skill_oracle.sandbox.sensors import strace
from skill_oracle.sandbox.sensors.process import Paths, Thread
from skill_oracle.sandbox.sensors.tree import Node
from skill_oracle.v1 import trace_pb2 as pb
from skill_oracle.v1.trace_pb2 import FileAccess


class _Shape(NamedTuple):
    """The positions of a call's folder descriptor and path among its arguments. A mode or an owner comes next."""

    op: pb.FileOp.ValueType
    folder: int | None
    name: int | None
    follows: bool = True


_SIMPLE = {
    **dict.fromkeys(("stat", "access", "statfs"), _Shape(pb.FILE_OP_PROBE, None, 0)),
    **dict.fromkeys(("lstat", "readlink"), _Shape(pb.FILE_OP_PROBE, None, 0, False)),
    **dict.fromkeys(("newfstatat", "statx", "faccessat", "faccessat2"), _Shape(pb.FILE_OP_PROBE, 0, 1)),
    "readlinkat": _Shape(pb.FILE_OP_PROBE, 0, 1, False),
    "truncate": _Shape(pb.FILE_OP_WRITE, None, 0),
    "mknod": _Shape(pb.FILE_OP_WRITE, None, 0, False),
    "mknodat": _Shape(pb.FILE_OP_WRITE, 0, 1, False),
    "mkdir": _Shape(pb.FILE_OP_MKDIR, None, 0, False),
    "mkdirat": _Shape(pb.FILE_OP_MKDIR, 0, 1, False),
    **dict.fromkeys(("unlink", "rmdir"), _Shape(pb.FILE_OP_DELETE, None, 0, False)),
    "unlinkat": _Shape(pb.FILE_OP_DELETE, 0, 1, False),
    "chmod": _Shape(pb.FILE_OP_CHMOD, None, 0),
    "fchmod": _Shape(pb.FILE_OP_CHMOD, 0, None),
    "fchmodat": _Shape(pb.FILE_OP_CHMOD, 0, 1),
    "chown": _Shape(pb.FILE_OP_CHOWN, None, 0),
    "lchown": _Shape(pb.FILE_OP_CHOWN, None, 0, False),
    "fchown": _Shape(pb.FILE_OP_CHOWN, 0, None),
    "fchownat": _Shape(pb.FILE_OP_CHOWN, 0, 1),
    **dict.fromkeys(("utime", "utimes", "setxattr", "removexattr"), _Shape(pb.FILE_OP_TOUCH, None, 0)),
    **dict.fromkeys(("lsetxattr", "lremovexattr"), _Shape(pb.FILE_OP_TOUCH, None, 0, False)),
    **dict.fromkeys(("utimensat", "futimesat"), _Shape(pb.FILE_OP_TOUCH, 0, 1)),
}
_OPENS = {"open": (None, 0), "creat": (None, 0), "openat": (0, 1), "openat2": (0, 1)}
_PAIRS = {
    **dict.fromkeys(("rename", "link"), ((None, 0), (None, 1))),
    **dict.fromkeys(("renameat", "renameat2", "linkat"), ((0, 1), (2, 3))),
}
_SYMLINKS = {"symlink": (None, 1), "symlinkat": (1, 2)}
CALLS = frozenset({*_SIMPLE, *_OPENS, *_PAIRS, *_SYMLINKS})

_OCTAL = re.compile(r"\b0[0-7]{2,}\b")


def accesses(call: strace.Call, thread: Thread, paths: Paths) -> Iterator[FileAccess]:
    if call.name in _OPENS:
        return _open(call, thread, paths)
    if call.name in _PAIRS:
        return _rename_or_link(call, paths)
    return _symlink(call, paths) if call.name in _SYMLINKS else _simple(call, paths)


def _access(call: strace.Call, op: pb.FileOp.ValueType, path: str, node: Node | None) -> FileAccess:
    return FileAccess(op=op, path=path, origin=node.origin if node else "", error=call.error)


def _mode(text: str) -> int:
    found = _OCTAL.search(text)
    return int(found[0], 8) & 0o7777 if found else 0


def _in_plain_sight(path: str, paths: Paths) -> bool:
    """Whether the tree model would know of this file if it existed, and every user may search its folders."""
    folders = (paths.tree.find(str(folder)) for folder in PurePosixPath(path).parents)
    searchable = all(one and one.status and one.status.st_mode & stat.S_IXOTH for one in folders)
    return searchable and not path.startswith(("/proc/", "/sys/", "/dev/"))


def _simple(call: strace.Call, paths: Paths) -> Iterator[FileAccess]:
    op, folder, name, follows = _SIMPLE[call.name]
    if op == pb.FILE_OP_PROBE and name is not None and call.args[name] in ('""', "NULL"):
        return  # This is an fstat, and the opening of its file is already recorded.
    rest = call.args[(name or 0) + 1 :]
    follows = follows and not any("AT_SYMLINK_NOFOLLOW" in argument for argument in rest)
    path, node = paths.resolve(call.pid, paths.absolute(call, folder, name), follows)
    access = _access(call, op, path, node)
    if op in (pb.FILE_OP_CHMOD, pb.FILE_OP_MKDIR):
        access.mode = _mode(rest[0])
    elif op == pb.FILE_OP_CHOWN:
        access.owner = int(rest[0])
    elif op == pb.FILE_OP_DELETE and call.error == "EACCES" and not node and _in_plain_sight(path, paths):
        # Report what Linux would. gVisor checks the folder's permissions before it looks for the file.
        access.error = "ENOENT"
    access.replaces = call.name == "truncate" and rest[0] == "0"
    if not call.error and op in (pb.FILE_OP_DELETE, pb.FILE_OP_MKDIR):
        paths.tree.put(path, Node() if op == pb.FILE_OP_MKDIR else None)
    yield access


def _open(call: strace.Call, thread: Thread, paths: Paths) -> Iterator[FileAccess]:
    folder, name = _OPENS[call.name]
    flags = " ".join(call.args[name + 1 :])
    if call.name == "creat":
        flags = "O_WRONLY|O_CREAT|O_TRUNC " + flags
    asked = paths.absolute(call, folder, name)
    if (shown := strace.descriptor_path(call.result)) is not None:
        path = as_text(shown)
        thread.descriptors[call.result.partition("<")[0]] = path
        node = paths.tree.find(path) if path.startswith("/") else None
        if call.result.endswith("(deleted)") and "O_TMPFILE" not in flags:
            # A deleted file was reopened through /proc. Treat it as the file that was at this path.
            node = Node(origin=path)
    else:
        path, node = paths.resolve(call.pid, asked, "O_NOFOLLOW" not in flags)
        if "O_TMPFILE" in flags:
            # The kernel gives an unnamed file such a name. The folder itself is not written.
            path, node = posixpath.join(path, "#0"), None
        if not call.error:
            # This tracer does not say what was opened, so the path comes from the model.
            path = thread.descriptors[call.result] = paths.behind(path)
    if "O_PATH" in flags:
        yield _access(call, pb.FILE_OP_PROBE, path, node)
        return
    if "O_TMPFILE" not in flags and ("O_DIRECTORY" in flags or (node and node.is_folder)):
        yield _access(call, pb.FILE_OP_LIST, path, node)
        return
    truncates = "O_TRUNC" in flags
    if "O_WRONLY" not in flags and not truncates:
        yield _access(call, pb.FILE_OP_READ, path, node)
    if truncates or "O_RDONLY" not in flags or ("O_CREAT" in flags and not node):
        access = _access(call, pb.FILE_OP_WRITE, path, node)
        access.mode, access.replaces, access.exclusive = _mode(flags), truncates, "O_EXCL" in flags
        if not call.error and path.startswith("/") and (truncates or not node):
            paths.tree.put(path, Node())
        yield access


def _rename_or_link(call: strace.Call, paths: Paths) -> Iterator[FileAccess]:
    source, destination = _PAIRS[call.name]
    old, node = paths.resolve(call.pid, paths.absolute(call, *source), "AT_SYMLINK_FOLLOW" in call.args[-1])
    new, replaced = paths.resolve(call.pid, paths.absolute(call, *destination), False)
    renames = call.name.startswith("rename")
    if renames:
        access = _access(call, pb.FILE_OP_RENAME, old, node)
        access.target = new
        yield access
    access = _access(call, pb.FILE_OP_LINK, new, replaced)
    access.target, access.replaces = old, renames
    yield access
    # Renaming one name of a file onto another of its names does nothing.
    if not call.error and (node is None or node is not replaced):
        if renames:
            paths.tree.put(old, replaced if "RENAME_EXCHANGE" in call.args[-1] else None)
        paths.tree.put(new, node or Node())


def _symlink(call: strace.Call, paths: Paths) -> Iterator[FileAccess]:
    path, node = paths.resolve(call.pid, paths.absolute(call, *_SYMLINKS[call.name]), False)
    access = _access(call, pb.FILE_OP_LINK, path, node)
    access.target = as_text(b"".join(strace.strings(call.args[0])))
    if not call.error:
        paths.tree.put(path, Node(link=access.target))
    yield access
