"""Corrects the redirections in traces of the first two capture versions.

A shell that undid a redirection named the trial's own output pipe, and those versions listed that pipe as the
redirection of each later command. It then looks like a command substitution, which hands the output to the shell.
"""

from collections import Counter
from dataclasses import dataclass, field

from skill_oracle.rules.facts.command import SHELLS
from skill_oracle.v1.trace_pb2 import FILE_OP_WRITE, Trace

_AFFECTED_VERSIONS = (1, 2)
# The Docker backend gave its two output pipes these names.
_DOCKER_PIPES = ("pipe:[1]", "pipe:[2]")


@dataclass
class _Shell:
    stdout: str
    # The output of each child, by its process, in the order of their starts.
    given: dict[int, str] = field(default_factory=dict)
    # It opened a file for a command of its own, so it has undone a redirection.
    has_written: bool = False

    def lasting(self, unread: set[str]) -> set[str]:
        """Return the pipes that outlast a command, which the pipe of a substitution does not."""
        outputs = list(self.given.values())
        if self.has_written:
            outputs = [one for one in outputs if not one or one in unread]
        return {*outputs[-1:], *(pipe for pipe, count in Counter(outputs).items() if count > 1)}


def clear_own_output(trace: Trace) -> None:
    """Clear `stdout` in each exec whose pipe is the trial's own output, as far as the trace tells.

    No command reads that pipe, and a shell gives it to several of its children, to its last child or to itself.
    """
    if trace.key.capture_version not in _AFFECTED_VERSIONS:
        return
    execs = [event.exec for event in trace.events if event.HasField("exec")]
    unread = {one.stdout for one in execs if one.stdout.startswith("pipe:")} - {one.stdin for one in execs}
    parents = {event.process: event.spawn.parent for event in trace.events if event.HasField("spawn")}
    own = set(_DOCKER_PIPES)
    running: dict[int, _Shell] = {}
    shells: list[_Shell] = []
    for event in trace.events:
        process = event.process
        if event.file.op == FILE_OP_WRITE and not event.file.error and process in running:
            running[process].has_written = True
        elif event.HasField("exec") and not event.exec.error:
            if parent := running.get(parents.get(process, 0)):
                parent.given.setdefault(process, event.exec.stdout)
            if replaced := running.pop(process, None):
                replaced.given[process] = event.exec.stdout
            if event.exec.program.rpartition("/")[2] in SHELLS:
                shells.append(running.setdefault(process, _Shell(event.exec.stdout)))
    for shell in shells:
        # A shell whose own output is captured gives that pipe to its children.
        if not shell.stdout or shell.stdout in own:
            own |= shell.lasting(unread) & unread
    own &= unread
    for one in execs:
        if one.stdout in own:
            one.stdout = ""
