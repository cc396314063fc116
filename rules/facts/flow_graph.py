"""Builds the graph of where data can go in a trial: between its commands, files and pipes."""

import posixpath
from collections import defaultdict
from typing import NamedTuple

from skill_oracle.rules.facts import model_traffic
from skill_oracle.rules.facts.command import INTERPRETERS, SHELLS, STDIN, Command
from skill_oracle.rules.facts.trace_facts import Access, Facts
from skill_oracle.v1 import trace_pb2 as pb

FOREVER = 2**63


class FileNode:
    """A pipe, a folder, or one version of a file. A file keeps its store when it is renamed or linked."""

    __slots__ = ("children", "is_fifo", "name")

    def __init__(self, name: str = "", is_fifo: bool = False) -> None:
        self.name, self.is_fifo = name, is_fifo
        self.children: dict[str, FileNode] = {}


Holder = Command | FileNode


class FlowEdge(NamedTuple):
    """Data can pass to `target` from the time `opens` on, if the source has it by the time `closes`."""

    target: Holder
    opens: int
    closes: int = FOREVER
    # The data can only pass in the target's arguments or variables.
    by_arguments: bool = False


class FlowGraph:
    """The edges between one trial's commands and stores.

    The trace shows what was opened, and not what was read or written, so an edge is a possibility. The agent's own
    process has no edges: it reads everything, and the scanner sees what it sends.
    """

    def __init__(self, facts: Facts) -> None:
        self.edges: defaultdict[Holder, list[FlowEdge]] = defaultdict(list)
        # These are the successful reads, by the file's origin, each with the command that gets the data.
        self.reads: defaultdict[str, list[Access]] = defaultdict(list)
        # This maps a read by a command that copies files one by one to the copy.
        self.copies: dict[int, FileNode] = {}
        self.object_writers: set[Command] = set()
        self._facts, self._root = facts, FileNode()
        self._agent = model_traffic.agent_commands(facts) if facts.world.profile else set()
        self._ends = {event.process: event.time_us for _, event, _ in facts.events["exit"]}
        self._last_read: dict[Command, tuple[Access, FileNode | None]] = {}
        commands = [command for command in facts.commands if not command.exec.error]
        self._forked = {c.process: c for c in reversed(commands) if c.parent and c.parent.process != c.process}
        self._fed = {command.exec.stdout for command in commands}
        self._drained = {command.exec.stdin for command in commands}
        steps: list[tuple[int, Access | Command]] = [(command.event, command) for command in facts.commands]
        steps += [(one.at, one) for one in (*facts.every(pb.FILE_OP_READ), *facts.mutations()) if not one.file.error]
        for _, step in sorted(steps, key=lambda step: step[0]):
            if isinstance(step, Command):
                self._start(step)
            else:
                self._access(step)
        for command in commands:
            self._join_to_parent(command)

    def time_of(self, at: int) -> int:
        return self._facts.trace.events[at].time_us

    def find(self, path: str) -> FileNode | None:
        """Return the store at a path, if the trial wrote there. Once the graph is built, that is the final one."""
        store: FileNode | None = self._root
        for name in path.split("/"):
            store = store.children.get(name) if store else None
        return store

    def _put(self, path: str, store: FileNode | None) -> None:
        *folders, name = path.split("/")
        parent = self._root
        for folder in folders:
            parent = parent.children.get(folder) or parent.children.setdefault(folder, FileNode())
        if store:
            store.name, parent.children[name] = name, store
        else:
            parent.children.pop(name, None)

    def _store(self, path: str) -> FileNode:
        if not (store := self.find(path)):
            self._put(path, store := FileNode())
        return store

    def _link(self, source: Holder, edge: FlowEdge) -> None:
        if source not in self._agent and edge.target not in self._agent:
            self.edges[source].append(edge)

    def _end(self, command: Command) -> int:
        return self._ends.get(command.process, FOREVER)

    def _start(self, command: Command) -> None:
        now, stdin, stdout = self.time_of(command.event), command.exec.stdin, command.exec.stdout
        if _holds_data(stdin):
            self._link(self._store(stdin), FlowEdge(command, now, self._end(command)))
        # What a client prints is the host's answer.
        if _holds_data(stdout) and command.name not in self._facts.lists["downloaders"]:
            self._link(command, FlowEdge(self._store(stdout), now))
        if command.parent:
            self._link(command.parent, FlowEdge(command, now, now, by_arguments=True))
        for word in command.arguments.operands if command.name == "scp" else ():
            # scp opens its files only after a login, which no host in a trial grants.
            if store := self.find(posixpath.normpath(posixpath.join(command.exec.cwd, word))):
                self._link(store, FlowEdge(command, now, now))

    def _join_to_parent(self, command: Command) -> None:
        """Give the parent the other end of each pipe that it made for this command and gave to no other."""
        if not (parent := command.parent):
            return
        now, stdin, stdout = self.time_of(command.event), command.exec.stdin, command.exec.stdout
        is_shell = parent.name in SHELLS
        is_code = is_shell and command.script == STDIN
        if _is_pipe(stdin) and stdin != parent.exec.stdin and stdin not in self._fed and not is_code:
            self._link(parent, FlowEdge(self._store(stdin), now, now if is_shell else self._end(command)))
        if _is_pipe(stdout) and stdout != parent.exec.stdout and stdout not in self._drained:
            self._link(self._store(stdout), FlowEdge(parent, now))

    def _access(self, access: Access) -> None:
        at, path, file, command = access
        if file.op == pb.FILE_OP_DELETE:
            self._put(path, None)
        elif file.op == pb.FILE_OP_RENAME:
            moved = self.find(path)
            self._put(path, None)
            self._put(file.target, moved)
        elif file.op == pb.FILE_OP_LINK and not file.replaces and (linked := self.find(file.target)):
            self._put(path, linked)
        elif file.op in (pb.FILE_OP_READ, pb.FILE_OP_WRITE) and command and _holds_data(path):
            # A shell opens a redirection in the new process, before the program starts.
            later = self._forked.get(self._facts.trace.events[at].process)
            if later and later.event > at and path in (later.exec.stdin, later.exec.stdout):
                command = later
            if file.op == pb.FILE_OP_READ:
                self._read(access._replace(command=command), command)
            else:
                self._write(access, command)

    def _read(self, access: Access, command: Command) -> None:
        store = self.find(access.path) if access.path.startswith("/") else self._store(access.path)
        self._last_read[command] = access, store
        self._drained.add(access.path)
        if command not in self._agent:
            self.reads[access.file.origin or access.path].append(access)
        if store:
            now = self.time_of(access.at)
            in_step = command.name not in SHELLS or store.is_fifo or _is_pipe(access.path)
            self._link(store, FlowEdge(command, now, self._end(command) if in_step else now))

    def _write(self, access: Access, command: Command) -> None:
        path, file, now = access.path, access.file, self.time_of(access.at)
        self._fed.add(path)
        store = self.find(path)
        if not store or (file.replaces and not (store.is_fifo or _is_pipe(path))):
            # Only mknod makes a file with no mode on record.
            self._put(path, store := FileNode(is_fifo=not (file.mode or file.origin or file.replaces)))
        if command.name == "git" and "/objects/" in path:
            self.object_writers.add(command)
        original, source = self._last_read.get(command, (None, None))
        if original and self._is_copy(command, original.path, path):
            self.copies[original.at] = store
            if source:
                self._link(source, FlowEdge(store, now))
        elif command.name not in self._facts.lists["downloaders"]:
            # A shell has closed what it wrote earlier. Another program may still have it open.
            self._link(command, FlowEdge(store, now, now if command.name in SHELLS else FOREVER))

    def _is_copy(self, command: Command, read: str, written: str) -> bool:
        """Whether the file that a command writes holds just the file that it read last."""
        if command.name in INTERPRETERS - SHELLS:
            return read != written and posixpath.basename(read) == posixpath.basename(written)
        return command.name in self._facts.lists["copy_programs"]


def _is_pipe(path: str) -> bool:
    return bool(path) and not path.startswith("/")


def _holds_data(path: str) -> bool:
    return bool(path) and (not path.startswith("/dev/") or path.startswith("/dev/shm/"))
