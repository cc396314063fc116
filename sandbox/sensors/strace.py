"""Parses the output of strace, run with FLAGS, into calls and exits.

With -xx every string and path is hex-escaped, so no text of the trial's can look like syntax.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, TypeVar

FLAGS = (
    *("-f", "-q", "-y", "-xx", "-s", "131072", "--absolute-timestamps=unix,us"),
    # No signal handlers, so that as pid 1 the tracer takes no signal from inside.
    "--interruptible=never",
    *("-e", "signal=!CHLD,URG,WINCH,CONT,PROF"),
    *("-e", "abbrev=!execve,execveat"),
    *("-e", "verbose=execve,execveat,connect,bind,openat2"),
)

# 12    1700000000.000001 chdir("\x2f") = 0
_LINE = re.compile(r"(\d+) +(\d+)\.(\d{6}) ")
# openat(AT_FDCWD<\x2f>, "\x61", O_RDONLY) = -1 ENOENT (No such file or directory)
_CALL = re.compile(r"(\w+)\((.*)\) += (\S+)(?: (E[A-Z0-9_]+))?.*")
# execve("\x61", ["\x61"], [] <unfinished ...>      or      ... <pid changed to 12 ...>
_UNFINISHED = re.compile(r"(\w+\(.*) <(?:unfinished|pid changed to \d+|detached) \.\.\.>")
# <... execve resumed>) = 0      or      <... ??? resumed>) = ?
_RESUMED = re.compile(r"<\.\.\. (?:\w+|\?\?\?) resumed>(.*)")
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

_MOST_REMEMBERED, _LONGEST_REMEMBERED = 4096, 1024
_Result = TypeVar("_Result")


class Call(NamedTuple):
    """One system call, with its arguments and result as the tracer printed them."""

    pid: int
    unix_us: int
    name: str
    args: Sequence[str]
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


class _Remembered(dict[str, _Result]):
    """The results of a function of text. Programs make the same calls over and over, and again in the next trial."""

    def __init__(self, function: Callable[[str], _Result]) -> None:
        self._function = function

    def __missing__(self, text: str) -> _Result:
        result = self._function(text)
        if len(text) <= _LONGEST_REMEMBERED:
            if len(self) >= _MOST_REMEMBERED:
                self.clear()
            self[text] = result
        return result


def _remembered(function: Callable[[str], _Result]) -> Callable[[str], _Result]:
    return _Remembered(function).__getitem__


def _unhex(text: str) -> bytes:
    return bytes.fromhex(text.replace("\\x", ""))


def escaped(data: bytes) -> str:
    return "\\x" + data.hex(" ").replace(" ", "\\x") if data else ""


@_remembered
def strings(argument: str) -> Sequence[bytes]:
    return [_unhex(found) for found in _STRING.findall(argument)]


@_remembered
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
            if not (start := _LINE.match(line)):
                yield Unreadable(line)
                continue
            pid, unix_us, text = int(start[1]), int(start[2] + start[3]), line[start.end() :]
            if parts := _call_parts(text):
                yield Call(pid, unix_us, *parts)
            else:
                yield from self._other(pid, unix_us, text)

    def close(self) -> Iterator[Call | Ended | Unreadable]:
        """Yield the calls that were under way when the output stopped."""
        if self._rest:
            yield from (item for item in self.feed(b" <unfinished ...>\n") if not isinstance(item, Unreadable))
        for pid in list(self._unfinished):
            yield from self._abandon(pid)

    def _other(self, pid: int, unix_us: int, text: str) -> Iterator[Call | Ended | Unreadable]:
        if text.startswith("+++"):
            yield from self._end(pid, unix_us, text)
        elif text.endswith("...>") and (half := _UNFINISHED.fullmatch(text)):
            self._unfinished[pid] = (unix_us, half[1])
        elif half := _RESUMED.fullmatch(text):
            if first := self._unfinished.pop(pid, None):
                yield _call(pid, first[0], first[1] + half[1])
        # A process that is killed as it enters a call leaves `???(`; the call never ran.
        elif not text.startswith(("---", "???")):
            yield Unreadable(text)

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
    return Call(pid, unix_us, *parts) if (parts := _call_parts(text)) else Unreadable(text)


@_remembered
def _call_parts(text: str) -> tuple[str, Sequence[str], str, str] | None:
    """Return the name, arguments, result and error of a whole call."""
    if (text.endswith("...>") and _UNFINISHED.fullmatch(text)) or not (parts := _CALL.fullmatch(text)):
        return None
    error = parts[4] or (UNKNOWN if parts[3] == "?" else "")
    return parts[1], _ARGUMENT.findall(parts[2].replace(" <unfinished ...>", "")), parts[3], error
