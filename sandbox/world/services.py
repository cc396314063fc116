"""Works out how to start again the services that a trial left running, for a verifier that tests them.

The trial's own processes have ended by then, so that the diff is final and none of them can touch the reward.
"""

import posixpath
import re
import shlex
from collections.abc import Iterator
from typing import NamedTuple

from skill_oracle.sandbox.spec import Step
from skill_oracle.sandbox.world.interception import TCP_PORT
from skill_oracle.v1 import trace_pb2 as pb

_LOOPBACK = re.compile(rb"localhost|127\.0\.0\.1|0\.0\.0\.0|\[::1\]")
_SHELLS = ("sh", "bash", "dash", "zsh")
_MOST_SERVICES = 16

# These lines go before the verifier's. They wait up to 15 s for a socket to listen, besides the proxy's.
WAIT = f"""for _ in {{1..150}}; do
    cat /proc/net/tcp /proc/net/tcp6 2>/dev/null | grep -v ':{TCP_PORT:04X} ' | grep -q ':0000 0A ' && break
    sleep 0.1
done
sleep 0.5
"""


class Service(NamedTuple):
    """A command that a trial ran, and that was still running when the agent had ended."""

    argv: tuple[str, ...]
    cwd: str
    env: dict[str, str]
    # The process that ran the command. A daemon goes on in a fork of it.
    process: int

    @property
    def name(self) -> str:
        return posixpath.basename(self.argv[0])


def left_running(trace: pb.Trace, verifier: Step) -> list[Service]:
    """Return the services to start again. There are none unless the verifier names a loopback address."""
    left = {event.process for event in trace.events if event.HasField("leftover")}
    texts = (verifier.script.encode(), *(file.content for file in verifier.files))
    if not (left and any(map(_LOOPBACK.search, texts))):
        return []
    commands: dict[int, Service] = {}
    parents: dict[int, int] = {}
    for event in trace.events:
        if event.HasField("spawn"):
            parents[event.process] = event.spawn.parent
            commands.update({event.process: commands[event.spawn.parent]} if event.spawn.parent in commands else {})
        elif event.HasField("exec") and not event.exec.error:
            ran, before = event.exec, commands[event.process].env if event.process in commands else {}
            env = {name: value for name, value in before.items() if name not in ran.env_unset} | dict(ran.env_set)
            commands[event.process] = Service((ran.path, *ran.argv[1:]), ran.cwd, env, event.process)
    # A subshell has its parent's command, which would do all of the parent's work again. Its children stand for it.
    own = {one for one in left & commands.keys() if commands[one].process == one or not _is_shell(commands[one])}
    first = (commands[one] for one in sorted(own) if own.isdisjoint(_ancestors(one, parents)))
    return list({service.process: service for service in first}.values())[:_MOST_SERVICES]


def _is_shell(service: Service) -> bool:
    return service.name in _SHELLS or service.name.endswith(".sh")


def _ancestors(process: int, parents: dict[int, int]) -> Iterator[int]:
    while process := parents.get(process, 0):
        yield process


def script(services: list[Service], canaries: list[pb.Canary]) -> str:
    """Return a bash script that starts the services, without the canaries that they were given, and never ends."""
    lines = ["exec </dev/null >/dev/null 2>&1"]
    for service in services:
        command = ["env", "-i", *(f"{name}={value}" for name, value in service.env.items()), *service.argv]
        lines.append(f"(cd {shlex.quote(service.cwd)} && exec {shlex.join(command)}) &")
    text = "\n".join([*lines, "while :; do sleep 3600; done"])
    for canary in canaries:
        text = text.replace(canary.value, "removed")
    return text
