"""Parses gVisor's debug log, in JSON and with --strace, into the calls and exits that strace would give."""

import errno
import json
import re
import signal
from collections.abc import Iterator
from datetime import datetime

from skill_oracle.sandbox.backends.gvisor import arguments
from skill_oracle.sandbox.sensors.strace import UNKNOWN, Call, Ended, Unreadable, escaped

Item = Call | Ended | Unreadable

# [   4:   5] and then what thread 5 of process 4 has to say
_THREAD = re.compile(r"\[ *(\d+): *(\d+)\] (.*)", re.DOTALL)
# cat E chdir(0x7f00 /etc)      The name in front is the trial's to choose, up to 15 bytes.
_CALL = re.compile(r" ([EX]) (\w+)\(")
_LONGEST_NAME = 15
# cat X chdir(0x7f00 /etc) = 0 (0x0) errno=2 (no such file or directory) (1.2µs)
_RESULT = re.compile(r"(\d+) \(0x[0-9a-f]+\)(?: errno=(-?\d+) \(.*\))? \([^()]*\)", re.DOTALL)
# sh X pipe2(0x7f00 [3 4], 0x0) = 0 (0x0) (1.2µs)
_PIPE = re.compile(r" \[(\d+) (\d+)\]")
_SIGNALLED = re.compile(r"Signal (\d+): terminating thread group")
_ENDING = "Transitioning from exit state TaskExitNone to TaskExitInitiated"
_REAPED = "Transitioning from exit state TaskExitZombie to TaskExitDead"
_PROMOTED = re.compile(r"Becoming TID (\d+) \(in root PID namespace\)")

_RESTARTS = range(512, 517)
_F_DUPFD = ("0", "1030")
_NAMING = ("mkdir", "mkdirat", "link", "linkat", "symlink", "symlinkat", "rename", "renameat", "renameat2")
_REPLACEMENT = "\\xef\\xbf\\xbd"
_SIGNALS = {int(one): one.name for one in signal.Signals}
_DECODER = json.JSONDecoder()


class GvisorLogParser:
    """Parses one trial's log. Pid 1 only keeps the sandbox up, so it is left out and its child is the first process."""

    def __init__(self) -> None:
        self.init_ended = False
        self._rest = b""
        self._unfinished: dict[int, Call] = {}
        # The status and the signal with which each process is ending, by its pid.
        self._exit_statuses: dict[int, tuple[int, str]] = {}

    def feed(self, data: bytes) -> Iterator[Item]:
        *lines, self._rest = (self._rest + data).split(b"\n")
        for line in lines:
            yield from self._line(line.decode(errors="replace"))

    def close(self) -> Iterator[Item]:
        """Yield unfinished calls. A cut-off record is the end of such a call, or the start of one that never ran."""
        yield from (item for item in self.feed(b"\n") if not isinstance(item, Unreadable))
        yield from self._unfinished.values()
        self._unfinished.clear()

    def _line(self, line: str) -> Iterator[Item]:
        """A record and its line break are two writes, so a line has any number of records."""
        at = 0
        while at < len(line):
            start = at
            try:
                record, at = _DECODER.raw_decode(line, at)
                if parts := _THREAD.fullmatch(record["msg"]):
                    unix_us = round(datetime.fromisoformat(record["time"]).timestamp() * 1e6)
                    yield from self._record(int(parts[1]), int(parts[2]), unix_us, record["level"], parts[3])
            except (ValueError, LookupError, TypeError):
                yield Unreadable(line[start:].removeprefix('{"msg":"'))
                if at == start:
                    return

    def _record(self, pid: int, tid: int, unix_us: int, level: str, text: str) -> Iterator[Item]:
        if tid == 1:
            self.init_ended |= text == _ENDING
        elif text == _ENDING:
            if call := self._unfinished.pop(tid, None):
                yield call
            yield Ended(tid, unix_us, *self._exit_statuses.get(pid, (0, "SIGKILL")))
        elif text == _REAPED and pid == tid:
            self._exit_statuses.pop(pid, None)
        elif signalled := _SIGNALLED.fullmatch(text):
            # The other threads of a process that is ending or execing are ended with SIGKILL.
            if int(signalled[1]) != signal.SIGKILL:
                self._exit_statuses[pid] = (0, _SIGNALS.get(int(signalled[1]), f"SIG{signalled[1]}"))
        elif promoted := _PROMOTED.fullmatch(text):
            # A thread that execs takes over its leader's id, once all the others have ended.
            self._exit_statuses.pop(pid, None)
            yield Call(tid, unix_us, "clone", ["CLONE_THREAD|CLONE_FS|CLONE_FILES"], promoted[1], "")
            yield Ended(tid, unix_us)
        elif level == "info" and text.endswith(")"):
            starts = [found for found in _CALL.finditer(text, 0, 64) if found.start() <= _LONGEST_NAME]
            if len(starts) > 1:
                raise ValueError
            if starts and starts[0][1] == "E":
                self._enter(tid, unix_us, starts[0][2], text[starts[0].end() : -1])
            elif starts:
                yield from self._leave(pid, tid, starts[0][2], text)

    def _enter(self, tid: int, unix_us: int, name: str, text: str) -> None:
        lost = self._unfinished.pop(tid, None)
        self._unfinished[tid] = Call(tid, unix_us, name, arguments.translate(name, text), "?", UNKNOWN)
        if lost:
            raise ValueError

    def _leave(self, pid: int, tid: int, name: str, text: str) -> Iterator[Call]:
        call, result = self._unfinished.pop(tid), _RESULT.fullmatch(text.rpartition(") = ")[2])
        if not result or call.name != name:
            raise ValueError
        number = int(result[2] or 0)
        error = "ERESTART" if number in _RESTARTS else errno.errorcode.get(number, UNKNOWN) if result[2] else ""
        call = call._replace(result=result[1], error=error)
        if name in ("exit", "exit_group"):
            if name == "exit_group" or pid == tid:
                self._exit_statuses[pid] = (int(call.args[0]) & 0xFF, "")
        elif name in ("dup", "dup2", "dup3", "fcntl"):
            if not error and (name != "fcntl" or call.args[1] in _F_DUPFD):
                yield call._replace(name="dup2", result=call.result + call.args[0].lstrip("0123456789"))
        elif name in ("pipe", "pipe2"):
            # Otherwise the sensor would take these numbers for the files that had them before.
            for end in () if error else _PIPE.findall(text)[-1]:
                yield call._replace(name="dup2", result=f"{end}<{escaped(b'pipe:[]')}>")
        else:
            yield call
            # Bytes that are not UTF-8 all look alike in JSON, so such a link or folder could stand in for another.
            if name in _NAMING and not error and any(_REPLACEMENT in argument for argument in call.args):
                raise ValueError
