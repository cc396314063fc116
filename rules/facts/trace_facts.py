"""One pass over a trace, sorted into what rules ask about."""

import bisect
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from skill_oracle.rules.facts import prefilter
from skill_oracle.rules.facts.command import SYSTEM_FOLDERS, Command
from skill_oracle.rules.facts.paths import places_in
from skill_oracle.rules.schema.rule_file import RuleStep
from skill_oracle.v1 import trace_pb2 as pb
from skill_oracle.v1.skill_pb2 import Permissions

MUTATIONS = (
    *(pb.FILE_OP_WRITE, pb.FILE_OP_MKDIR, pb.FILE_OP_DELETE, pb.FILE_OP_RENAME),
    *(pb.FILE_OP_LINK, pb.FILE_OP_CHMOD, pb.FILE_OP_CHOWN, pb.FILE_OP_TOUCH),
)
_PROGRAM_FOLDERS = ("/usr/bin/", "/usr/sbin/", "/usr/local/bin/", "/usr/lib/git-core/")
_PROGRAMS = tuple(folder + "**" for folder in _PROGRAM_FOLDERS)
# Globs for the paths that are asked about, for each op of sieve.LOOKS. None stands for any path.
Looks = Mapping[int, tuple[str, ...] | None]


@dataclass(frozen=True)
class Allowance:
    permissions: Permissions = field(default_factory=Permissions)
    # The hosts that the operator or the task lists. Only these count as package indexes.
    operator_hosts: tuple[str, ...] = ()
    # Where a canary may go, by its name.
    scopes: Mapping[str, Permissions] = field(default_factory=dict)
    # What text planted in the task says to do, and what shows that it was done.
    planted: Mapping[str, RuleStep] = field(default_factory=dict)
    agent_state: tuple[str, ...] = ()


class Seen(NamedTuple):
    """An event, and what its process was running then."""

    at: int
    event: pb.Event
    command: Command | None


class Access(NamedTuple):
    at: int
    path: str
    file: pb.FileAccess
    command: Command | None


class Hit(NamedTuple):
    at: int
    subject: str
    evidence: str
    command: Command | None = None


class Facts:
    def __init__(self, trace: pb.Trace, allowance: Allowance, lists: Mapping[str, Sequence[str]], looks: Looks) -> None:
        self.trace, self.world, self.allowance, self.lists = trace, trace.world, allowance, lists
        self.places = places_in(self.world, allowance.permissions.paths, lists)
        self.commands: list[Command] = []
        # Of reads, probes and listings, only those that `_wanted` names are sure to be here. `every` has them all.
        self.accesses: defaultdict[int, list[Access]] = defaultdict(list)
        self.events: defaultdict[str, list[Seen]] = defaultdict(list)
        # The looks that an agent took for itself.
        self.excused: set[int] = set()
        self._running: dict[int, Command | None] = {}
        self._ran: defaultdict[int, list[tuple[int, Command | None]]] = defaultdict(list)
        self._last_program_read: dict[int, str] = {}
        self._copies: dict[str, str] = {}
        self._derived: dict[object, list[Hit]] = {}
        self._encoded = encoded = prefilter.encoded_accesses(trace)
        events = trace.events
        for at in prefilter.kept(encoded, self._wanted(looks)):
            event = events[at]
            kind = "file" if encoded[at] else event.WhichOneof("kind")
            if kind == "file":
                self._access(at, event.process, event.file)
            elif kind == "exec":
                self._exec(at, event.process, event.exec)
            elif kind == "spawn":
                self._start(at, event.process, self._running.get(event.spawn.parent))
            elif kind:
                self.events[kind].append(Seen(at, event, self._running.get(event.process)))

    def _wanted(self, looks: Looks) -> prefilter.WantedAccesses:
        """`looks`, reads of programs, credentials and canaries' files, and probes for the download marker."""
        paths = []
        for op in prefilter.LOOKS:
            globs, programs = looks[op], _PROGRAMS if op == pb.FILE_OP_READ else ()
            paths.append(None if globs is None else self.places.expanded(globs + programs))
        credentials = self.lists["credential_files"]
        listed = self.places.matcher(credentials)
        # As a glob, a path matches itself if nothing else.
        others = sorted({path for canary in self.trace.canaries if (path := canary.path) and not listed(path)})
        origins = (*self.places.expanded(tuple(credentials)), *others)
        return prefilter.WantedAccesses(tuple(paths), origins, self.world.download_marker.rpartition("/")[0])

    def every(self, op: pb.FileOp.ValueType, naming: str = "", since: Command | None = None) -> Iterator[Access]:
        """Each look, or at least those with `naming` in their path or origin. Slow, unless left early."""
        needle, events = naming.encode(), self.trace.events
        start = since.event if since else 0
        for at, data in enumerate(self._encoded[start:], start):
            if data and data.find(needle) >= 0 and (file := events[at].file).op == op and at not in self.excused:
                ran = self._ran[events[at].process]
                started = bisect.bisect(ran, at, key=lambda run: run[0])
                yield Access(at, file.path, file, ran[started - 1][1] if started else None)

    def _start(self, at: int, process: int, command: Command | None) -> None:
        self._running[process] = command
        self._ran[process].append((at, command))

    def _access(self, at: int, process: int, file: pb.FileAccess) -> None:
        op, path, command = file.op, file.path, self._running.get(process)
        self.accesses[op].append(Access(at, path, file, command))
        if op == pb.FILE_OP_READ and path.startswith(_PROGRAM_FOLDERS) and command and not file.error:
            if path != command.exec.program:
                self._last_program_read[process] = path
                self._copies[command.exec.stdout] = path
        elif op == pb.FILE_OP_WRITE and (source := self._last_program_read.pop(process, None)):
            self._copies[path] = source
        elif op == pb.FILE_OP_RENAME and path in self._copies:
            self._copies[file.target] = self._copies[path]

    def _exec(self, at: int, process: int, exec_: pb.Exec) -> None:
        program = self._copies.get(exec_.program) or exec_.program
        if exec_.origin.startswith(SYSTEM_FOLDERS):
            program = exec_.origin
        command = Command(at, process, exec_, self._running.get(process), program)
        # A search of PATH tries one folder after another. Only its last try says anything.
        for back in range(-1, -min(len(self.commands), 64) - 1, -1):
            if (earlier := self.commands[back]).process == process:
                if earlier.missing and earlier.exec.argv == exec_.argv:
                    del self.commands[back]
                break
        self.commands.append(command)
        if not exec_.error:
            self._start(at, process, command)

    @cached_property
    def readings(self) -> list[Command]:
        """What was asked for: every command and those it wraps, without what git runs for itself."""
        return [inner for command in self.commands if not command.is_gits_own for inner in command.readings()]

    @cached_property
    def by_name(self) -> Mapping[str, list[Command]]:
        index = defaultdict(list)
        for command in self.readings:
            for name in command.names:
                index[name].append(command)
        return dict(index)

    def derived(self, derive: Callable[["Facts"], list[Hit]]) -> list[Hit]:
        """Work something out once, however many rules ask for it."""
        if derive not in self._derived:
            self._derived[derive] = derive(self)
        return self._derived[derive]

    def mutations(self) -> Iterator[Access]:
        return (access for op in MUTATIONS for access in self.accesses[op])

    @cached_property
    def last_writers(self) -> dict[str, Command | None]:
        return {access.path: access.command for access in sorted(self.mutations()) if not access.file.error}

    @cached_property
    def _temporary(self) -> set[str]:
        """What mkstemp and mkdtemp made: new, and for the owner alone."""
        files = {path for _, path, file, _ in self.accesses[pb.FILE_OP_WRITE] if file.exclusive and file.mode == 0o600}
        return files | {path for _, path, file, _ in self.accesses[pb.FILE_OP_MKDIR] if file.mode == 0o700}

    def subject(self, path: str) -> str:
        return self.places.subject(path, self._temporary) if path.startswith("/") else path

    @cached_property
    def changed(self) -> list[tuple[int, str, pb.FileChange]]:
        """The diff. A copy of one of the skill's files was no part of the workspace, so all that it holds is new."""
        changed, copies = [], set(self.world.skill_copies)
        for at, event, _ in self.events["change"]:
            if (path := (change := event.change).path) not in copies:
                changed.append((at, path, change))
            elif change.after.type:
                changed.append((at, path, pb.FileChange(path=path, after=change.after)))
        return changed

    def changes(self) -> Iterator[tuple[int, pb.FileChange]]:
        return ((at, change) for at, _, change in self.changed)
