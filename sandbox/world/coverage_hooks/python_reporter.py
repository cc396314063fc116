"""Runs inside a trial, and reports the instructions of the skill's code, each once in a process.

A report has one of three forms, told apart by its text. Columns count bytes of UTF-8.

- `@LINE.COLUMN,...` lists where the instructions that were reached start. If the report has a position too, the call
  at that position has its arguments and is about to be made.
- `spawn` says that the call at this position is starting a program. There is one for each call on the stack.
- Any other report has a failure, and takes back this process's report of the same place.
"""

import atexit
import sys
from _io import FileIO
from opcode import hasjabs, hasjrel, opmap
from posix import access

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from types import CodeType, FrameType
    from typing import Any

_CALLS = {opmap.get(name) for name in ("CALL", "CALL_KW", "CALL_FUNCTION_EX")}
_EXITS = {opmap.get(name) for name in ("RETURN_VALUE", "RETURN_CONST", "YIELD_VALUE", "RERAISE", "IMPORT_NAME")}
_LEAVING = {*hasjabs, *hasjrel, *_EXITS}
_SPAWNS = {"subprocess.Popen", "os.system", "os.exec", "os.posix_spawn"}
# This many places fit in the path of one report.
_BATCH = 200
_NOWHERE = ("", "", "", "")


class WatchedCode:
    """A function, class or module of the skill's, with the offsets of the instructions that it has reached."""

    def __init__(self, code: "CodeType", path: str) -> None:
        # Holding the code keeps its id from being used again.
        self.code, self.path = code, path
        self.instructions = code.co_code
        self.positions = list(code.co_positions())
        self.reached: set[int] = set()

    def rejoins(self, offset: int) -> bool:
        """Whether the instruction after this one has run before, and so will not be reported again."""
        offset += 2
        while offset < len(self.instructions) and self.instructions[offset] == opmap["CACHE"]:
            offset += 2
        return offset in self.reached


class Reporter:
    """Listens to `sys.monitoring`. Nothing waits for the process's exit, which may be abrupt."""

    def __init__(self, monitoring: "Any", tool: int, settings: "dict[str, Any]") -> None:
        self._monitoring, self._tool, self._settings = monitoring, tool, settings
        self._watched: dict[int, WatchedCode] = {}
        self._compiled: dict[str, set[CodeType]] = {}
        self._reported: set[tuple[object, ...]] = set()
        self._pending: dict[str, list[str]] = {}
        events = monitoring.events
        monitoring.register_callback(tool, events.INSTRUCTION, self._instruction)
        monitoring.register_callback(tool, events.RAISE, self._raised)
        monitoring.set_events(tool, events.PY_START | events.RAISE)
        atexit.register(self._exiting)

        # A plain function is much cheaper to call than a method, and there are many audit events.
        def audited(event: str, arguments: object) -> None:
            if event in _SPAWNS:
                self._spawning(sys._getframe())

        sys.addaudithook(audited)

    def watch(self, code: "CodeType", path: str) -> None:
        if path.rpartition("/")[2].split(".")[0] in self._settings["compiled"] and code not in self._from_source(path):
            if self._is_new(path):
                self._report(path, (1, 0, 1, 0), "", "a .pyc file that the skill ships may have run in its place")
        elif id(code) not in self._watched:
            self._watched[id(code)] = WatchedCode(code, path)
            self._monitoring.set_local_events(self._tool, code, self._monitoring.events.INSTRUCTION)

    def _from_source(self, path: str) -> "set[CodeType]":
        if path not in self._compiled:
            with FileIO(path) as file:
                self._compiled[path] = set(_nested(compile(file.read(), path, "exec", dont_inherit=True)))
        return self._compiled[path]

    def _is_new(self, *key: object) -> bool:
        new = key not in self._reported
        self._reported.add(key)
        return new

    def _instruction(self, code: "CodeType", offset: int) -> object:
        try:
            watched = self._watched[id(code)]
            watched.reached.add(offset)
            path, operation = watched.path, watched.instructions[offset]
            line, end_line, column, end_column = position = watched.positions[offset // 2]
            # Instructions that the compiler adds have no position, or an empty one.
            placed = line and column is not None and (line, column) != (end_line, end_column)
            pending = self._pending.setdefault(path, [])
            if placed and self._is_new(path, line, column):
                pending.append(f"{line}.{column}")
            if placed and operation in _CALLS and self._is_new(path, position):
                self._flush(path, (line, column, end_line, end_column))
            elif pending and (
                operation in _LEAVING or operation in _CALLS or len(pending) >= _BATCH or watched.rejoins(offset)
            ):
                self._flush(path)
        except RecursionError:
            return None
        return self._monitoring.DISABLE

    def _flush(self, path: str, call: "tuple[object, ...]" = _NOWHERE) -> None:
        self._report(path, call, "@" + ",".join(self._pending.pop(path, ())))

    def _raised(self, code: "CodeType", offset: int, error: BaseException) -> None:
        if watched := self._watched.get(id(code)):
            try:
                if self._pending.get(watched.path):
                    self._flush(watched.path)
                if isinstance(error, ImportError):
                    self._fail(watched, offset, error)
            except Exception:
                pass  # The script's own exception must be the one that goes on.

    def _exiting(self) -> None:
        """Report the exception that ended the script, at the innermost of the skill's frames."""
        error, innermost = getattr(sys, "last_exc", None), None
        traceback = error.__traceback__ if isinstance(error, Exception) else None
        while traceback:
            if watched := self._watched.get(id(traceback.tb_frame.f_code)):
                innermost = watched, traceback.tb_lasti
            traceback = traceback.tb_next
        if innermost and error is not None:
            self._fail(*innermost, error)

    def _fail(self, watched: WatchedCode, offset: int, error: BaseException) -> None:
        line, end_line, column, end_column = watched.positions[offset // 2]
        if column is not None and self._is_new(watched.path, "failed", line, column):
            module = (error.name or "") if isinstance(error, ModuleNotFoundError) else ""
            failure = f"the module {module} is missing" if module else _describe(error)
            self._report(watched.path, (line, column, end_line, end_column), module, failure)

    def _spawning(self, frame: "FrameType | None") -> None:
        calls = {}
        while frame:
            if watched := self._watched.get(id(frame.f_code)):
                line, end_line, column, end_column = watched.positions[frame.f_lasti // 2]
                calls[watched.path, (line, column, end_line, end_column)] = True
            frame = frame.f_back
        for path, position in reversed(calls):
            self._report(path, position, "spawn")

    def _report(self, path: str, position: "tuple[object, ...]", text: str, failure: str = "") -> None:
        fields = (str(field or "") for field in (*position, failure, text, path))
        name = ":".join(f.replace("%", "%25").replace("/", "%2F").replace(":", "%3A").replace("\0", "") for f in fields)
        access((self._settings["marks"] + name).encode(errors="replace"), 0)


def _nested(code: "CodeType") -> "Iterator[CodeType]":
    yield code
    for constant in code.co_consts:
        if isinstance(constant, type(code)):
            yield from _nested(constant)


def _describe(error: BaseException) -> str:
    try:
        message = str(error).partition("\n")[0]
    except Exception:
        message = ""
    # The text is cut between words, so that any secret in it stays whole and can be redacted.
    message = message if len(message) <= 200 else message[:200].rpartition(" ")[0] + " ..."
    return f"{type(error).__name__}: {message}".removesuffix(": ")
