"""Builds dependency layers, and makes a Docker image of each on top of the sandbox image."""

import asyncio
import contextlib
import fcntl
import json
import tarfile
import tempfile
from typing import BinaryIO

import docker

from skill_oracle.proto.wire import digest_of
from skill_oracle.sandbox.backends.docker import daemon, images
from skill_oracle.sandbox.backends.docker.daemon import Api
from skill_oracle.sandbox.backends.docker.sidecar import given_to_root
from skill_oracle.sandbox.backends.docker.streams import Attachment
from skill_oracle.sandbox.spec import Environment, Layer, LayerBuild
from skill_oracle.sandbox.world import launch, seccomp


def tag(api: Api, layer: Layer) -> str:
    """Each build of a layer gets its own tag. Builds differ in some bytes, which would show as a trial's changes."""
    built = digest_of(api.inspect_image(images.tag(Environment()))["Id"], layer.archive.stat().st_mtime_ns)
    return f"skill-oracle-layer:{layer.digest[7:23]}-{built[7:15]}"


def ensure_image(api: Api, layer: Layer) -> None:
    with daemon.errors("add a skill's packages to the image"), open(layer.archive, "rb") as archive:
        fcntl.flock(archive, fcntl.LOCK_EX)
        with contextlib.suppress(docker.errors.NotFound):
            api.inspect_image(tag(api, layer))
            return
        # The client's proxy settings, with their passwords, would become the image's.
        container = api.create_container(images.tag(Environment()), "true", use_config_proxy=False)["Id"]
        try:
            api.put_archive(container, "/", archive)
            api.commit(container, *tag(api, layer).split(":"))
        finally:
            daemon.remove(api, container)


async def build(api: Api, request: LayerBuild, output: BinaryIO) -> bool:
    with daemon.errors("install a skill's packages"):
        container = await asyncio.to_thread(_create, api, request)
        try:
            await asyncio.to_thread(_add_inputs, api, container, request)
            printed = await asyncio.to_thread(Attachment, api, container, "stdout", "stderr")
            with contextlib.closing(printed):
                await asyncio.to_thread(api.start, container)
                async with asyncio.timeout(request.limits.timeout_seconds):
                    async for _, data in printed.frames():
                        output.write(data)
            return not (await asyncio.to_thread(api.wait, container))["StatusCode"]
        except TimeoutError:
            return False
        finally:
            await asyncio.to_thread(daemon.remove, api, container)


def _create(api: Api, request: LayerBuild) -> str:
    settings = api.create_host_config(
        network_mode="none",
        cap_drop=["ALL"],
        cap_add=list(launch.AGENT_CAPABILITIES),
        security_opt=[f"seccomp={json.dumps(seccomp.docker_profile())}"],
        pids_limit=request.limits.processes,
        mem_limit=request.limits.memory_bytes,
        log_config={"type": "none"},
    )
    image = images.tag(Environment())
    return str(api.create_container(image, list(request.argv), use_config_proxy=False, host_config=settings)["Id"])


def _add_inputs(api: Api, container: str, request: LayerBuild) -> None:
    with tempfile.TemporaryFile() as archive:
        with tarfile.open(fileobj=archive, mode="w") as tar:
            tar.add(request.inputs, ".", filter=given_to_root)
        archive.seek(0)
        api.put_archive(container, "/mnt", archive)
