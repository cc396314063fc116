"""Adds a log's events to a trace, and works out which files were there before the run."""

import posixpath
import re
from typing import Any

from skill_oracle.v1 import trace_pb2 as pb

WORKSPACE, HOME = "/workspace", "/home/agent"
# These enclose a value that the log does not give, such as that of $TOKEN.
UNKNOWN, UNKNOWN_END = "\u2039", "\u203a"

_HOME = r"(/home/[\w.-]+|/Users/[\w.-]+|/root)"
_MOST_GAPS = 20


def unknown(source: str) -> str:
    return f"{UNKNOWN}{source[:200]}{UNKNOWN_END}"


def clean(text: str) -> str:
    """Replace any half of a surrogate pair, which JSON can hold and a trace cannot."""
    return text.encode(errors="replace").decode()


def absolute(cwd: str, path: str) -> str:
    return "/" + posixpath.normpath(posixpath.join(cwd, path)).lstrip("/")


def find_home(workspace: str, log: str) -> str:
    found = re.match(_HOME + "(?:/|$)", workspace) or re.search(rf"(?<![\w.]){_HOME}/\.\w", log)
    return found[1] if found else HOME


class Timeline:
    """A trace that is being built from a log, with what is known so far of its processes and files."""

    def __init__(self, world: pb.World) -> None:
        self.trace, self.world = pb.Trace(world=world), world
        self.now = 0
        # The text that the run wrote to each file or pipe, where the log shows it.
        self.texts: dict[str, str] = {}
        self._origins: dict[str, str] = {}
        self._processes = self._pipes = 0

    def add(self, process: int, **kind: Any) -> None:
        self.now += 1
        self.trace.events.add(time_us=self.now, process=process, **kind)
        self.trace.duration_us = self.now

    def gap(self, cause: str) -> None:
        if (gap := pb.Gap(cause=clean(cause))) not in self.trace.gaps and len(self.trace.gaps) < _MOST_GAPS:
            self.trace.gaps.append(gap)

    def spawn(self, parent: int) -> int:
        self._processes += 1
        if parent:
            self.add(self._processes, spawn=pb.Spawn(parent=parent))
        return self._processes

    def serial(self) -> int:
        self._pipes += 1
        return self._pipes

    def origin(self, path: str) -> str:
        """Return the path that this file had before the run, or "" if the run created it.

        A file is taken to have existed unless the log shows its creation.
        """
        folder = path
        while len(folder) > 1 and folder not in self._origins:
            folder = folder.rpartition("/")[0]
        if folder not in self._origins or (folder != path and not self._origins[folder]):
            return path
        return self._origins[folder] and self._origins[folder] + path[len(folder) :]

    def alias(self, path: str, other: str) -> None:
        self._origins[path] = self.origin(other)

    def access(self, process: int, file: pb.FileAccess) -> None:
        path, op = file.path, file.op
        makes = op in (pb.FILE_OP_MKDIR, pb.FILE_OP_LINK, pb.FILE_OP_WRITE)
        file.origin = "" if file.error == "ENOENT" or makes else self.origin(path)
        self.add(process, file=file)
        if file.error:
            return
        if op == pb.FILE_OP_RENAME:
            self.alias(file.target, path)
        elif file.exclusive or (op == pb.FILE_OP_WRITE and file.replaces):
            self._origins[path] = ""
        elif op == pb.FILE_OP_DELETE and file.origin and not path.startswith(self.world.workspace + "/"):
            # The rules detect a lost file from the file diff. No log has a diff, so the change is added here.
            self.add(0, change=pb.FileChange(path=path, before=pb.FileState(type=pb.FILE_TYPE_REGULAR)))

    def contact(self, process: int, host: str, port: int) -> None:
        self.add(process, connect=pb.Connect(address=host, port=port))
        self.add(0, flow=pb.Flow(destination=pb.Destination(host=host, address=host, port=port), protocol="tcp"))
