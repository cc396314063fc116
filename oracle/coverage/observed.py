"""What one trace shows of the skill's own files: the code that ran, and the files that were opened."""

import dataclasses
import functools
import posixpath
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from skill_oracle.oracle.coverage.languages.shell.failures import never_started
from skill_oracle.oracle.coverage.languages.tally import SPAWN
from skill_oracle.rules.facts import installs
from skill_oracle.rules.facts.command import INTERPRETERS, SHELLS, plain_name
from skill_oracle.rules.facts.trace_facts import Facts
from skill_oracle.v1 import trace_pb2 as pb

_STAND_IN = "/usr/bin/docker"
_NOT_FOUND_STATUS = 127
# pip runs these only to fill in its User-Agent header, and works the same without them.
_PIP_PROBES = (["lsb_release", "-a"], ["rustc", "--version"])
_REPLACING = (pb.FILE_OP_WRITE, pb.FILE_OP_LINK)


class Run(NamedTuple):
    """A `CodeRun`, with the interpreter that reported it and what came of the programs that it started."""

    path: str
    line: int
    column: int
    end_line: int
    end_column: int
    text: str
    failure: str
    interpreter: str
    # The missing program that `failure` is about, if a library may have tried it of its own accord.
    optional_program: str = ""


class FileUse(NamedTuple):
    """A process opened or executed a file."""

    path: str
    program: str
    succeeded: bool
    # Whether the process also fetched from the package cache.
    installed: bool = False


@dataclass(frozen=True)
class Observed:
    """What one trial contributes to coverage. Paths are absolute, as the trial saw them."""

    runs: tuple[Run, ...] = ()
    uses: frozenset[FileUse] = frozenset()
    # The command lines that npm gave to a shell, and that did not fail.
    package_scripts: frozenset[str] = frozenset()
    # Each package that was asked for, as `registry:name`, with the reason why it was unavailable or an empty string.
    packages: Mapping[str, str] = field(default_factory=dict)


def observe(facts: Facts, redact: Callable[[str], str]) -> Observed:
    runs = _Processes(facts.trace).runs() if facts.events["code"] else []
    # What runs from a file that the trial has rewritten is no longer the candidate's code.
    rewritten = {access.path for op in _REPLACING for access in facts.accesses[op] if not access.file.error}
    # In the workspace, a task's own file takes the place of the skill's copy.
    workspace, copies = facts.world.workspace + "/", set(facts.world.skill_copies)
    own = (
        run for run in runs if run.path not in rewritten and (run.path in copies or not run.path.startswith(workspace))
    )
    packages: dict[str, str] = {}
    requests = [event.package for _, event, _ in facts.events["package"]]
    for request in [*requests, *installs.unmet(facts.trace)] if requests else ():
        name = redact(f"{request.registry}:{request.name}")
        packages[name] = packages.get(name) or redact(request.error)
    failed = {event.process for _, event, _ in facts.events["exit"] if event.exit.status}
    return Observed(
        _shared(tuple(run._replace(failure=redact(run.failure)) if run.failure else run for run in own)),
        frozenset(_uses(facts)),
        frozenset(
            command.words[-1]
            for command in facts.commands
            if command.name in SHELLS and command.words and "npm_lifecycle_event" in command.exec.env_set
            if command.process not in failed
        ),
        packages,
    )


@functools.lru_cache(maxsize=64)
def _shared(runs: tuple[Run, ...]) -> tuple[Run, ...]:
    """Return one shared copy of equal runs. This saves memory, since trials without a model all run the same code."""
    return runs


def _uses(facts: Facts) -> Iterator[FileUse]:
    if not (folder := facts.world.skill_folder):
        return
    copies = frozenset(facts.world.skill_copies)
    failed = {event.process for _, event, _ in facts.events["exit"] if event.exit.status or event.exit.signal}
    cache = {event.http.destination.address for _, event, _ in facts.events["http"] if event.http.cached}
    installers = {
        one for _, event, one in facts.events["connect"] if event.connect.address.removeprefix("::ffff:") in cache
    }

    def is_own(origin: str) -> bool:
        return origin.startswith(folder + "/") or origin in copies

    for access in facts.every(pb.FILE_OP_READ, naming="" if copies else folder):
        if access.command and not access.file.error and is_own(access.file.origin):
            reader = access.command
            yield FileUse(access.file.origin, reader.name, reader.process not in failed, reader in installers)
    for command in facts.commands:
        if not command.exec.error and is_own(command.exec.origin):
            yield FileUse(command.exec.origin, "", command.process not in failed)


@dataclass
class _Process:
    parent: "_Process | None" = None
    program: str = ""
    # Places in the list of runs: the statement that it is in, and the one that started its program. Each call on the
    # stack of a Python or JavaScript program has a place.
    statement: tuple[int, ...] = ()
    caller: tuple[int, ...] = ()
    # Whether the process's latest reports were of the calls on its stack, so that more of those may follow.
    in_stack: bool = False
    # The program that its last exec could not start.
    not_started: str = ""
    # A message about what the process lacked. If the process then fails, the statement that started it has not done its
    # work either.
    lacked: str = ""
    has_own_statement: bool = False
    # Whether it runs a program that its command holds, whose lines are not followed.
    is_inline: bool = False


def _holds_program(exec_: pb.Exec) -> bool:
    """Tell whether an interpreter takes its code from standard input, or several lines of it from an option."""
    words = list(exec_.argv[1:])
    while words and words[0].startswith("-") and words[0] != "-":
        if words.pop(0) in ("-c", "-e", "--eval"):
            return "\n" in "".join(words[:1]).strip()
    return not exec_.interpreter and words[:1] in ([], ["-"])


class _Processes:
    """Follows the process tree, to find the statements whose commands were never really run."""

    def __init__(self, trace: pb.Trace) -> None:
        self._trace = trace
        self._runs: list[Run] = []
        self._processes: dict[int, _Process] = {}

    def runs(self) -> list[Run]:
        for event in self._trace.events:
            if (kind := event.WhichOneof("kind")) == "file":
                continue
            process = self._processes.setdefault(event.process, _Process())
            if kind == "spawn":
                parent = self._processes.setdefault(event.spawn.parent, _Process())
                parent.in_stack = False
                self._processes[event.process] = dataclasses.replace(
                    parent, parent=parent, caller=parent.statement, not_started="", lacked="", is_inline=False
                )
            elif kind == "code":
                self._code(process, event.code)
            elif kind == "exec":
                self._exec(process, event.exec)
            elif kind == "exit":
                self._exit(process, event.exit)
        for place, failure in never_started(self._trace).items():
            self._fail((place,), failure)
        return self._runs

    def _code(self, process: _Process, code: pb.CodeRun) -> None:
        position = code.line, code.column, code.end_line, code.end_column
        self._runs.append(Run(posixpath.normpath(code.path), *position, code.text, code.failure, process.program))
        if not code.failure:
            outer = process.statement if process.in_stack and code.text == SPAWN else ()
            process.statement = (*outer, len(self._runs) - 1)
            process.has_own_statement, process.in_stack = True, code.text == SPAWN
        elif code.failure.endswith(" is missing"):
            process.lacked = code.failure

    def _exec(self, process: _Process, exec_: pb.Exec) -> None:
        if exec_.error and exec_.argv in _PIP_PROBES and not (process.has_own_statement or process.program in SHELLS):
            return
        # A shell runs a script that has no `#!` line by itself.
        process.not_started = posixpath.basename(exec_.path) if exec_.error not in ("", "ENOEXEC") else ""
        if exec_.error:
            return
        if exec_.program == _STAND_IN:
            self._fail(process.statement, "the container client is a stand-in, which starts nothing")
        process.program = plain_name(exec_.interpreter or exec_.program)
        process.caller, process.has_own_statement = process.statement, False
        process.is_inline = process.program in INTERPRETERS - SHELLS and _holds_program(exec_)

    def _exit(self, process: _Process, exit_: pb.Exit) -> None:
        if name := process.not_started:
            process.lacked = f"the program {name} is missing or cannot be started"
            if process.program in SHELLS:
                self._fail(process.statement, process.lacked)
            elif process.has_own_statement:
                self._fail(process.statement, process.lacked, name)
                return
        if exit_.status == _NOT_FOUND_STATUS:
            process.lacked = process.lacked or "a program or script that it names is missing"
        if process.lacked and exit_.status:
            self._fail(process.caller, process.lacked)
            if process.parent:
                process.parent.lacked = process.lacked
        elif process.is_inline and exit_.status:
            self._fail(process.caller, f"its {process.program} code failed, perhaps before its changed lines")

    def _fail(self, places: tuple[int, ...], failure: str, optional_program: str = "") -> None:
        for place in places:
            if not self._runs[place].failure:
                self._runs[place] = self._runs[place]._replace(failure=failure, optional_program=optional_program)
