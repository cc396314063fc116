"""The runner of the Docker backend, with a sidecar and a proxy of its own."""

import asyncio
import contextlib
import sys
from multiprocessing.connection import Connection

from skill_oracle.proto.errors import Unavailable
from skill_oracle.sandbox import handover
from skill_oracle.sandbox.docker import daemon
from skill_oracle.sandbox.docker.grounds import Grounds
from skill_oracle.sandbox.docker.sidecar import Sidecar
from skill_oracle.sandbox.docker.trial import Trial
from skill_oracle.sandbox.proxy.session import configure


def _stop(oracle: Connection, stop: asyncio.Event) -> None:
    asyncio.get_running_loop().remove_reader(oracle.fileno())
    stop.set()


async def _serve(oracle: Connection, sidecar: Sidecar) -> None:
    loop, grounds = asyncio.get_running_loop(), Grounds(sidecar)
    starting = asyncio.create_task(sidecar.start())
    await asyncio.sleep(0)
    proxy = configure()
    await starting
    while sidecar.alive:
        if not (job := await asyncio.to_thread(handover.take, oracle)):
            continue
        # Anything from the oracle, its death too, stops the trial.
        spec, stop = job.spec, asyncio.Event()
        loop.add_reader(oracle.fileno(), _stop, oracle, stop)
        with daemon.errors(f"prepare the task {spec.environment.name}"):
            ground = await grounds.get(spec, stop)
        trace = await Trial(sidecar, ground, spec, proxy).run(stop)
        loop.remove_reader(oracle.fileno())
        handover.answer(oracle, job, trace, sidecar.alive)


async def _main(oracle: Connection) -> None:
    sidecar = Sidecar(daemon.connect())
    try:
        await _serve(oracle, sidecar)
    finally:
        with contextlib.suppress(Unavailable), daemon.errors("clean up"):
            sidecar.close()


if __name__ == "__main__":
    connection = Connection(int(sys.argv[1]))
    with contextlib.suppress(EOFError, ConnectionError):
        try:
            asyncio.run(_main(connection))
        except Unavailable as error:
            connection.send(error)
