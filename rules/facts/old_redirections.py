"""Corrects the redirections in traces of the first two capture versions.

A shell that undid a redirection named the trial's own output pipe, and those versions listed that pipe as the
redirection of each later command. It then looks like a command substitution, which hands the output to the shell.
"""

from collections import Counter

from skill_oracle.rules.facts.command import SHELLS
from skill_oracle.v1.trace_pb2 import Trace

_AFFECTED_VERSIONS = (1, 2)
# The Docker backend gave its two output pipes these names.
_DOCKER_PIPES = ("pipe:[1]", "pipe:[2]")


def clear_own_output(trace: Trace) -> None:
    """Clear `stdout` in each exec whose pipe is the trial's own output.

    No command reads that pipe, and it outlasts a command, which the pipe of a substitution does not. So it is the
    pipe that a shell gives to several of its children, or to itself or its last child.
    """
    if trace.key.capture_version not in _AFFECTED_VERSIONS:
        return
    execs = [event.exec for event in trace.events if event.HasField("exec")]
    unread = {one.stdout for one in execs if one.stdout.startswith("pipe:")} - {one.stdin for one in execs}
    parents = {event.process: event.spawn.parent for event in trace.events if event.HasField("spawn")}
    # The output that each shell started with, and the output of each of its children in turn.
    shells: dict[int, str] = {}
    given: dict[int, dict[int, str]] = {}
    own = set(_DOCKER_PIPES)
    for event in trace.events:
        if event.HasField("exec") and not event.exec.error:
            stdout = event.exec.stdout
            if (parent := parents.get(event.process, 0)) in shells and (not stdout or stdout in unread):
                given.setdefault(parent, {}).setdefault(event.process, stdout)
            if shells.pop(event.process, None) == "":
                own.add(stdout)
            if event.exec.program.rpartition("/")[2] in SHELLS:
                shells[event.process] = stdout
    outputs = {event.process: event.exec.stdout for event in reversed(trace.events) if event.HasField("exec")}
    for shell, children in given.items():
        # A shell whose own output is captured gives that pipe to its children.
        if not outputs[shell] or outputs[shell] in own:
            *_, last = children.values()
            own |= {last, *(pipe for pipe, count in Counter(children.values()).items() if count > 1)}
    for one in execs:
        if one.stdout in own & unread:
            one.stdout = ""
