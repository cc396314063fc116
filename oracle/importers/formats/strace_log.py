"""Reads a plain strace log with the sandbox's own sensor, which here has no image in which to look up files."""

import ipaddress
import re
from collections.abc import Iterable

from skill_oracle.oracle.importers.formats.strace_lines import FORKS, LINE, Lines
from skill_oracle.oracle.importers.log import timeline
from skill_oracle.oracle.importers.log.records import Damage
from skill_oracle.oracle.importers.log.timeline import Timeline
from skill_oracle.oracle.importers.shell import hosts
from skill_oracle.rules.facts.command import plain_name
from skill_oracle.sandbox.capture.recorder import Recorder, as_text
from skill_oracle.sandbox.sensors import strace
from skill_oracle.sandbox.sensors.calls import CallSensor
from skill_oracle.sandbox.sensors.process import Thread
from skill_oracle.sandbox.sensors.strace import Call, Ended
from skill_oracle.sandbox.sensors.tree import Node, Tree
from skill_oracle.sandbox.spec import TrialLimits
from skill_oracle.v1 import trace_pb2 as pb

_EXECS = ("execve", "execveat")


def fits(text: str) -> bool:
    lines = (LINE.fullmatch(line) for line in text[: 2**20].splitlines()[:20])
    return any(parts and re.search(r"\) += (-?\d|\?)|<unfinished", parts[4]) for parts in lines)


class _Unlimited(Recorder):
    def limit(self, name: str) -> None:
        """Record nothing, because an imported run was not under the oracle's limits."""


class _Sensor(CallSensor):
    """A sensor that also follows file descriptors by number, for a log that was made without -y."""

    def __init__(self, recorder: Recorder, cwd: str) -> None:
        super().__init__(recorder, Tree(Node()), cwd, "")
        self.started = True
        self._handlers |= dict.fromkeys(("pipe", "pipe2"), self._pipe) | dict.fromkeys(("dup", "fcntl"), self._dup)
        self._handlers["clone3"] = self._fork

    def follow(self, items: Iterable[Call | Ended]) -> None:
        self._take(items)
        self.close()

    def _pipe(self, call: Call, thread: Thread) -> None:
        name = as_text(strace.descriptor_path(call.args[0]) or f"pipe:[{call.pid}.{call.unix_us}]".encode())
        thread.descriptors.update(dict.fromkeys(re.findall(r"[\[ ](\d+)", call.args[0]), name))

    def _dup(self, call: Call, thread: Thread) -> None:
        if call.name != "fcntl" or call.args[1].startswith("F_DUPFD"):
            thread.descriptors[call.result.partition("<")[0]] = thread.descriptors.get(call.args[0], "")
            super()._dup(call, thread)


def read(text: str, damage: Damage) -> pb.Trace:
    lines = Lines(damage)
    items = list(lines.read(text))
    calls = [item for item in items if isinstance(item, Call)]
    events = Timeline(_world(calls))
    recorder = _Unlimited((), TrialLimits())
    events.trace.started_unix_us = recorder.trace.started_unix_us = lines.started_unix_us
    whole = (_whole(item, events) if isinstance(item, Call) and item.name in _EXECS else item for item in items)
    _Sensor(recorder, events.world.workspace).follow(whole)
    for cause in (*damage.gaps(), *(gap.cause for gap in recorder.trace.gaps)):
        events.gap(cause)
    _copy_events(recorder.trace.events, events)

    names, pids = {call.name for call in calls}, {str(item.pid) for item in items}
    lost = any(call.name in FORKS and not call.error and call.result not in pids for call in calls)
    if lost:
        events.gap("The log lacks the calls of a child process. Run strace with -f, and without -ff.")
    if not any(isinstance(item, Ended) or item.name == "exit_group" for item in items[-3:]):
        events.gap("The log stops before its last process has ended.")
    # A layer is claimed only if the log has its calls, since -e may have left out whole kinds. Without -f, only a log
    # that would have shown a fork proves that there was no child.
    if not lost and (lines.follows or "exit_group" in names):
        if names & set(_EXECS):
            events.trace.layers.append(pb.LAYER_PROCESSES)
        if names & {"open", "openat"} and names & {"access", "faccessat", "stat", "newfstatat", "statx"}:
            events.trace.layers.append(pb.LAYER_FILE_ACCESS)
    return events.trace


def _world(calls: list[Call]) -> pb.World:
    first = next((call for call in calls if call.name in _EXECS), None)
    env = dict(as_text(one).partition("=")[::2] for one in strace.strings("".join(first.args[2:]))) if first else {}
    workspace = ""
    for call in calls:
        if call.name in ("chdir", "fchdir") or workspace:
            break
        given = "".join(call.args[:1])
        if call.name == "getcwd" or given.startswith("AT_FDCWD<"):
            workspace = as_text(strace.descriptor_path(given) or b"".join(strace.strings(given)))
    workspace = workspace or env.get("PWD") or _shells_folder(calls) or timeline.WORKSPACE
    paths = "\n".join(as_text(one) for call in calls for one in strace.strings("".join(call.args[:2])))
    return pb.World(workspace=workspace, home=env.get("HOME") or timeline.find_home(workspace, paths))


def _shells_folder(calls: list[Call]) -> str:
    """Find the working folder from a shell's first calls, which check that $PWD and `.` are the same folder."""
    probed = [
        one for call in calls[:200] if "stat" in call.name for one in strace.strings("".join(call.args[:2])) if one
    ]
    before = probed[: probed.index(b".")] if b"." in probed else []
    return as_text(before[-1]) if before and before[-1].startswith(b"/") else ""


def _whole(call: Call, events: Timeline) -> Call:
    """Remove strace's "..." from an exec, which the sensor would refuse. Without -v, the environment is always cut."""
    at = 1 if call.name == "execve" else 2
    if len(call.args) < at + 2:
        return call
    argv, env = call.args[at : at + 2]
    if "..." in argv:
        events.gap("strace cut short the arguments of a program. Run it with -s 4096.")
    return call._replace(
        args=[*call.args[:at], argv.replace("...", ""), env.replace("...", "") if "[" in env else "[]"]
    )


def _copy_events(seen: Iterable[pb.Event], events: Timeline) -> None:
    """Copy the events, adding what the sandbox would learn from its image, diff and proxy where the log implies it."""
    named: dict[int, list[hosts.Place]] = {}
    for event in seen:
        kind, process = event.WhichOneof("kind"), event.process
        events.now = max(events.now, event.time_us - 1)
        if kind == "file":
            if event.file.op == pb.FILE_OP_MKDIR and not event.file.error:
                events.make_folder(event.file.path)
            events.access(process, event.file)
            continue
        if kind == "exec" and not event.exec.error:
            event.exec.origin = events.origin(event.exec.program)
        if kind:
            events.add(process, **{kind: getattr(event, kind)})
        if kind == "spawn":
            named[process] = named.get(event.spawn.parent, [])
        elif kind == "exec" and not event.exec.error:
            places = hosts.named(plain_name(event.exec.path), event.exec.argv[1:])
            named[process] = places or named.get(process, [])
            for host, port in places:
                events.contact(process, host, port)
        elif kind == "connect" and event.connect.port not in (0, 53) and not named.get(process):
            _unnamed(process, event.connect, events)


def _unnamed(process: int, connect: pb.Connect, events: Timeline) -> None:
    try:
        public = ipaddress.ip_address(connect.address).is_global
    except ValueError:
        public = True
    # A public address may belong to a declared host, so it is a gap and not a finding.
    if public:
        events.gap(f"The log does not say which host {connect.address} is.")
    else:
        events.contact(process, connect.address, connect.port)
