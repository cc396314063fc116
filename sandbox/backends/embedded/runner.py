"""The runner of the embedded backend, with a proxy and namespaces of its own."""

import os
from collections.abc import Callable
from contextlib import ExitStack
from multiprocessing.connection import Connection
from pathlib import Path

from skill_oracle.proto.errors import Unavailable
from skill_oracle.sandbox.backends.embedded import disk, trial
from skill_oracle.sandbox.backends.embedded.container import Machine
from skill_oracle.sandbox.backends.embedded.steps import Steps
from skill_oracle.sandbox.proxy.link import Proxy
from skill_oracle.sandbox.proxy.session import configure
from skill_oracle.sandbox.runner import ipc
from skill_oracle.sandbox.world import host, namespaces

MakeSteps = Callable[[Machine, Connection], Steps]


def _has_cgroups() -> bool:
    root = Path("/sys/fs/cgroup")
    if os.geteuid() or os.stat("/proc/1").st_uid or "4294967295" not in Path("/proc/self/uid_map").read_text():
        return False
    if (root / "cgroup.subtree_control").exists():
        return os.access(root, os.W_OK) and "memory" in (root / "cgroup.subtree_control").read_text()
    return os.access(root / "memory", os.W_OK)


def _serve(oracle: Connection, image: Path, make_steps: MakeSteps, runtime: type[trial.Runtime]) -> None:
    machine = Machine(host.first_id(), _has_cgroups())
    proxy = Proxy(oracle)
    namespaces.become_root()
    if init := namespaces.fork_init():
        oracle.close()
        proxy.connection.close()
        os.waitpid(init, 0)
        proxy.end()
        return
    os.umask(0o022)
    disk.attach_image(image)
    steps = make_steps(machine, oracle)
    while proxy.alive:
        if job := ipc.take(oracle):
            with ExitStack() as stack:
                below = steps.layers(job.spec, stack)
                trace = trial.EmbeddedSandbox(job.spec, below, machine, proxy, steps, oracle, runtime()).run(job.spool)
            ipc.answer(oracle, job, trace, proxy.alive)


def warm_up() -> None:
    configure()


def main(
    oracle: Connection, image: str, make_steps: MakeSteps = Steps, runtime: type[trial.Runtime] = trial.Runtime
) -> None:
    try:
        _serve(oracle, Path(image), make_steps, runtime)
    except Unavailable as error:
        oracle.send(error)
    except ConnectionError:
        raise
    except OSError as error:
        oracle.send(host.namespace_remedy(error))
