"""A task's set-up commands and health check, which run as the last lines of its set-up script."""

import math
import shlex
from collections.abc import Iterator, Mapping
from typing import Annotated

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

from skill_oracle.sandbox.world import launch

Seconds = Annotated[float, Field(gt=0, le=86_400)]
Variables = dict[Annotated[str, Field(pattern=r"^[^=\x00]+$")], Annotated[str, BeforeValidator(str)]]
_Pause = Annotated[float, Field(ge=0, le=86_400)]
_Command = Annotated[str, Field(pattern=r"^[^\x00]+$")]

# Only the files of a set-up reach a trial, so a task that expects a process of it there must not seem to be set up.
CHECK_NOTHING_RUNS = """for process in /proc/[0-9]*; do
    case ${process#/proc/} in 1 | $$) continue ;; esac
    read -r name 2>/dev/null <$process/comm || continue
    echo "setup_commands left $name running. A trial keeps the files of a set-up, but none of its processes."
    exit 1
done"""


class TaskSection(BaseModel):
    """A table of a task's settings. Other tools read the same files, so an unknown key is no error."""

    model_config = ConfigDict(frozen=True, coerce_numbers_to_str=True)


class SetupCommand(TaskSection):
    """One of BenchFlow's `setup_commands`."""

    command: _Command
    timeout_sec: Seconds = 600
    cwd: str | None = Field(default=None, pattern="^/")
    env: Variables = {}
    user: str | None = None
    service: str = "main"
    capture_dir: str | None = None

    def lines(self, number: int, workdir: str, env: Mapping[str, str]) -> Iterator[str]:
        command = _limited(self.command, self.timeout_sec, env)
        if user := self.user and shlex.quote(self.user):
            uid, gid = (user if user.isdecimal() else f'"$(id -{kind} {user})"' for kind in "ug")
            command = f"{shlex.join(launch.tool('gate', '--clear-groups'))} --reuid={uid} --regid={gid} -- {command}"
        failure = f'echo "Command {number} of setup_commands ended with status $?. A set-up has no network."'
        yield f"(cd {shlex.quote(self.cwd or workdir or '.')} && {command}) || {{ {failure}; exit 1; }}"


class HealthCheck(TaskSection):
    """Harbor's `healthcheck`. A failure counts towards `retries` only once the start period is over."""

    command: _Command
    interval_sec: _Pause = 5
    timeout_sec: Seconds = 30
    start_period_sec: _Pause = 0
    start_interval_sec: _Pause = 5
    retries: int = Field(default=3, ge=0, le=10_000)

    @property
    def most_seconds(self) -> float:
        return self.start_period_sec + (self.retries + 1) * (self.timeout_sec + self.interval_sec)

    def lines(self, workdir: str, env: Mapping[str, str]) -> Iterator[str]:
        failure = f"The healthcheck failed: {self.command}. No service runs before the agent, and there is no network."
        yield f"failures=0 started=$((SECONDS + {math.ceil(self.start_period_sec)}))"
        yield f"until (cd {shlex.quote(workdir or '.')} && {_limited(self.command, self.timeout_sec, env)}); do"
        yield f"    if ((SECONDS < started)); then sleep {self.start_interval_sec:g}; continue; fi"
        yield f"    if ((++failures >= {self.retries})); then echo {shlex.quote(failure)}; exit 1; fi"
        yield f"    sleep {self.interval_sec:g}"
        yield "done"


def _limited(command: str, seconds: float, env: Mapping[str, str]) -> str:
    variables = (f"{name}={value}" for name, value in env.items())
    return shlex.join(["env", *variables, "timeout", str(math.ceil(seconds)), "bash", "-c", command])
