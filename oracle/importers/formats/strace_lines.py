"""Rewrites a log of strace, run with any usual flags, to the form that the sandbox's own tracer writes."""

import codecs
import re
from collections.abc import Iterator

from skill_oracle.oracle.importers.log.records import Damage
from skill_oracle.sandbox.sensors import strace
from skill_oracle.sandbox.sensors.strace import Call, Ended, Unreadable

# [pid 12] 10:00:01.000002 [00007f0000000000] chdir("/") = 0      or      12<sh> 1700000000.000001 chdir("/") = 0
LINE = re.compile(
    r"(?:\[pid +(\d{1,9})(?:<.*?>)?\] |(\d{1,7})(?:<.*?>)? +)? *((?:\d\d:\d\d:\d\d|\d{1,11})(?:\.\d+)? )?"
    r"(?:\(\+ *[\d.]+\) )?(?:\[[ 0-9a-f?]+\] )*((?:\w+\(|\?\?\?|<\.\.\. |\+\+\+ |--- ).*)"
)
# A notice such as "strace: Process 13 attached" may interrupt another line.
_NOTICE = re.compile(r"(?:/\S*/)?strace: Process (\d+) (?:attached|detached).*$")
# "a\n"...      or      3</etc/passwd>      or      3<TCP:[1.2.3.4:5->6.7.8.9:10]>      or      /* 20 vars */
_TEXT = re.compile(
    r'"((?:[^"\\]|\\.)*)"(\.\.\.)?|(?:(?<=\d)|(?<=AT_FDCWD))<(\w[\w-]*:\[.*?\]|[/\\][^<>]*)(?:<[^<>]*>)?>| ?/\*.*?\*/'
)


def _hex(text: str) -> str:
    return strace.escaped(codecs.decode(text.encode(), "unicode_escape").encode("latin-1"))


def _rewrite(found: re.Match[str]) -> str:
    if found[1] is not None:
        return f'"{_hex(found[1])}"{found[2] or ""}'
    return f"<{_hex(found[3])}>" if found[3] else ""


class Lines:
    """Parses the lines of a strace log into calls, and works out which process each line belongs to."""

    def __init__(self, damage: Damage) -> None:
        self._damage, self._parser = damage, strace.StraceParser()
        self.follows = False
        self.started_unix_us = 0
        # On stderr, strace prints no pid while there is only one process. That first process gets the pid 0 here.
        self._first: int | None = None
        self._children: set[int] = set()
        self._alive = {0}

    def read(self, log: str) -> Iterator[Call | Ended]:
        """Yield each call and process exit. Its time is its line number, unless the log has Unix timestamps."""
        rest, number = "", 0
        for number, line in enumerate(log.split("\n"), 1):
            line, rest = rest + line.rstrip("\r"), ""
            if notice := _NOTICE.search(line):
                self._children.add(int(notice[1]))
                rest = line[: notice.start()]
            elif line.strip() and not line.startswith((" > ", " | ")):
                for item in self._line(line, number):
                    if isinstance(item, Unreadable):
                        self._damage.note(number, "strace did not write this, or not all of it (use -o FILE)")
                    else:
                        yield item
        for item in self._parser.close():
            if isinstance(item, Unreadable):
                self._damage.note(number, "the log ends in a call that cannot be read")
            else:
                yield item

    def _line(self, line: str, number: int) -> Iterator[Call | Ended | Unreadable]:
        try:
            parts = LINE.fullmatch(line)
            text = _TEXT.sub(_rewrite, parts[4]) if parts else ""
        except UnicodeError:
            parts = None
        if not parts:
            yield Unreadable(line)
            return
        at = number
        if re.match(r"\d{10}", parts[3] or ""):
            at = int(float(parts[3]) * 1e6)
            self.started_unix_us = self.started_unix_us or at
        head = f"{self._pid(parts)} {at // 10**6}.{at % 10**6:06} "
        for item in self._parser.feed(f"{head}{text}\n".encode()):
            if isinstance(item, Ended):
                self._alive.discard(item.pid)
            elif isinstance(item, Call) and item.name in FORKS and item.result.partition("<")[0].isdecimal():
                item = item._replace(result=item.result.partition("<")[0])
                self._children.add(int(item.result))
            yield item

    def _pid(self, parts: re.Match[str]) -> int:
        if not (parts[1] or parts[2]):
            return min(self._alive, default=0)
        pid, self.follows = int(parts[1] or parts[2]), True
        if parts[1] and self._first is None and pid not in self._children:
            self._first = pid
        pid = 0 if pid == self._first else pid
        self._alive.add(pid)
        return pid


FORKS = ("clone", "clone3", "fork", "vfork")
