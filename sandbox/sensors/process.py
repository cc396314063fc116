"""Models as much of each process's state as is needed to interpret its system calls."""

import re
from dataclasses import dataclass, field

from skill_oracle.sandbox.capture.recorder import as_text
from skill_oracle.sandbox.sensors import strace
from skill_oracle.sandbox.sensors.tree import Node, Tree

_PROC_LINK = re.compile(r"/proc/(\d+)(?:/task/\d+)?/(cwd|root|exe|fd/\d+)")


class UnreadableArgument(Exception):
    """The tracer could not read an argument from the process's memory."""


@dataclass
class Process:
    """A traced process. `number` identifies it in the trace, and is not its pid."""

    number: int
    program: str = ""
    env: dict[str, str] = field(default_factory=dict)
    threads: int = 0


@dataclass
class Cwd:
    """A working directory. Threads that were cloned with CLONE_FS share one."""

    path: str


@dataclass
class Thread:
    """A traced thread, with its working directory and the paths of its open descriptors."""

    process: Process
    cwd: Cwd
    # Closing is not traced, so an entry lasts until its number is used again.
    descriptors: dict[str, str]


class Paths:
    """Resolves a call's path arguments from the point of view of the thread that made it."""

    def __init__(self, tree: Tree, threads: dict[int, Thread]) -> None:
        self.tree = tree
        self._threads = threads

    def absolute(self, call: strace.Call, folder: int | None, name: int | None) -> str:
        """Join the arguments at these positions: a folder's descriptor and a path, either optional."""
        thread = self._threads[call.pid]
        base = thread.cwd.path
        if folder is not None and (shown := strace.descriptor_path(call.args[folder])) is not None:
            base = as_text(shown)
            if call.args[folder].startswith("AT_FDCWD"):
                # The path that the kernel reports corrects the model, for example after a parent folder was renamed.
                thread.cwd.path = base
        elif folder is not None and call.args[folder].isdecimal() and not call.error:
            base = thread.descriptors.get(call.args[folder], "")
        if name is None or call.args[name] == "NULL":
            return base
        if not (found := strace.strings(call.args[name])):
            raise UnreadableArgument
        path = as_text(found[0])
        if not (base or path.startswith("/")):
            raise UnreadableArgument
        return path if path.startswith("/") else f"{base}/{path}" if path else base

    def behind(self, path: str) -> str:
        """Return the pipe or socket that a resolved path in /proc stands for. Any other path is returned as it is."""
        if (found := _PROC_LINK.fullmatch(path)) and (thread := self._threads.get(int(found[1]))):
            return thread.descriptors.get(found[2].removeprefix("fd/"), "pipe:[]")
        return path

    def resolve(self, pid: int, path: str, follow: bool) -> tuple[str, Node | None]:
        if not path.startswith("/"):
            return path, None
        return self.tree.resolve(path, follow, lambda link: self._magic(pid, link))

    def _magic(self, pid: int, path: str) -> str | None:
        if path in ("/proc/self", "/proc/thread-self"):
            return f"/proc/{pid}"
        if path == "/dev/fd":
            return f"/proc/{pid}/fd"
        if not ((found := _PROC_LINK.fullmatch(path)) and (thread := self._threads.get(int(found[1])))):
            return None
        links = {"cwd": thread.cwd.path, "root": "/", "exe": thread.process.program}
        target = links.get(found[2]) or thread.descriptors.get(found[2].removeprefix("fd/"), "")
        return target if target.startswith("/") else None
