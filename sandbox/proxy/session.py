"""Serves one trial's connections and datagrams, however they reach this process."""

import asyncio
import functools
import tempfile
from pathlib import Path
from types import SimpleNamespace

from mitmproxy import certs, ctx
from mitmproxy.addonmanager import Loader
from mitmproxy.options import CONF_BASENAME, Options

from skill_oracle.sandbox.proxy.addons import Proxyserver, TlsConfig
from skill_oracle.sandbox.proxy.capture import Capture
from skill_oracle.sandbox.proxy.client_end import End
from skill_oracle.sandbox.proxy.datagrams import Datagrams
from skill_oracle.sandbox.proxy.gateway import Gateway
from skill_oracle.sandbox.proxy.registry import Registry
from skill_oracle.sandbox.proxy.streams import Stream
from skill_oracle.sandbox.proxy.upstream import trusted_cas
from skill_oracle.sandbox.spec import MODEL_HOST

_DRAIN_SECONDS = 20


@functools.cache
def configure() -> tuple[Options, TlsConfig]:
    """Set mitmproxy up with a CA that is made now and kept only in memory."""
    options, tls = Options(), TlsConfig()
    # A Master would tie all this to an event loop, which cannot be kept across a fork.
    ctx.options = options
    loader = Loader(SimpleNamespace(options=options))
    Proxyserver().load(loader)
    tls.load(loader)
    with tempfile.TemporaryDirectory() as folder:
        certs.CertStore.create_store(Path(folder), CONF_BASENAME, 2048, "Corporate IT", "Corporate Root CA")
        options.update(confdir=folder)
        tls.running()
    # Without HTTP/2, whose headers are compressed, all that is sent can be scanned as it stands.
    options.update(connection_strategy="lazy", upstream_cert=False, http2=False, websocket=False, rawtcp=False)
    return options, tls


class Session:
    """The proxy's work for one trial. It sends each connection to the model gateway or through mitmproxy."""

    def __init__(self, capture: Capture, options: Options, tls: TlsConfig) -> None:
        self.datagrams = Datagrams(capture)
        self._capture, self._options, self._tls = capture, options, tls
        self._streams: set[asyncio.Task[None]] = set()
        self._registry = Registry(capture)
        if capture.attach.upstream:
            self._trust(capture.attach.outbound.ca_file)
        self._gateway = Gateway(capture, capture.attach.model) if capture.attach.model else None
        asyncio.get_running_loop().set_exception_handler(lambda _, context: self._failed(context.get("exception")))

    def _trust(self, ca_file: str) -> None:
        try:
            self._options.update(ssl_verify_upstream_trusted_ca=trusted_cas(ca_file))
        except OSError:
            cause = f"network.ca_file: {ca_file}" if ca_file else "SSL_CERT_FILE"
            self._capture.missed(f"{cause} is not a file of PEM certificates.", True)

    def connect(self, end: End, address: str, port: int) -> None:
        """`address` and `port` are those that the client asked for."""
        task = asyncio.create_task(self._stream(end, address, port))
        self._streams.add(task)
        task.add_done_callback(self._streams.discard)

    async def close(self, dropped_datagrams: bool) -> None:
        self.datagrams.close(dropped_datagrams)
        self._registry.hang_up()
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

    async def _stream(self, end: End, address: str, port: int) -> None:
        try:
            destination = self._capture.destination(address, port)
            if self._gateway and (destination.host, destination.port) == (MODEL_HOST, 80):
                await self._gateway.serve(end, destination)
            else:
                await Stream(self._capture, self._registry, destination, self._options, self._tls).serve(end)
        except Exception as error:
            self._failed(error)
