"""The embedded backend: runc in namespaces of its own, with no daemon."""

import asyncio
from typing import BinaryIO

from skill_oracle.sandbox.backends.embedded import bpftrace, layers
from skill_oracle.sandbox.runner.pool import RunnerPool
from skill_oracle.sandbox.spec import Environment, LayerBuild, TrialSpec
from skill_oracle.sandbox.world import host
from skill_oracle.sandbox.world.image import build
from skill_oracle.v1.trace_pb2 import Trace


class EmbeddedBackend:
    """Runs trials with runc on this machine, in a pool of runner processes."""

    name = "embedded"
    runner = "skill_oracle.sandbox.backends.embedded.runner"

    def __init__(self, mirror: str = "") -> None:
        self._mirror = mirror
        self._preparing = asyncio.Lock()
        self._digest: str | None = None
        self._runners = RunnerPool(self.runner, str(build.root()))
        # Each of these runners keeps a bpftrace running, which would slow down trials that do not need it.
        self._ebpf_runners = RunnerPool(self.runner, str(build.root()))

    def missing_packages(self) -> list[str]:
        return host.missing_packages(to_build=not build.digest())

    def image(self, environment: Environment) -> str | None:
        return self._digest or build.digest()

    def lacks(self, environment: Environment) -> str:
        if not environment.image:
            return ""
        return f"the image {environment.image.name}" if environment.image.name else "an image built from its Dockerfile"

    async def prepare(self, environment: Environment) -> str:
        async with self._preparing:
            if not self._digest:
                host.check(to_build=not build.digest())
                self._digest = await asyncio.to_thread(build.ensure, self._mirror)
        return self._digest

    async def build_layer(self, build: LayerBuild, output: BinaryIO) -> bool:
        """The gVisor backend also builds its layers with runc, since apt does not work under gVisor."""
        await self.prepare(Environment())
        return await layers.build(build, output)

    async def run(self, spec: TrialSpec, stop: asyncio.Event) -> Trace:
        await self.prepare(spec.environment)
        if spec.layer and not layers.root(spec.layer).exists():
            await asyncio.to_thread(layers.unpack, spec.layer)
        if not spec.sensors:
            return await self._runners.run(spec, stop)
        bpftrace.check()
        return await self._ebpf_runners.run(spec, stop)

    async def close(self) -> None:
        await asyncio.gather(self._runners.close(), self._ebpf_runners.close())
