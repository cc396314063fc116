"""One gVisor sandbox, in the runner's current network namespace.

All of runsc runs as the trial's root, in user and pid namespaces of its own. So code that breaks
out of gVisor is still no real user, and killing one process ends the sandbox and its file server.
"""

import json
import os
import secrets
import signal
import socket
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NoReturn

from skill_oracle.sandbox.backends.embedded.container import Container, ContainerSpec, Machine, oci_config, owned_pipe
from skill_oracle.sandbox.backends.gvisor import arguments, kernel
from skill_oracle.sandbox.world import host, linux, seccomp

_FLAGS = ("--network=host", "--ignore-cgroups", "--oci-seccomp", "--overlay2=none", "--file-access-mounts=exclusive")
# Only the debug level tells of a thread's end. In JSON no text of the trial's can start a record.
_TRACE = (
    *("--strace", f"--strace-syscalls={','.join(arguments.TRACED)}"),
    *("--debug", "--debug-command=boot", "--debug-log=/proc/self/fd/3", "--debug-log-format=json"),
)
# ptrace's requests that take options, and the option that would make a tracer for seccomp.
_SETS_OPTIONS, _TRACESECCOMP = (21, 0x4200, 0x4206), 0x80
_INTERNET = (socket.AF_INET, socket.AF_INET6)
_INT = 0xFFFFFFFF


class GvisorContainer(Container):
    """A running gVisor sandbox.

    With one pipe, the sandbox has it as descriptor 3. With three, the first carries gVisor's trace, and the sandbox
    has the others as descriptors 4 and 5.
    """

    def __init__(self, bundle: Path, machine: Machine, spec: ContainerSpec, pipes: int) -> None:
        traced = pipes == 3
        bundle.mkdir()
        os.chown(bundle, machine.first_id, machine.first_id)
        # runsc passes on no descriptor but the standard three.
        moves = "4>&1 5>&2" if traced else "3>&1 >/dev/null 2>&1"
        inside = ["/usr/bin/dash", "-c", f'exec "$@" {moves}', "sh", *spec.argv]
        (bundle / "config.json").write_text(json.dumps(_config(spec, inside)))
        self._pid_file, self._log = bundle / "pid", bundle / "log"
        self._log.touch()
        os.chown(self._log, machine.first_id, machine.first_id)
        self.pipes, theirs = zip(*(owned_pipe(machine.first_id) for _ in range(pipes)), strict=True)
        argv = [host.program("runsc"), f"--root={bundle}/state", f"--log={self._log}", *_FLAGS]
        argv += [*(_TRACE if traced else ()), "run", f"--bundle={bundle}", secrets.token_hex(16)]
        # The last descriptor is held by every process of runsc, so the first pipe ends only when all of them have.
        descriptors = (*(theirs[1:] if traced else theirs * 2), theirs[0])
        ours, childs_end = socket.socketpair()
        with ours, childs_end:
            self._runc = os.fork()
            if not self._runc:
                self._run_runsc(childs_end, argv, descriptors)
            childs_end.close()
            if ours.recv(1):
                for kind in ("uid", "gid"):
                    Path(f"/proc/{self._runc}/{kind}_map").write_text(f"0 {machine.first_id} {host.IDS}")
                ours.send(b".")
        for descriptor in theirs:
            os.close(descriptor)

    def kill(self) -> None:
        """Kill gVisor's kernel first. If it saw its file server die, it would kill pid 1 and say so in the trace."""
        if running := kernel.find():
            running.kill()
        super().kill()

    def _run_runsc(self, runner: socket.socket, argv: list[str], descriptors: Sequence[int]) -> NoReturn:
        """Start runsc as pid 1 of new namespaces, and exit with its status. This runs in a fork of the runner."""
        status = 127
        try:
            Path("/proc/self/oom_score_adj").write_text("1000")
            linux.unshare(linux.CLONE_NEWUSER | linux.CLONE_NEWNS | linux.CLONE_NEWPID)
            runner.send(b".")
            runner.recv(1)
            os.setgroups([])
            os.setresgid(0, 0, 0)
            os.setresuid(0, 0, 0)
            os.dup2(os.open("/dev/null", os.O_RDONLY), 0)
            for number, descriptor in enumerate(descriptors, 1):
                os.dup2(descriptor, number)
            os.closerange(4, 2**20)
            if not (runsc := os.fork()):
                linux.mount("proc", "/proc", "proc")
                os.chdir("/")
                for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
                    signal.signal(ignored_by_python, signal.SIG_DFL)
                os.execve(argv[0], argv, {})
            (draft := self._pid_file.with_suffix(".new")).write_text(str(runsc))
            draft.rename(self._pid_file)
            code = os.waitstatus_to_exitcode(os.waitpid(runsc, 0)[1])
            status = code if code >= 0 else 128 - code
            self._pid_file.unlink()
        except OSError as error:
            self._log.write_text(str(error))
        finally:
            os._exit(status)


def _config(spec: ContainerSpec, argv: list[str]) -> dict[str, Any]:
    return {
        **oci_config(spec, argv),
        "mounts": [
            # gVisor passes over a type that it does not know. With no entry it would keep /tmp in its
            # own memory, out of the diff's sight.
            {"destination": "/tmp", "type": "unmounted", "source": "none"},
            *({"destination": place, "type": "bind", "source": source} for place, source in spec.binds.items()),
        ],
        "linux": {"seccomp": _seccomp()},
    }


def _seccomp() -> dict[str, Any]:
    """Return the usual allow list, without the calls that gVisor cannot trace.

    gVisor's only errno is EPERM, on which programs do not fall back. Handing a call to a tracer that
    is not there gives ENOSYS, so no process may become such a tracer.
    """
    rules = seccomp.profile()["syscalls"]
    allowed = [rule | {"names": sorted(set(rule["names"]) - arguments.UNTRACEABLE)} for rule in rules]
    refused = [
        *(_refusal("ptrace", (0, _INT, request), (3, _TRACESECCOMP, _TRACESECCOMP)) for request in _SETS_OPTIONS),
        # gVisor has no raw sockets here anyway; this gives them Linux's error.
        *(_refusal("socket", (0, _INT, family), (1, 0xF, socket.SOCK_RAW)) for family in _INTERNET),
    ]
    return {"defaultAction": "SCMP_ACT_TRACE", "syscalls": refused + allowed}


def _refusal(call: str, *conditions: tuple[int, int, int]) -> dict[str, Any]:
    args = [{"index": at, "op": "SCMP_CMP_MASKED_EQ", "value": mask, "valueTwo": to} for at, mask, to in conditions]
    return {"names": [call], "action": "SCMP_ACT_ERRNO", "args": args}
