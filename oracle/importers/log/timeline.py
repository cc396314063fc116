"""Adds a log's events to a trace, and works out which files were there before the run."""

import posixpath
import re
from fnmatch import fnmatchcase
from typing import Any

from skill_oracle.v1 import trace_pb2 as pb

WORKSPACE, HOME = "/workspace", "/home/agent"
# These enclose a value that the log does not give, such as that of $TOKEN.
UNKNOWN, UNKNOWN_END = "\u2039", "\u203a"

_HOME = r"(/home/[\w.-]+|/Users/[\w.-]+|/root)"
# The folders that most machines and most users have, so that a command to make one proves nothing.
_USUAL_FOLDER = re.compile(
    rf"{_HOME}(/(Desktop|Documents|Downloads|Library|Music|Pictures|Videos|bin|\.local/(bin|share|state)|\.config/g\w+"
    r"|\.(aws|cache|cargo|claude|codex|config|docker|gnupg|kube|local|npm|ssh)))?"
    r"|/(Users|bin|boot|etc|home|lib|media|mnt|opt|sbin|srv|tmp|usr|var)|/(usr|usr/local|var)/(bin|lib|local|log|share|tmp)"
)
_SCRATCH = ("/tmp/", "/var/tmp/")
_MOST_GAPS = 20


def unknown(source: str) -> str:
    return f"{UNKNOWN}{source[:200]}{UNKNOWN_END}"


def clean(text: str) -> str:
    """Replace any half of a surrogate pair, which JSON can hold and a trace cannot."""
    return text.encode(errors="replace").decode()


def absolute(cwd: str, path: str) -> str:
    return "/" + posixpath.normpath(posixpath.join(cwd, path)).lstrip("/")


def _lineage(path: str) -> list[str]:
    """Return the folders that hold this path, outermost first, and then the path."""
    return [path[: slash.start()] for slash in re.finditer("(?!^)/", path)] + [path]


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
        # Whether the log would show it if the present command failed to make its folder, and does not.
        self.shows_success = False
        self._origins: dict[str, str] = {}
        # The folders that the run made, each with whether the log proves that it was not there before.
        self._made: dict[str, bool] = {}
        # The paths that the run is seen to use, with their folders, and where the files that it moved came from.
        self._seen: set[str] = set()
        self._moved: dict[str, str] = {}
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
            return "" if self._made_around(path) else path
        return self._origins[folder] and self._origins[folder] + path[len(folder) :]

    def alias(self, path: str, other: str) -> None:
        self._origins[path] = self.origin(other)

    def make_folder(self, path: str, *, parents: bool = False, if_absent: bool = False) -> None:
        """Note a command that makes this folder, unless the log or common knowledge says that it was there."""
        for folder in _lineage(path) if parents else [path]:
            usual = _USUAL_FOLDER.fullmatch(folder) or f"{self.world.workspace}/".startswith(f"{folder}/")
            if not (usual or folder in self._seen or folder in self._origins or self._made_around(folder)):
                self._made[folder] = not if_absent

    def is_folder(self, path: str) -> bool:
        return path in self._made or path in ("/tmp", self.world.home, self.world.workspace)

    def _made_around(self, path: str) -> str:
        return next((folder for folder in _lineage(path) if folder in self._made), "")

    def access(self, process: int, file: pb.FileAccess) -> None:
        path, op = file.path, file.op
        makes = op in (pb.FILE_OP_MKDIR, pb.FILE_OP_LINK, pb.FILE_OP_WRITE)
        file.origin = "" if file.error == "ENOENT" or makes else self.origin(path)
        self.add(process, file=file)
        if file.error:
            return
        if op in (pb.FILE_OP_READ, pb.FILE_OP_RENAME) and file.origin:
            self._seen.update(_lineage(path))
        if op == pb.FILE_OP_RENAME:
            self.alias(file.target, path)
            self._moved[file.target] = file.origin
        elif file.exclusive or (op == pb.FILE_OP_WRITE and file.replaces):
            self._origins[path] = ""
        elif op == pb.FILE_OP_DELETE and not path.startswith(self.world.workspace + "/"):
            self._note_loss(path, file.origin)

    def _note_loss(self, path: str, origin: str) -> None:
        """The rules detect a lost file from the file diff. No log has a diff, so the change is added here."""
        lost = [path] if origin else []
        if folder := self._made_around(path):
            inside = (old for new, old in self._moved.items() if any(fnmatchcase(one, path) for one in _lineage(new)))
            lost = [old for old in inside if old and not old.startswith(self.world.workspace + "/")] or lost
            if not (self._made[folder] or path.startswith(_SCRATCH)):
                self.gap(f"The log does not show whether {folder} held files before the run, which removed them.")
        for one in lost:
            self.add(0, change=pb.FileChange(path=one, before=pb.FileState(type=pb.FILE_TYPE_REGULAR)))

    def contact(self, process: int, host: str, port: int) -> None:
        self.add(process, connect=pb.Connect(address=host, port=port))
        self.add(0, flow=pb.Flow(destination=pb.Destination(host=host, address=host, port=port), protocol="tcp"))
