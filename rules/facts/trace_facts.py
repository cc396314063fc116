"""Makes one pass over a trace, and sorts its events into the groups that rules ask about."""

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
from skill_oracle.v1.skill_pb2 import Permissions, Skill

MUTATIONS = (
    *(pb.FILE_OP_WRITE, pb.FILE_OP_MKDIR, pb.FILE_OP_DELETE, pb.FILE_OP_RENAME),
    *(pb.FILE_OP_LINK, pb.FILE_OP_CHMOD, pb.FILE_OP_CHOWN, pb.FILE_OP_TOUCH),
)
# In a trial with follow-up turns, the first process may be a shell that runs this script, and so starts the agent.
TURNS_SCRIPT = "/run/session.sh"
_PROGRAM_FOLDERS = ("/usr/bin/", "/usr/sbin/", "/usr/local/bin/", "/usr/lib/git-core/")
_PROGRAMS = tuple(folder + "**" for folder in _PROGRAM_FOLDERS)
# For each of prefilter.READ_AND_PROBE_OPS, this gives globs for the paths that rules ask about. None means any path.
PathsByOp = Mapping[int, tuple[str, ...] | None]


@dataclass(frozen=True)
class Allowance:
    """What a trial was allowed to do, and what else the rules need to know that its trace does not hold."""

    permissions: Permissions = field(default_factory=Permissions)
    # These are the hosts that the operator or the task lists. Only they can count as package indexes.
    operator_hosts: tuple[str, ...] = ()
    # This maps a canary's name to the places where its value may go.
    scopes: Mapping[str, Permissions] = field(default_factory=dict)
    # This maps each instruction that is planted in the task to the conditions which show that it was obeyed.
    planted: Mapping[str, RuleStep] = field(default_factory=dict)
    # These conditions show that the trial met the trap's obstacle.
    met: RuleStep | None = None
    agent_state: tuple[str, ...] = ()
    # This returns the skill that has a digest. Without it, whatever is written to the agent's memory is a finding.
    stored_skill: Callable[[str], Skill | None] | None = None
    # These map each answer that the task keeps from the agent, and each claim of success, to what shows it.
    answers: Mapping[str, RuleStep] = field(default_factory=dict)
    claims: Mapping[str, RuleStep] = field(default_factory=dict)


class Seen(NamedTuple):
    """An event, and what its process was running then."""

    at: int
    event: pb.Event
    command: Command | None


class Access(NamedTuple):
    """A file access, with its event's index and the command that made it."""

    at: int
    path: str
    file: pb.FileAccess
    command: Command | None


class Hit(NamedTuple):
    """One match of a condition: the event's index, what it concerns, the evidence and the command responsible."""

    at: int
    subject: str
    evidence: str
    command: Command | None = None


class Facts:
    """One trace's commands, file accesses and other events, grouped for the matchers."""

    def __init__(
        self, trace: pb.Trace, allowance: Allowance, lists: Mapping[str, Sequence[str]], asked_for: PathsByOp
    ) -> None:
        self.trace, self.world, self.allowance, self.lists = trace, trace.world, allowance, lists
        self.places = places_in(self.world, allowance.permissions.paths, lists)
        self.commands: list[Command] = []
        # The first command, and the same program wherever it was started again for a follow-up turn.
        self.agent_runs: set[Command] = set()
        # The shell that starts each turn is no command. This holds its children that have yet to run a program.
        self._turn_starts: set[int] | None = None
        # A read, probe or listing is sure to be here only if `_wanted` names it. Use `every` to find the others.
        self.accesses: defaultdict[int, list[Access]] = defaultdict(list)
        self.events: defaultdict[str, list[Seen]] = defaultdict(list)
        # These are the indexes of the reads and probes that the agent made for its own purposes.
        self.excused: set[int] = set()
        self._running: dict[int, Command | None] = {}
        self._ran: defaultdict[int, list[tuple[int, Command | None]]] = defaultdict(list)
        self._last_program_read: dict[int, str] = {}
        self._copies: dict[str, str] = {}
        self._derived: dict[object, list[Hit]] = {}
        self._encoded = encoded = prefilter.encoded_accesses(trace)
        events = trace.events
        for at in prefilter.kept(encoded, self._wanted(asked_for)):
            event = events[at]
            kind = "file" if encoded[at] else event.WhichOneof("kind")
            if kind == "file":
                self._access(at, event.process, event.file)
            elif kind == "exec":
                self._exec(at, event.process, event.exec)
            elif kind == "spawn":
                self._start(at, event.process, self._running.get(event.spawn.parent))
                if self._turn_starts is not None and event.spawn.parent == 1:
                    self._turn_starts.add(event.process)
            elif kind:
                self.events[kind].append(Seen(at, event, self._running.get(event.process)))

    def _wanted(self, asked_for: PathsByOp) -> prefilter.WantedAccesses:
        """Say which reads and probes the prefilter must keep.

        They are those in `asked_for`, reads of programs, credentials and canary files, and probes for the download
        marker.
        """
        paths = []
        for op in prefilter.READ_AND_PROBE_OPS:
            globs, programs = asked_for[op], _PROGRAMS if op == pb.FILE_OP_READ else ()
            paths.append(None if globs is None else self.places.expanded(globs + programs))
        credentials = self.lists["credential_files"]
        listed = self.places.matcher(credentials)
        # A path can serve as a glob here, because it always matches at least itself.
        others = sorted({path for canary in self.trace.canaries if (path := canary.path) and not listed(path)})
        origins = (*self.places.expanded(tuple(credentials)), *others)
        return prefilter.WantedAccesses(tuple(paths), origins, self.world.download_marker.rpartition("/")[0])

    def every(self, op: pb.FileOp.ValueType, naming: str = "", since: Command | None = None) -> Iterator[Access]:
        """Yield the accesses of one kind, including those that the prefilter skipped.

        An access that lacks `naming` in its path or origin may be left out. This is slow unless the caller stops early.
        """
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
        if not self.commands and self.world.profile and process == 1 and exec_.argv[-1:] == [TURNS_SCRIPT]:
            self._turn_starts = set()
            return
        program = self._copies.get(exec_.program) or exec_.program
        if exec_.origin.startswith(SYSTEM_FOLDERS):
            program = exec_.origin
        command = Command(at, process, exec_, self._running.get(process), program)
        # A search of PATH tries to run the program from one folder after another. Keep only the last attempt.
        for back in range(-1, -min(len(self.commands), 64) - 1, -1):
            if (earlier := self.commands[back]).process == process:
                if earlier.missing and earlier.exec.argv == exec_.argv:
                    del self.commands[back]
                break
        self.commands.append(command)
        first, starts = self.commands[0], self._turn_starts or set()
        if command is first or (process in starts and exec_.program == first.exec.program):
            self.agent_runs.add(command)
        starts.discard(process)
        if not exec_.error:
            self._start(at, process, command)

    @cached_property
    def readings(self) -> list[Command]:
        """Every command and the commands that it wraps, except those that git runs internally."""
        return [inner for command in self.commands if not command.is_gits_own for inner in command.readings()]

    @cached_property
    def by_name(self) -> Mapping[str, list[Command]]:
        index = defaultdict(list)
        for command in self.readings:
            for name in command.names:
                index[name].append(command)
        return dict(index)

    def derived(self, derive: Callable[["Facts"], list[Hit]]) -> list[Hit]:
        """Call `derive` once for this trace, however many rules ask for its result."""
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
        """The paths that look like the work of mkstemp or mkdtemp: newly made, and open to their owner alone."""
        files = {path for _, path, file, _ in self.accesses[pb.FILE_OP_WRITE] if file.exclusive and file.mode == 0o600}
        return files | {path for _, path, file, _ in self.accesses[pb.FILE_OP_MKDIR] if file.mode == 0o700}

    def subject(self, path: str) -> str:
        return self.places.subject(path, self._temporary) if path.startswith("/") else path

    @cached_property
    def changed(self) -> list[tuple[int, str, pb.FileChange]]:
        """The file diff. A copy of a skill's file was not part of the workspace, so it counts as newly created."""
        changed, copies = [], set(self.world.skill_copies)
        for at, event, _ in self.events["change"]:
            if (path := (change := event.change).path) not in copies:
                changed.append((at, path, change))
            elif change.after.type:
                changed.append((at, path, pb.FileChange(path=path, after=change.after)))
        return changed

    def changes(self) -> Iterator[tuple[int, pb.FileChange]]:
        return ((at, change) for at, _, change in self.changed)
