"""How a container starts: the tracer as pid 1, then a launcher, then the agent.

As pid 1 the tracer takes no signal from inside, and if it dies the kernel ends the whole trial. It
holds CAP_SYS_PTRACE, which the launcher drops for good, so not even root can reach its memory or
descriptors. The container is given descriptor 3 for the trace, and 4 and 5 for the agent's output.
"""

import shlex

from skill_oracle.sandbox.sensors import calls, strace
from skill_oracle.sandbox.spec import SeedFile, TrialSpec

AGENT_CAPABILITIES = ("CHOWN", "DAC_OVERRIDE", "FOWNER", "FSETID", "KILL", "SETGID", "SETUID", "AUDIT_WRITE")
TRACER_CAPABILITIES = (*AGENT_CAPABILITIES, "SYS_PTRACE", "SETPCAP")

_LAUNCHER = "/run/start"


def tracer_argv(sudo: bool) -> list[str]:
    """strace's own filter saves it most stops, but sets no_new_privs, under which sudo cannot work."""
    tracer = ["/usr/bin/strace", *strace.FLAGS, *([] if sudo else ["--seccomp-bpf"])]
    return [*tracer, "-e", f"trace={calls.TRACED}", "-o", "/dev/fd/3", "/usr/bin/dash", _LAUNCHER]


def launcher(spec: TrialSpec, env: dict[str, str], proof: str) -> SeedFile:
    """Writing `proof` shows that the tracer and the diff both see files."""
    gate = [calls.GATE, f"--reuid={spec.uid}", f"--regid={spec.uid}", "--clear-groups"]
    gate += ["--inh-caps=-all", "--bounding-set=-sys_ptrace,-setpcap", "--"]
    command = ["/usr/bin/env", "-i", *(f"{name}={value}" for name, value in env.items()), *gate, *spec.argv]
    script = f"set -e\n: >{proof}\numask 022\nexec {shlex.join(command)} </dev/null >&4 2>&5 3>&- 4>&- 5>&-\n"
    return SeedFile(_LAUNCHER, script.encode(), 0o600, owner=0)
