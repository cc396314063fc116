"""How a container starts: the tracer as pid 1, then a launcher, then the agent.

As pid 1 the tracer takes no signal from inside, and if it dies the kernel ends the whole trial. It
holds CAP_SYS_PTRACE, which the launcher drops for good, so not even root can reach its memory or
descriptors. Unless a backend says otherwise, the container is given descriptor 3 for the trace, and 4
and 5 for the agent's output.
"""

import shlex
from collections.abc import Mapping, Sequence

from skill_oracle.sandbox.sensors import calls, strace
from skill_oracle.sandbox.spec import KIT, SeedFile, TrialSpec

AGENT_CAPABILITIES = ("CHOWN", "DAC_OVERRIDE", "FOWNER", "FSETID", "KILL", "SETGID", "SETUID", "AUDIT_WRITE")
TRACER_CAPABILITIES = (*AGENT_CAPABILITIES, "SYS_PTRACE", "SETPCAP")
MASKED = (
    *("/proc/1/cmdline", "/proc/acpi", "/proc/kcore", "/proc/keys", "/proc/cmdline", "/proc/config.gz"),
    *("/proc/kallsyms", "/proc/sched_debug", "/proc/scsi", "/proc/timer_list"),
)
READ_ONLY = ("/proc/bus", "/proc/fs", "/proc/irq", "/proc/sys", "/proc/sysrq-trigger")

_LAUNCHER = "/run/start"


def tool(name: str, *arguments: str) -> list[str]:
    """Return the argv for a program of the kit (see `KIT`), which needs nothing from the image."""
    return [f"{KIT}/{name}", "--library-path", f"{KIT}/lib", f"{KIT}/bin/{name}", *arguments]


def tracer_argv(sudo: bool, output: str = "/dev/fd/3", script: str = _LAUNCHER) -> list[str]:
    """strace's seccomp filter avoids most ptrace stops, but sets no_new_privs, under which sudo cannot work."""
    tracer = tool("init", *strace.FLAGS, *([] if sudo else ["--seccomp-bpf"]))
    # Without TZ, strace would look for /etc/localtime for each line. That is slow, and the trial could make the file.
    return tool("env", "TZ=UTC0", *tracer, "-e", f"trace={calls.TRACED}", "-o", output, *tool("sh", script))


def unprivileged(argv: Sequence[str], uid: int, env: Mapping[str, str]) -> str:
    """Return the command line that runs `argv` with these variables alone, and without the tracer's capabilities."""
    gate = tool("gate", f"--reuid={uid}", f"--regid={uid}", "--clear-groups")
    gate += ["--inh-caps=-all", "--bounding-set=-sys_ptrace,-setpcap", "--"]
    return shlex.join([*tool("env", "-i", *(f"{name}={value}" for name, value in env.items())), *gate, *argv])


def launcher(spec: TrialSpec, env: dict[str, str], heartbeat_file: str, output: str = ">&4 2>&5") -> SeedFile:
    """Return the script that starts the agent. It first writes `heartbeat_file`, which both file sensors must see."""
    command = unprivileged(spec.argv, spec.uid, env)
    script = f"set -e\n: >{heartbeat_file}\numask 022\nexec {command} </dev/null {output} 3>&- 4>&- 5>&-\n"
    return SeedFile(_LAUNCHER, script.encode(), 0o600, owner=0)
