"""The proxy's process. It stays in the host's network, and serves one trial's sockets at a time."""

import asyncio
import socket
from multiprocessing.connection import Connection
from multiprocessing.reduction import recv_handle

from skill_oracle.sandbox.proxy.capture import Capture
from skill_oracle.sandbox.proxy.listeners import Listeners
from skill_oracle.sandbox.proxy.messages import Detached
from skill_oracle.sandbox.proxy.session import Session, configure
from skill_oracle.sandbox.runner import ipc
from skill_oracle.sandbox.world import interception


async def _serve(runner: Connection, session: Session) -> None:
    def take(data: bytes, route: interception.Route) -> None:
        if answer := session.datagrams.take(data, *route[0]):
            interception.reply(udp, answer, route)

    tcp, udp = socket.socket(fileno=recv_handle(runner)), socket.socket(fileno=recv_handle(runner))
    listeners = Listeners(tcp, udp, session.connect, take)
    loop, ended = asyncio.get_running_loop(), asyncio.Event()
    loop.add_reader(runner.fileno(), ended.set)
    await ended.wait()
    loop.remove_reader(runner.fileno())
    runner.recv()
    await session.close(listeners.close())


def main(runner: Connection) -> None:
    asyncio.run(_main(runner))


async def _main(runner: Connection) -> None:
    options, tls = configure()
    runner.send(tls.certstore.default_ca.to_pem())
    while True:
        attach, spool = ipc.receive_with_spool(runner)
        await _serve(runner, Session(Capture(attach, runner.send, spool), options, tls))
        if spool:
            spool.close()
        runner.send(Detached())
