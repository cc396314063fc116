"""One runc container, in the runner's current network namespace."""

import contextlib
import fcntl
import json
import os
import secrets
import selectors
import signal
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from multiprocessing.connection import Connection
from pathlib import Path
from typing import TYPE_CHECKING, Any

from skill_oracle.sandbox.runner.crowding import UncrowdedClock, others_in_namespace
from skill_oracle.sandbox.spec import TrialLimits
from skill_oracle.sandbox.world import host, launch, linux, seccomp
from skill_oracle.sandbox.world.seeds import HOSTNAME

# The oracle's own process imports this module, and would spend a third of its start on loading the proxy.
if TYPE_CHECKING:
    from skill_oracle.sandbox.proxy.link import NetworkSensor

_TICK_SECONDS = 0.05

# The disk caps what is written, so a sparse file may be far longer than that cap.
_MOST_FILE_LENGTH = 2**44


@dataclass(frozen=True)
class Machine:
    """Facts about this machine, which the runner reads before it enters its namespaces."""

    first_id: int
    has_cgroups: bool


@dataclass(frozen=True)
class ContainerSpec:
    """What one container runs, and with which files, limits and privileges."""

    root: str
    argv: Sequence[str]
    cwd: str
    limits: TrialLimits
    capabilities: Sequence[str] = ()
    env: Sequence[str] = ()
    # The runner's folders to bind into the container, keyed by their paths inside it.
    binds: Mapping[str, str] = field(default_factory=dict)
    setuid_works: bool = False
    # What runc is called in the host's process list, if not runc.
    runtime_name: str = ""


class Container:
    """A running runc container. It gets `pipes` pipes as descriptors 3 and up, and `log` has runc's own output."""

    def __init__(self, bundle: Path, machine: Machine, spec: ContainerSpec, pipes: int) -> None:
        bundle.mkdir()
        (bundle / "config.json").write_text(json.dumps(_config(machine, spec)))
        self._pid_file, self._log = bundle / "pid", bundle / "log"
        self.pipes, theirs = zip(*(owned_pipe(machine.first_id) for _ in range(pipes)), strict=True)
        argv = [host.program("runc"), "--root", str(bundle / "state")]
        argv += [f"--rootless={str(not machine.has_cgroups).lower()}", "run", "--no-new-keyring"]
        argv += ["--bundle", str(bundle), "--pid-file", str(self._pid_file), "--preserve-fds", str(pipes)]
        actions: list[tuple[Any, ...]] = [
            (os.POSIX_SPAWN_OPEN, 0, "/dev/null", os.O_RDONLY, 0),
            (os.POSIX_SPAWN_OPEN, 1, str(self._log), os.O_WRONLY | os.O_CREAT, 0o600),
            (os.POSIX_SPAWN_DUP2, 1, 2),
            *((os.POSIX_SPAWN_DUP2, descriptor, 3 + at) for at, descriptor in enumerate(theirs)),
        ]
        runtime = Path(argv[0])
        if spec.runtime_name:
            (runtime := bundle / spec.runtime_name).symlink_to(os.path.abspath(argv[0]))
        everywhere = os.sched_getaffinity(0)
        # The tracer and the trial run alternately, which is twice as quick when they share a core.
        # The core that the runner is on now is a free one.
        if spec.limits.one_core and pipes > 1:
            os.sched_setaffinity(0, [linux.current_core()])
        self._runc = os.posix_spawn(
            runtime,
            [*argv, secrets.token_hex(16)],
            {"PATH": host.search_path()},
            file_actions=actions,
            # Python ignores these two signals, and a child would inherit that.
            setsigdef=(signal.SIGPIPE, signal.SIGXFSZ),
        )
        os.sched_setaffinity(0, everywhere)
        for descriptor in theirs:
            os.close(descriptor)

    def kill(self) -> None:
        """Kill pid 1, which ends every process. This does nothing while the container is still starting."""
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            os.kill(int(self._pid_file.read_text()), signal.SIGKILL)

    def collect(
        self, most: int, seconds: float, stop: Connection | None = None, traffic: "NetworkSensor | None" = None
    ) -> tuple[bytes, bool]:
        """Return the first pipe's output, and whether the container ended by itself. If it did not, it is killed."""
        clock = UncrowdedClock(others_in_namespace)
        data, deadline, ended = bytearray(), clock.now() + seconds, False
        with selectors.DefaultSelector() as selector:
            for source in (self.pipes[0], *([stop] if stop else []), *([traffic.connection] if traffic else [])):
                selector.register(source, selectors.EVENT_READ)
            while len(data) <= most and clock.now() < deadline:
                ready = [key.fileobj for key, _ in selector.select(_TICK_SECONDS)]
                clock.sample()
                if stop in ready:
                    break
                if traffic and traffic.connection in ready:
                    traffic.receive()
                    if not traffic.alive:
                        break
                if self.pipes[0] not in ready:
                    continue
                if not (piece := os.read(self.pipes[0], 2**20)):
                    ended = True
                    break
                data += piece
        while os.waitid(os.P_PID, self._runc, os.WEXITED | os.WNOHANG | os.WNOWAIT) is None:
            # A container that has closed its pipe is still killed at the deadline.
            ended = ended and clock.now() < deadline
            if not ended:
                self.kill()
            time.sleep(0.001)
        return bytes(data), ended

    def wait(self) -> int:
        for descriptor in self.pipes:
            os.close(descriptor)
        return os.waitstatus_to_exitcode(os.waitpid(self._runc, 0)[1])

    def log(self) -> str:
        return self._log.read_text(errors="replace").strip()[-300:]


def owned_pipe(owner: int) -> tuple[int, int]:
    ours, low = os.pipe()
    # Move the descriptor above the numbers that the pipes will have in the container, so that none is overwritten.
    theirs = fcntl.fcntl(low, fcntl.F_DUPFD_CLOEXEC, 16)
    os.close(low)
    with contextlib.suppress(PermissionError):
        fcntl.fcntl(ours, fcntl.F_SETPIPE_SZ, 2**18)
    # Opening /dev/stdout again needs write permission on the pipe itself.
    os.fchown(theirs, owner, owner)
    os.fchmod(theirs, 0o622)
    return ours, theirs


def oci_config(spec: ContainerSpec, argv: Sequence[str], **process: object) -> dict[str, Any]:
    """Return the part of a bundle's config that is the same for every runtime."""
    limits = spec.limits
    capabilities = [f"CAP_{name}" for name in spec.capabilities]
    rlimits = {"NPROC": limits.processes + 8, "FSIZE": _MOST_FILE_LENGTH, "CORE": 0, "NOFILE": 1024}
    return {
        "ociVersion": "1.0.2",
        "hostname": HOSTNAME,
        "root": {"path": spec.root},
        "process": {
            "user": {"uid": 0, "gid": 0},
            "args": list(argv),
            "env": list(spec.env),
            "cwd": spec.cwd,
            "capabilities": dict.fromkeys(("bounding", "effective", "permitted"), capabilities),
            "rlimits": [{"type": f"RLIMIT_{name}", "hard": most, "soft": most} for name, most in rlimits.items()],
            **process,
        },
    }


def _config(machine: Machine, spec: ContainerSpec) -> dict[str, Any]:
    ids = [{"containerID": 0, "hostID": machine.first_id, "size": host.IDS}]
    # The runner enforces the memory limit. This cgroup limit stops what it cannot measure, and also counts files.
    backstop = {"memory": {"limit": spec.limits.memory_bytes + spec.limits.written_bytes + 2**29}}
    return {
        **oci_config(spec, spec.argv, noNewPrivileges=not spec.setuid_works, oomScoreAdj=1000),
        "mounts": [
            _mount("/proc", "proc", "proc", "nosuid", "noexec", "nodev"),
            _mount("/dev", "tmpfs", "tmpfs", "nosuid", "mode=755", "size=64k", "nr_inodes=256"),
            _mount("/dev/pts", "devpts", "devpts", "nosuid", "noexec", "newinstance", "ptmxmode=0666", "max=64"),
            *(_mount(place, "bind", source, "bind") for place, source in spec.binds.items()),
        ],
        "linux": {
            "namespaces": [{"type": kind} for kind in ("user", "pid", "mount", "ipc", "uts", "cgroup")],
            "uidMappings": ids,
            "gidMappings": ids,
            "resources": backstop if machine.has_cgroups else {},
            "seccomp": seccomp.profile(),
            "maskedPaths": launch.MASKED,
            "readonlyPaths": launch.READ_ONLY,
        },
    }


def _mount(destination: str, kind: str, source: str, *options: str) -> dict[str, Any]:
    return {"destination": destination, "type": kind, "source": source, "options": options}
