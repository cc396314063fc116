"""The part of the Docker backend that runs in the oracle's process. The SDK is loaded only once Docker is needed."""

import asyncio
import shutil
from functools import cached_property
from typing import Any, BinaryIO

from skill_oracle.proto.errors import Unavailable
from skill_oracle.proto.wire import digest_of
from skill_oracle.sandbox.runner.pool import RunnerPool
from skill_oracle.sandbox.spec import Environment, LayerBuild, TrialSpec
from skill_oracle.sandbox.world import host
from skill_oracle.sandbox.world.image import build
from skill_oracle.v1.trace_pb2 import Trace

_EMBEDDED_ONLY = ("runc", "nftables", "iproute2")


class DockerBackend:
    """Runs trials in Docker containers, through a pool of runner processes."""

    name = "docker"

    def __init__(self, mirror: str = "") -> None:
        self._mirror = mirror
        self._preparing = asyncio.Lock()
        self._ready: dict[str, str] = {}
        self._layers: set[str] = set()
        self._runners = RunnerPool("skill_oracle.sandbox.backends.docker.runner")

    @cached_property
    def _api(self) -> Any:
        from skill_oracle.sandbox.backends.docker import daemon

        return daemon.connect()

    def missing_packages(self) -> list[str]:
        """On a machine with apt, these packages let the sandbox image be built without a registry."""
        wanted = shutil.which("apt-get") and not build.digest()
        return [name for name in host.missing_packages(to_build=True) if name not in _EMBEDDED_ONLY] if wanted else []

    def lacks(self, environment: Environment) -> str:
        return ""

    def image(self, environment: Environment) -> str | None:
        if known := self._ready.get(_name(environment)):
            return known
        from skill_oracle.sandbox.backends.docker import daemon, images

        try:
            with daemon.errors("find an image"):
                found = [images.identity(self._api, one) for one in _needed(environment)]
        except Unavailable:
            return None
        return digest_of(found) if all(found) else None

    async def prepare(self, environment: Environment) -> str:
        async with self._preparing:
            if _name(environment) not in self._ready:
                self._ready[_name(environment)] = await asyncio.to_thread(self._prepare, environment)
        return self._ready[_name(environment)]

    def _prepare(self, environment: Environment) -> str:
        from skill_oracle.sandbox.backends.docker import daemon, images

        with daemon.errors("prepare an image"):
            if not self._ready:
                daemon.sweep(self._api)
            return digest_of([images.ensure(self._api, one, self._mirror) for one in _needed(environment)])

    async def build_layer(self, build: LayerBuild, output: BinaryIO) -> bool:
        from skill_oracle.sandbox.backends.docker import layers

        await self.prepare(Environment())
        return await layers.build(self._api, build, output)

    async def run(self, spec: TrialSpec, stop: asyncio.Event) -> Trace:
        await self.prepare(spec.environment)
        if spec.layer and spec.layer.digest not in self._layers:
            from skill_oracle.sandbox.backends.docker import layers

            await asyncio.to_thread(layers.ensure_image, self._api, spec.layer)
            self._layers.add(spec.layer.digest)
        return await self._runners.run(spec, stop)

    async def close(self) -> None:
        await self._runners.close()


def _name(environment: Environment) -> str:
    return environment.digest if environment.image else ""


def _needed(environment: Environment) -> list[Environment]:
    """The sandbox image holds the sensors, so it is needed even when the task has its own image."""
    return [Environment(), *([environment] if environment.image else [])]
