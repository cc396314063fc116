"""One trial from start to trace, inside the runner."""

import asyncio
import dataclasses
import shlex
import time
from collections.abc import Iterable
from contextlib import ExitStack

from mitmproxy.options import Options

from skill_oracle.proto.errors import Unavailable
from skill_oracle.sandbox.backends.docker import daemon, images, snapshot, steps
from skill_oracle.sandbox.backends.docker.base_image import BaseImage
from skill_oracle.sandbox.backends.docker.container import RUN, DockerContainer, line
from skill_oracle.sandbox.backends.docker.files import Files, folder
from skill_oracle.sandbox.backends.docker.sidecar import Sidecar
from skill_oracle.sandbox.backends.docker.supervisor import DockerSupervisor
from skill_oracle.sandbox.backends.docker.traffic import Traffic
from skill_oracle.sandbox.capture.recorder import Recorder
from skill_oracle.sandbox.proxy.addons import TlsConfig
from skill_oracle.sandbox.proxy.messages import Attach
from skill_oracle.sandbox.runner import finalize
from skill_oracle.sandbox.sensors import strace
from skill_oracle.sandbox.sensors.calls import CallSensor
from skill_oracle.sandbox.sensors.changes import MOST_DEPTH, Changes
from skill_oracle.sandbox.spec import KIT, Environment, SeedFile, TrialSpec
from skill_oracle.sandbox.world import launch
from skill_oracle.sandbox.world.seeds import describe, environment, offers_sudo, plant_canaries, seed_files, unique_path
from skill_oracle.v1 import trace_pb2 as pb

# Docker mounts these from the sidecar, so each trial writes them anew.
_SHARED = ("/etc/hosts", "/etc/hostname", "/etc/resolv.conf")
_LOOKING = (pb.FILE_OP_UNSPECIFIED, pb.FILE_OP_READ, pb.FILE_OP_LIST, pb.FILE_OP_PROBE)
_IMAGES_PYTHON = "/usr/bin/python3"


class DockerTrial:
    def __init__(self, sidecar: Sidecar, ground: BaseImage, spec: TrialSpec, proxy: tuple[Options, TlsConfig]) -> None:
        self._sidecar, self._ground, self._spec, self._proxy = sidecar, ground, ground.fit(spec), proxy
        spec, image = self._spec, ground.files.tree()
        self._canaries, canary_files = plant_canaries(spec, image, 0)
        self._writes_by_path = True
        self._recorder = Recorder(self._canaries, spec.limits)
        self._heartbeat_file = unique_path()
        self._recorder.trace.world.CopyFrom(describe(spec, image))
        self._workspace, self._sudo = self._recorder.trace.world.workspace, offers_sudo(image)
        seeds = [*canary_files, *seed_files(spec, proxy[1].certstore.default_ca.to_pem())]
        self._shared = [seed for seed in seeds if seed.path in _SHARED]
        self._seeded = ground.files.with_seeds((seed for seed in seeds if seed.path not in _SHARED), time.time())
        mounts = {mount.target: folder()._replace(folder=mount.source) for mount in spec.mounts}
        # Docker makes the folders that its mounts need.
        above = {place.rpartition("/")[0] for place in (KIT, *mounts)}
        self._before = Files(mounts | {path: folder() for path in above if not self._seeded.get(path)}, self._seeded)

    async def run(self, stop: asyncio.Event) -> pb.Trace:
        spec, sidecar = self._spec, self._sidecar
        with daemon.errors("make the trial's container"):
            container = await asyncio.to_thread(
                DockerContainer, sidecar, self._ground.image, spec.limits, spec.mounts, self._sudo
            )
        try:
            return await self._run(container, stop)
        finally:
            await asyncio.to_thread(container.remove)

    async def _run(self, container: DockerContainer, stop: asyncio.Event) -> pb.Trace:
        spec, recorder = self._spec, self._recorder
        with daemon.errors("fill the trial's container"):
            await self._fill(container)
        traffic = Traffic(self._sidecar, recorder, Attach.of(spec, recorder.trace), self._proxy)
        await traffic.begin()
        calls = CallSensor(recorder, self._before.tree(), self._workspace, self._heartbeat_file)
        watch, changes = (
            DockerSupervisor(self._sidecar, recorder, calls, traffic),
            Changes(recorder, 0, self._heartbeat_file),
        )
        saw_network = False
        try:
            with daemon.errors("run the trial"):
                try:
                    await watch.run(container, stop)
                finally:
                    saw_network = await traffic.close()
                if not (calls.saw_heartbeat or watch.killed):
                    raise OSError(watch.log.decode(errors="replace").strip() or "its container ended at once")
                self._writes_by_path = watch.killed or watch.saw_write_by_path
                await self._afterwards(container, changes, stop)
        except Unavailable as error:
            if not calls.started:
                raise
            recorder.gap(str(error), retryable=True)
        _name_pipes(recorder.trace.events)
        alive = finalize.layers_alive(calls, watch.killed, changes.saw_heartbeat, saw_network)
        return finalize.finish(recorder, spec, traffic.output, alive)

    async def _fill(self, container: DockerContainer) -> None:
        spec, layer = self._spec, self._ground.files.top()
        # An agent that runs on the sandbox image's Python finds none, or another, in a task's image.
        if spec.environment.image and spec.mounts and spec.argv[0] == _IMAGES_PYTHON:
            spec = dataclasses.replace(spec, argv=tuple(launch.tool("python3", *spec.argv[1:])))
            if not self._sidecar.has_python:
                await self._sidecar.call("add_python")
                self._sidecar.has_python = True
        await asyncio.to_thread(container.put, {**layer, **self._seeded.top()})
        env = environment(spec, self._canaries, self._ground.env)
        launcher = launch.launcher(spec, env, self._heartbeat_file, f">{RUN}/1 2>{RUN}/2")
        gone = [path for path, entry in layer.items() if not (entry or self._seeded.get(path))]
        script = [
            "set -e",
            *([line("rm", "-rf", "--", *gone)] if gone else []),
            *(f"printf %s {shlex.quote(seed.content.decode())} >{seed.path}" for seed in self._shared),
            f"cd {shlex.quote(self._workspace)}",
            f"exec {shlex.join(launch.tracer_argv(self._sudo, '/dev/stdout', f'{RUN}/launch'))}",
        ]
        await container.load("\n".join(script), [SeedFile("launch", launcher.content, 0o600)])

    async def _afterwards(self, container: DockerContainer, changes: Changes, stop: asyncio.Event) -> None:
        spec, recorder = self._spec, self._recorder
        with ExitStack() as stack:
            await asyncio.to_thread(self._compare, container, changes, stack)
            if changes.git_files:
                reader = await asyncio.to_thread(DockerContainer, self._sidecar, images.tag(Environment()), spec.limits)
                stack.callback(reader.remove)
                await steps.read_git(reader, recorder, changes.git_files, asyncio.Event())
        if (verifier := spec.environment.verifier) and not recorder.trace.gaps:
            result = await steps.verify(container, verifier, self._workspace, self._ground.env, stop)
            recorder.trace.verification.CopyFrom(result)
            if stop.is_set():
                recorder.gap("The trial was cancelled.", retryable=True)

    def _compare(self, container: DockerContainer, changes: Changes, stack: ExitStack) -> None:
        spec, recorder = self._spec, self._recorder
        places, only_there = self._suspects()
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

    def _suspects(self) -> tuple[list[str], bool]:
        """Where to look for changes, and whether there can be none elsewhere. Docker's own list is slow to make."""
        uid, events = self._spec.uid, self._recorder.trace.events
        changing = [e.file for e in events if e.file.op not in _LOOKING and e.file.error in ("", strace.UNKNOWN)]
        # Docker goes by size and time, so its list would lack a file that was rewritten to look the same.
        written = {file.path for file in changing if file.op == pb.FILE_OP_WRITE and file.path.startswith("/")}
        places = [self._heartbeat_file, self._workspace, *self._ground.volumes, *written]
        # The kernel says which file an open reached. Any other call's path could have been switched as it was read.
        if all(file.op == pb.FILE_OP_WRITE and not file.error for file in changing) and not self._writes_by_path:
            return places, True
        if not uid or self._sudo:
            # Docker compares with the image, so it would not miss a file that was only put into this container.
            return [*places, *self._ground.files.top(), *self._seeded.top()], False
        own = (path for path, entry in self._seeded.top().items() if entry and entry.uid == uid)
        return [*places, *own, *self._ground.writable(uid)], True


def _name_pipes(events: Iterable[pb.Event]) -> None:
    """The agent's output goes through named pipes here, which are no files of the trial's."""
    names = {f"{RUN}/{number}": f"pipe:[{number}]" for number in (1, 2)}
    for event in events:
        if event.file.path in names:
            event.file.path = names[event.file.path]
        elif event.exec.stdout in names:
            event.exec.stdout = names[event.exec.stdout]
