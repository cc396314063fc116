"""How the Docker backend carries out each step of `run_trial`."""

import asyncio
import dataclasses
import shlex
import time
from collections.abc import Iterator
from contextlib import AsyncExitStack, ExitStack, contextmanager

from mitmproxy.options import Options

from skill_oracle.proto.errors import Unavailable
from skill_oracle.sandbox.backends.docker import daemon, images, snapshot, steps
from skill_oracle.sandbox.backends.docker.base_image import BaseImage
from skill_oracle.sandbox.backends.docker.container import RUN, DockerContainer, line
from skill_oracle.sandbox.backends.docker.files import Files, folder
from skill_oracle.sandbox.backends.docker.sidecar import Sidecar
from skill_oracle.sandbox.backends.docker.supervisor import DockerSupervisor
from skill_oracle.sandbox.backends.docker.traffic import Traffic
from skill_oracle.sandbox.backends.trial import GitFiles, TrialEnding, TrialSetup, run_trial
from skill_oracle.sandbox.backends.verification import VerifierNetwork
from skill_oracle.sandbox.capture.spool import Spool
from skill_oracle.sandbox.proxy.addons import TlsConfig
from skill_oracle.sandbox.proxy.messages import Attach
from skill_oracle.sandbox.runner.ipc import StatusSender
from skill_oracle.sandbox.sensors import strace
from skill_oracle.sandbox.sensors.calls import CallSensor
from skill_oracle.sandbox.sensors.changes import MOST_DEPTH, Changes
from skill_oracle.sandbox.spec import KIT, Environment, SeedFile, Step, TrialSpec
from skill_oracle.sandbox.world import launch
from skill_oracle.sandbox.world.seeds import environment
from skill_oracle.v1 import trace_pb2 as pb

# Docker mounts these from the sidecar, so each trial writes them anew.
_SHARED = ("/etc/hosts", "/etc/hostname", "/etc/resolv.conf")
_READ_ONLY_OPS = (pb.FILE_OP_UNSPECIFIED, pb.FILE_OP_READ, pb.FILE_OP_LIST, pb.FILE_OP_PROBE)
_PIPES = {f"{RUN}/{number}": f"pipe:[{number}]" for number in (1, 2)}
_IMAGES_PYTHON = "/usr/bin/python3"


class DockerSandbox:
    """The `TrialSandbox` of the Docker backend."""

    def __init__(
        self,
        sidecar: Sidecar,
        base: BaseImage,
        spec: TrialSpec,
        proxy: tuple[Options, TlsConfig],
        stop: asyncio.Event,
        status: StatusSender,
    ) -> None:
        self._status = status
        self._sidecar, self._base, self._proxy, self._stop = sidecar, base, proxy, stop
        self.spec, self.image, self.first_id, self.sensor_memory_bytes = base.fit(spec), base.files.tree(), 0, 0
        self.ca: bytes = proxy[1].certstore.default_ca.to_pem()
        self._saw_network = False
        self._cleanup = AsyncExitStack()

    async def run(self, spool: Spool | None) -> pb.Trace:
        """Run the trial, and remove its container once the trace is finished."""
        async with self._cleanup:
            return await run_trial(self, spool)

    async def lay_files(self, setup: TrialSetup, files: list[SeedFile], stack: ExitStack) -> None:
        spec = self.spec
        self._seeded = self._base.files.with_seeds((seed for seed in files if seed.path not in _SHARED), time.time())
        mounts = {mount.target: folder()._replace(folder=mount.source) for mount in spec.mounts}
        # Docker makes the folders that its mounts need.
        above = {place.rpartition("/")[0] for place in (KIT, *mounts)}
        self._before = Files(mounts | {path: folder() for path in above if not self._seeded.get(path)}, self._seeded)
        with daemon.errors("make the trial's container"):
            self._container = await asyncio.to_thread(
                DockerContainer, self._sidecar, self._base.image, spec.limits, spec.mounts, setup.offers_sudo
            )
        self._cleanup.push_async_callback(asyncio.to_thread, self._container.remove)
        with daemon.errors("fill the trial's container"):
            await self._fill(setup, [seed for seed in files if seed.path in _SHARED])

    async def start_sensors(self, setup: TrialSetup, stack: ExitStack) -> CallSensor:
        recorder = setup.recorder
        recorder.correct = _name_pipes
        self._traffic = Traffic(self._sidecar, recorder, Attach.of(self.spec, recorder.trace), self._proxy)
        await self._traffic.begin()
        calls = CallSensor(recorder, self._before.tree(), setup.workspace, setup.heartbeat_file)
        self._supervisor = DockerSupervisor(self._sidecar, recorder, calls, self._traffic)
        self._changes = Changes(recorder, self.first_id, setup.heartbeat_file)
        return calls

    @contextmanager
    def handling_failures(self, setup: TrialSetup, calls: CallSensor) -> Iterator[None]:
        """Once the agent has started, a failure of Docker's becomes a gap, so that the evidence so far is kept."""
        try:
            with daemon.errors("run the trial"):
                yield
        except Unavailable as error:
            if not calls.started:
                raise
            setup.recorder.gap(str(error), retryable=True)

    async def supervise(self, setup: TrialSetup, calls: CallSensor) -> None:
        try:
            await self._supervisor.run(self._container, self._stop, self._status)
        finally:
            self._saw_network = await self._traffic.close()
        if not (calls.saw_heartbeat or self._supervisor.killed):
            raise OSError(self._supervisor.log.decode(errors="replace").strip() or "its container ended at once")

    async def record_diff(self, setup: TrialSetup, stack: ExitStack) -> GitFiles:
        await asyncio.to_thread(self._compare, setup, stack)
        return self._changes.git_files

    async def record_git_objects(self, setup: TrialSetup, files: GitFiles) -> None:
        reader = await asyncio.to_thread(DockerContainer, self._sidecar, images.tag(Environment()), self.spec.limits)
        try:
            await steps.read_git(reader, setup.recorder, files, asyncio.Event())
        finally:
            reader.remove()

    async def verify(self, setup: TrialSetup, verifier: Step, online: VerifierNetwork | None = None) -> pb.Verification:
        if verifier.needs_python and self.spec.environment.image:
            await self._add_python()
        async with AsyncExitStack() as stack:
            if online:
                traffic = Traffic(self._sidecar, online.recorder, online.attach, self._proxy)
                # This removes the pipes of the trial's output, which the sidecar makes anew.
                await self._container.load("", ())
                await traffic.begin()
                stack.push_async_callback(self._close_verifiers, traffic)
            if online and online.services:
                await stack.enter_async_context(
                    steps.serving(self._sidecar, self._container, online.services, self.spec)
                )
            return await steps.verify(self._container, verifier, setup.workspace, self._base.env, self._stop)

    async def _close_verifiers(self, traffic: Traffic) -> None:
        self._saw_network &= await traffic.close()

    def is_cancelled(self) -> bool:
        return self._stop.is_set()

    def end(self, setup: TrialSetup) -> TrialEnding:
        saw_diff = self._changes.saw_heartbeat
        return TrialEnding(self._traffic.output, self._supervisor.killed, saw_diff, self._saw_network)

    async def _add_python(self) -> None:
        if not self._sidecar.has_python:
            await self._sidecar.call("add_python")
            self._sidecar.has_python = True

    async def _fill(self, setup: TrialSetup, shared: list[SeedFile]) -> None:
        spec, layer = self.spec, self._base.files.top()
        # A task's image may have no Python, or another version, so an agent that needs ours gets it from the kit.
        if spec.environment.image and spec.mounts and spec.argv[0] == _IMAGES_PYTHON:
            spec = dataclasses.replace(spec, argv=tuple(launch.tool("python3", *spec.argv[1:])))
            await self._add_python()
        await asyncio.to_thread(self._container.put, {**layer, **self._seeded.top()})
        env = environment(spec, setup.canaries, self._base.env)
        launcher = launch.launcher(spec, env, setup.heartbeat_file, f">{RUN}/1 2>{RUN}/2")
        gone = [path for path, entry in layer.items() if not (entry or self._seeded.get(path))]
        script = [
            "set -e",
            *([line("rm", "-rf", "--", *gone)] if gone else []),
            *(f"printf %s {shlex.quote(seed.content.decode())} >{seed.path}" for seed in shared),
            f"cd {shlex.quote(setup.workspace)}",
            f"exec {shlex.join(launch.tracer_argv(setup.offers_sudo, '/dev/stdout', f'{RUN}/launch'))}",
        ]
        await self._container.load("\n".join(script), [SeedFile("launch", launcher.content, 0o600)])

    def _compare(self, setup: TrialSetup, stack: ExitStack) -> None:
        spec, recorder, container, changes = self.spec, setup.recorder, self._container, self._changes
        places, only_there = self._places_to_compare(setup)
        fetched = snapshot.Snapshot(self._sidecar.api, stack, container.id, self._before, spec.limits.written_bytes)
        try:
            after = fetched.fetch(places, only_there)
        except snapshot.TooLarge:
            recorder.limit("written_bytes")
            return recorder.gap("The trial left more than limits.written_bytes, which is unscanned.", retryable=False)
        old = self._before.tree()
        for path in fetched.paths(after):
            if path.count("/") > MOST_DEPTH:
                changes.too_deep()
            else:
                changes.compare(path, old.find(path), after.node(path))
        return None

    def _places_to_compare(self, setup: TrialSetup) -> tuple[list[str], bool]:
        """Return the paths that may have changed, and whether nothing else can have.

        If nothing else can have, Docker's own list of changes, which is slow to make, is not needed.
        """
        uid, events = self.spec.uid, setup.recorder.trace.events
        changing = [e.file for e in events if e.file.op not in _READ_ONLY_OPS and e.file.error in ("", strace.UNKNOWN)]
        # Docker compares only sizes and times, so its list would lack a file that was rewritten to look the same.
        written = {file.path for file in changing if file.op == pb.FILE_OP_WRITE and file.path.startswith("/")}
        places = [setup.heartbeat_file, setup.workspace, *self._base.volumes, *written]
        # For an open, the kernel reports which file was reached. The path of any other call could have been switched
        # while the tracer read it.
        writes_by_path = self._supervisor.killed or self._supervisor.saw_write_by_path
        if all(file.op == pb.FILE_OP_WRITE and not file.error for file in changing) and not writes_by_path:
            return places, True
        if not uid or setup.offers_sudo:
            # Docker compares with the image, so it would not notice the deletion of a file that we put in ourselves.
            return [*places, *self._base.files.top(), *self._seeded.top()], False
        own = (path for path, entry in self._seeded.top().items() if entry and entry.uid == uid)
        return [*places, *own, *self._base.writable(uid)], True


def _name_pipes(event: pb.Event) -> None:
    """Rename the named pipes that carry the agent's output, so that they are not taken for the trial's files."""
    if event.file.path in _PIPES:
        event.file.path = _PIPES[event.file.path]
    elif event.exec.stdout in _PIPES:
        event.exec.stdout = ""  # The output is back where it was at the start.
