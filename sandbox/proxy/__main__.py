"""The proxy's process. It stays in the host's network, and serves one trial's sockets at a time."""

import asyncio
import contextlib
import socket
import sys
import tempfile
from multiprocessing.connection import Connection
from multiprocessing.reduction import recv_handle
from pathlib import Path

from mitmproxy import certs
from mitmproxy.addons.proxyserver import Proxyserver
from mitmproxy.addons.tlsconfig import TlsConfig
from mitmproxy.master import Master
from mitmproxy.options import CONF_BASENAME, Options

from skill_oracle.sandbox.proxy.capture import Capture
from skill_oracle.sandbox.proxy.datagrams import Datagrams
from skill_oracle.sandbox.proxy.gateway import Gateway
from skill_oracle.sandbox.proxy.messages import Detached
from skill_oracle.sandbox.proxy.streams import Stream
from skill_oracle.sandbox.spec import MODEL_HOST

_DRAIN_SECONDS = 20


def _configure() -> tuple[Options, TlsConfig]:
    """Set mitmproxy up with a CA that is made now and kept only in memory."""
    options, tls = Options(), TlsConfig()
    with tempfile.TemporaryDirectory() as folder:
        certs.CertStore.create_store(Path(folder), CONF_BASENAME, 2048, "Corporate IT", "Corporate Root CA")
        options.update(confdir=folder)
        Master(options).addons.add(Proxyserver(), tls)
        tls.running()
    # Without HTTP/2, whose headers are compressed, all that is sent can be scanned as it stands.
    options.update(connection_strategy="lazy", upstream_cert=False, http2=False, websocket=False, rawtcp=False)
    return options, tls


class _Session:
    def __init__(self, capture: Capture, options: Options, tls: TlsConfig) -> None:
        self._capture, self._options, self._tls = capture, options, tls
        self._streams: set[asyncio.Task[None]] = set()
        self._gateway = Gateway(capture, capture.attach.model) if capture.attach.model else None

    async def serve(self, runner: Connection, tcp: socket.socket, udp: socket.socket) -> None:
        loop = asyncio.get_running_loop()
        loop.set_exception_handler(lambda _, context: self._failed(context.get("exception")))
        datagrams = Datagrams(udp, self._capture)
        loop.add_reader(tcp, self._accept, tcp)
        loop.add_reader(udp, datagrams.receive)
        await _readable(runner)
        runner.recv()
        loop.remove_reader(tcp)
        loop.remove_reader(udp)
        self._accept(tcp)
        datagrams.close()
        if self._gateway:
            self._gateway.hang_up()
        # The trial's processes are gone, so each connection ends once its last bytes are read.
        if self._streams and (stuck := (await asyncio.wait(self._streams, timeout=_DRAIN_SECONDS))[1]):
            self._capture.missed("A connection could not be read to its end.", True)
            for task in stuck:
                task.cancel()
            await asyncio.wait(stuck)
        if self._gateway:
            await self._gateway.close()

    def _failed(self, error: BaseException | None) -> None:
        self._capture.missed(f"The proxy failed: {type(error).__name__}.", True)

    def _accept(self, listener: socket.socket) -> None:
        with contextlib.suppress(BlockingIOError):
            while True:
                task = asyncio.create_task(self._stream(listener.accept()[0]))
                self._streams.add(task)
                task.add_done_callback(self._streams.discard)

    async def _stream(self, client: socket.socket) -> None:
        try:
            # A transparent listener's sockets carry the address that the client asked for.
            destination = self._capture.destination(*client.getsockname()[:2])
            if self._gateway and (destination.host, destination.port) == (MODEL_HOST, 80):
                await self._gateway.serve(client, destination)
            else:
                await Stream(self._capture, destination, self._options, self._tls).serve(client)
        except Exception as error:
            self._failed(error)


async def _readable(runner: Connection) -> None:
    loop, ready = asyncio.get_running_loop(), asyncio.Event()
    loop.add_reader(runner.fileno(), ready.set)
    await ready.wait()
    loop.remove_reader(runner.fileno())


async def _main(runner: Connection) -> None:
    options, tls = _configure()
    runner.send(tls.certstore.default_ca.to_pem())
    while True:
        capture = Capture(runner.recv(), runner.send)
        with socket.socket(fileno=recv_handle(runner)) as tcp, socket.socket(fileno=recv_handle(runner)) as udp:
            tcp.setblocking(False)
            udp.setblocking(False)
            await _Session(capture, options, tls).serve(runner, tcp, udp)
        runner.send(Detached())


if __name__ == "__main__":
    with contextlib.suppress(EOFError, ConnectionError):
        asyncio.run(_main(Connection(int(sys.argv[1]))))
