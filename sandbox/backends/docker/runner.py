"""The runner of the Docker backend, with a sidecar and a proxy of its own."""

import asyncio
import contextlib
from multiprocessing.connection import Connection

from skill_oracle.proto.errors import Unavailable
from skill_oracle.sandbox.backends.docker import daemon
from skill_oracle.sandbox.backends.docker.base_image import BaseImages
from skill_oracle.sandbox.backends.docker.sidecar import Sidecar
from skill_oracle.sandbox.backends.docker.trial import DockerSandbox
from skill_oracle.sandbox.proxy.session import configure
from skill_oracle.sandbox.runner import ipc


def _stop(oracle: Connection, stop: asyncio.Event) -> None:
    asyncio.get_running_loop().remove_reader(oracle.fileno())
    stop.set()


async def _serve(oracle: Connection, sidecar: Sidecar) -> None:
    loop, base_images = asyncio.get_running_loop(), BaseImages(sidecar)
    await sidecar.start()
    while sidecar.alive:
        if not (job := await asyncio.to_thread(ipc.take, oracle)):
            continue
        # Any message from the oracle, or its death, stops the trial.
        spec, stop = job.spec, asyncio.Event()
        loop.add_reader(oracle.fileno(), _stop, oracle, stop)
        with daemon.errors(f"prepare the task {spec.environment.name}"):
            base = await base_images.get(spec, stop)
        trace = await DockerSandbox(sidecar, base, spec, configure(), stop, ipc.StatusSender(oracle)).run(job.spool)
        loop.remove_reader(oracle.fileno())
        ipc.answer(oracle, job, trace, sidecar.alive)


async def _main(oracle: Connection) -> None:
    sidecar = Sidecar(daemon.connect())
    try:
        await _serve(oracle, sidecar)
    finally:
        with contextlib.suppress(Unavailable), daemon.errors("clean up"):
            sidecar.close()


def warm_up() -> None:
    configure()


def main(oracle: Connection) -> None:
    try:
        asyncio.run(_main(oracle))
    except Unavailable as error:
        oracle.send(error)
