"""Parses the output of strace, run with FLAGS, into calls and exits.

With -xx every string and path is hex-escaped, so no text of the trial's can look like syntax.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

FLAGS = (
    *("-f", "-q", "-y", "-xx", "-s", "131072", "--absolute-timestamps=unix,us"),
    # No signal handlers, so that as pid 1 the tracer takes no signal from inside.
    "--interruptible=never",
    *("-e", "signal=!CHLD,URG,WINCH,CONT,PROF"),
    *("-e", "abbrev=!execve,execveat"),
    *("-e", "verbose=execve,execveat,connect,bind,openat2"),
)

# 12    1700000000.000001 chdir("\x2f") = 0
_LINE = re.compile(r"(\d+) +(\d+)\.(\d{6}) (.*)")
# openat(AT_FDCWD<\x2f>, "\x61", O_RDONLY) = -1 ENOENT (No such file or directory)
_CALL = re.compile(r"(\w+)\((.*)\) += (\S+)(?: (E[A-Z0-9_]+))?.*")
# execve("\x61", ["\x61"], [] <unfinished ...>      or      ... <pid changed to 12 ...>
_UNFINISHED = re.compile(r"(\w+\(.*) <(?:unfinished|pid changed to \d+|detached) \.\.\.>")
# <... execve resumed>) = 0
_RESUMED = re.compile(r"<\.\.\. \w+ resumed>(.*)")
# +++ exited with 1 +++      or      +++ killed by SIGSEGV (core dumped) +++
_EXIT = re.compile(r"\+\+\+ (?:exited with (\d+)|killed by (\w+).*) \+\+\+")
# +++ superseded by execve in pid 13 +++
_SUPERSEDED = re.compile(r"\+\+\+ superseded by execve in pid (\d+) \+\+\+")
# 3, ["\x61", "\x62"], {flags=O_RDONLY, resolve=0}
_ARGUMENT = re.compile(r"\[[^\]]*\]|\{[^}]*\}|[^, ][^,]*")
# "\x61\x62"      or, cut short,      "\x61"...
_STRING = re.compile(r'"([\\x0-9a-f]*)"')
# 3<\x2f\x61>(deleted)
_DESCRIPTOR = re.compile(r"<([\\x0-9a-f]+)>")

# This is the error given to a call that was still running when the trial ended.
UNKNOWN = "EUNKNOWN"


class Call(NamedTuple):
    """One system call, with its arguments and result as the tracer printed them."""

    pid: int
    unix_us: int
    name: str
    args: list[str]
    result: str
    error: str
    # If this is true, the process's next traced call is missing from the output.
    hides_next: bool = False


class Ended(NamedTuple):
    """The end of a thread or process, with its exit status or the signal that killed it."""

    pid: int
    unix_us: int
    status: int = 0
    signal: str = ""


class Unreadable(NamedTuple):
    """A line of the tracer's output that could not be parsed."""

    line: str


def _unhex(text: str) -> bytes:
    return bytes.fromhex(text.replace("\\x", ""))


def escaped(data: bytes) -> str:
    return "\\x" + data.hex(" ").replace(" ", "\\x") if data else ""


def strings(argument: str) -> list[bytes]:
    return [_unhex(found) for found in _STRING.findall(argument)]


def descriptor_path(argument: str) -> bytes | None:
    found = _DESCRIPTOR.search(argument)
    return _unhex(found[1]) if found else None


class StraceParser:
    """Parses strace's output as it arrives, and joins the calls that strace printed in two parts."""

    def __init__(self) -> None:
        self._rest = ""
        self._unfinished: dict[int, tuple[int, str]] = {}

    def feed(self, data: bytes) -> Iterator[Call | Ended | Unreadable]:
        *lines, self._rest = (self._rest + data.decode("latin-1")).split("\n")
        for line in lines:
            yield from self._parse(line)

    def close(self) -> Iterator[Call | Ended | Unreadable]:
        """Yield the calls that were under way when the output stopped."""
        if self._rest:
            yield from (item for item in self.feed(b" <unfinished ...>\n") if not isinstance(item, Unreadable))
        for pid in list(self._unfinished):
            yield from self._abandon(pid)

    def _parse(self, line: str) -> Iterator[Call | Ended | Unreadable]:
        if not (parts := _LINE.fullmatch(line)):
            yield Unreadable(line)
            return
        pid, unix_us, text = int(parts[1]), int(parts[2] + parts[3]), parts[4]
        if text.startswith("+++"):
            yield from self._end(pid, unix_us, text)
        elif text.endswith("...>") and (half := _UNFINISHED.fullmatch(text)):
            self._unfinished[pid] = (unix_us, half[1])
        elif half := _RESUMED.fullmatch(text):
            if first := self._unfinished.pop(pid, None):
                yield _call(pid, first[0], first[1] + half[1])
        # A process that is killed as it enters a call leaves `???(`; the call never ran.
        elif not text.startswith(("---", "???")):
            yield _call(pid, unix_us, text)

    def _end(self, pid: int, unix_us: int, text: str) -> Iterator[Call | Ended | Unreadable]:
        yield from self._abandon(pid)
        if ended := _EXIT.fullmatch(text):
            yield Ended(pid, unix_us, int(ended[1] or 0), ended[2] or "")
        elif thread := _SUPERSEDED.fullmatch(text):
            # A thread that execs takes over its leader's pid. With --seccomp-bpf, strace then misses the end of
            # the exec, and prints the start of the next call as its result.
            yield Ended(int(thread[1]), unix_us)
            if first := self._unfinished.pop(int(thread[1]), None):
                call = _call(pid, first[0], first[1] + ") = 0")
                yield call._replace(hides_next=True) if isinstance(call, Call) else call
        else:
            yield Unreadable(text)

    def _abandon(self, pid: int) -> Iterator[Call | Unreadable]:
        if first := self._unfinished.pop(pid, None):
            yield _call(pid, first[0], first[1] + ") = ?")


def _call(pid: int, unix_us: int, text: str) -> Call | Unreadable:
    if not (parts := _CALL.fullmatch(text)):
        return Unreadable(text)
    error = parts[4] or (UNKNOWN if parts[3] == "?" else "")
    arguments = _ARGUMENT.findall(parts[2].replace(" <unfinished ...>", ""))
    return Call(pid, unix_us, parts[1], arguments, parts[3], error)
