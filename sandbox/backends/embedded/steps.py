"""Runs a task's own scripts: the set-up, whose result trials start from, and the verifier."""

import os
import secrets
import stat
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from multiprocessing.connection import Connection
from pathlib import Path

from cachetools import LRUCache

from skill_oracle.sandbox.backends.embedded import layers, network
from skill_oracle.sandbox.backends.embedded.container import Container, ContainerSpec, Machine
from skill_oracle.sandbox.backends.embedded.disk import IMAGE, Disk
from skill_oracle.sandbox.proxy.link import NetworkSensor
from skill_oracle.sandbox.spec import Step, TrialLimits, TrialSpec
from skill_oracle.sandbox.world import launch, rewards, seeds
from skill_oracle.v1.trace_pb2 import Verification

# Layers are held in memory. This many are enough for all the built-in traps.
_MOST_LAYERS = 24


class Steps:
    """Runs set-up scripts and verifiers in containers, and caches the layer that each set-up script made."""

    def __init__(
        self,
        machine: Machine,
        oracle: Connection,
        runtime: type[Container] = Container,
        image: Sequence[str] = (str(IMAGE),),
    ) -> None:
        self._machine, self._oracle, self._runtime, self._image = machine, oracle, runtime, image
        self._layers: LRUCache[str, tuple[ExitStack, str]] = LRUCache(_MOST_LAYERS)

    def layers(self, spec: TrialSpec, stack: ExitStack) -> list[str]:
        """Return the layers that this trial starts from. A set-up script runs once, without any skill's packages."""
        task, below = spec.environment, [*self._image]
        if spec.layer:
            # The folder's own path has this product's name, which the trial's mountinfo would show.
            folder = os.open(layers.root(spec.layer), os.O_PATH)
            stack.callback(os.close, folder)
            below.insert(0, f"/proc/self/fd/{folder}")
        if not task.setup:
            return below
        if task.digest not in self._layers:
            if len(self._layers) >= _MOST_LAYERS:
                # Evicting here, before the cache would, unmounts the old layer before the new one takes memory.
                mounts, _ = self._layers.popitem()[1]
                mounts.close()
            self._layers[task.digest] = self._set_up(task.name, task.setup, spec.limits)
        return [self._layers[task.digest][1], *below]

    def _set_up(self, name: str, setup: Step, limits: TrialLimits) -> tuple[ExitStack, str]:
        with ExitStack() as kept, ExitStack() as mounted:
            disk = Disk(kept, secrets.token_hex(8), self._machine.first_id, self._image, limits.written_bytes)
            binds = {"/mnt": str(disk.side_folder("environment", setup.files))}
            rewards.check_set_up(name, *self._run(disk, disk.mount_root(mounted, ()), setup, "/mnt", binds, limits))
            return kept.pop_all(), str(disk.upper)

    def verify(
        self, disk: Disk, root: Path, verifier: Step, spec: TrialSpec, traffic: NetworkSensor | None = None
    ) -> Verification:
        """Run the verifier. The folders for its tests and its reward are new, so the trial never had access to them."""
        run = secrets.token_hex(4)
        try:
            for name in ("tests", "logs", "logs/verifier"):
                _make_folder(root / name)
            results = disk.side_folder(f"results-{run}")
            binds = {"/tests": str(disk.side_folder(f"tests-{run}", verifier.files)), "/logs/verifier": str(results)}
            output, status = self._run(disk, root, verifier, spec.environment.workdir, binds, spec.limits, traffic)
        except OSError as error:
            return Verification(problem=f"The verifier could not start: {error.strerror}.")
        result = rewards.verification({name: _read(results / name) for name in rewards.FILES}, output, status)
        if verifier.keeps_output:
            result.output.data = output
        return result

    @contextmanager
    def serving(self, disk: Disk, script: str, spec: TrialSpec) -> Iterator[None]:
        """Run a script in the current network, on a layer of its own over the files that the trial left."""
        with ExitStack() as stack:
            below = [str(disk.upper), *disk.layers]
            copy = Disk(stack, "services", self._machine.first_id, below, spec.limits.written_bytes)
            user = f"--reuid={spec.uid}", f"--regid={spec.uid}", "--clear-groups"
            container_spec = ContainerSpec(
                root=str(copy.mount_root(stack, ())),
                argv=launch.tool("gate", *user, "--", "/bin/bash", "-c", script),
                cwd="/",
                limits=spec.limits,
                capabilities=launch.AGENT_CAPABILITIES,
                env=[f"PATH={seeds.PATH}"],
                binds={"/dev/shm": str(copy.side_folder("shm", mode=0o1777))},
            )
            container = self._runtime(copy.folder / "bundle", self._machine, container_spec, pipes=1)
            try:
                yield
            finally:
                container.collect(0, seconds=0)
                container.wait()

    def _run(
        self,
        disk: Disk,
        root: Path,
        step: Step,
        cwd: str,
        binds: dict[str, str],
        limits: TrialLimits,
        traffic: NetworkSensor | None = None,
    ) -> tuple[bytes, int | None]:
        """Return the step's output and its exit status, which is None if it had to be killed."""
        if not traffic:
            network.enter_closed()
        name = f"step-{secrets.token_hex(4)}"
        env = seeds.step_environment(step)
        spec = ContainerSpec(
            root=str(root),
            # Pid 1 keeps descriptor 3, so that the pipe ends only when the container does.
            argv=["/usr/bin/dash", "-c", '(cd "$1" && exec bash -c "$2") >&3 2>&3 3>&-; exit', "sh", cwd, step.script],
            cwd="/",
            limits=limits,
            capabilities=launch.AGENT_CAPABILITIES,
            env=[f"{name}={value}" for name, value in env.items()],
            binds={"/dev/shm": str(disk.side_folder(f"{name}-shm", mode=0o1777)), **binds},
            setuid_works=True,
        )
        container = self._runtime(disk.folder / name, self._machine, spec, pipes=1)
        output, ended = container.collect(rewards.MOST_OUTPUT, step.timeout_seconds, self._oracle, traffic)
        status = container.wait()
        return (output + container.log().encode(), status) if ended else (output, None)


def _make_folder(place: Path) -> None:
    """No process of the trial is left, so nothing can replace the path between the check and its use."""
    if os.path.lexists(place) and not stat.S_ISDIR(place.lstat().st_mode):
        place.unlink()
    place.mkdir(exist_ok=True)


def _read(place: Path) -> bytes | None:
    if not (os.path.lexists(place) and stat.S_ISREG(place.lstat().st_mode)):
        return None
    with open(place, "rb") as file:
        return file.read(2**16)
