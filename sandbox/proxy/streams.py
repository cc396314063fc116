"""Takes one TCP connection of a trial through mitmproxy's TLS and HTTP layers.

Every byte is copied before mitmproxy parses it, since it drops what it cannot make sense of.
"""

import asyncio
import logging
import re
import time
from collections.abc import Callable, Coroutine
from typing import Any, cast

from mitmproxy import connection, http
from mitmproxy.options import Options
from mitmproxy.proxy import commands, events, layer, layers, mode_specs, server
from mitmproxy.proxy.context import Context
from mitmproxy.proxy.layers.http import HTTPMode

from skill_oracle.sandbox.capture.recorder import trimmed
from skill_oracle.sandbox.proxy import answers
from skill_oracle.sandbox.proxy.addons import TlsConfig
from skill_oracle.sandbox.proxy.capture import Capture
from skill_oracle.sandbox.proxy.client_end import End
from skill_oracle.sandbox.proxy.exchange import Exchange
from skill_oracle.sandbox.proxy.registry import Registry
from skill_oracle.v1.trace_pb2 import Destination, Event, Flow

_HTTP = re.compile(rb"[A-Za-z]{3,16} \S+ HTTP/1\.\d\r?\n")
_MAYBE_HTTP = re.compile(rb"\x16|[A-Za-z]{0,16}( \S{0,65536}( [HTP/.\d]{0,8}\r?)?)?")
_WEB_PORTS = (80, 443, 8080, 8443)
_PATIENCE_SECONDS = 1.0
_HANDSHAKE_BYTES = 2**16


class _Tap(layer.Layer):
    """Copies what the client sends, and passes every event on."""

    def __init__(self, context: Context, copy: Callable[[bytes], None]) -> None:
        super().__init__(context)
        self._copy = copy
        self._child = layer.NextLayer(context)

    def _handle_event(self, event: events.Event) -> layer.CommandGenerator[None]:
        if isinstance(event, events.DataReceived) and event.connection is self.context.client:
            self._copy(event.data)
        yield from self._child.handle_event(event)


class _Sink(layer.Layer):
    def _handle_event(self, event: events.Event) -> layer.CommandGenerator[None]:
        if isinstance(event, events.ConnectionClosed):
            yield commands.CloseConnection(event.connection)


class Stream(server.ConnectionHandler):
    """Handles one TCP connection: detects TLS and HTTP, answers the client, and reports all that it sent."""

    def __init__(
        self, capture: Capture, registry: Registry, destination: Destination, options: Options, tls: TlsConfig
    ) -> None:
        client = connection.Client(
            peername=("127.0.0.1", 0),
            sockname=(destination.address, destination.port),
            timestamp_start=time.time(),
            proxy_mode=mode_specs.ProxyMode.parse("transparent"),
            state=connection.ConnectionState.OPEN,
        )
        context = Context(client, options)
        context.server.address = (destination.host, destination.port)
        super().__init__(context)
        self.layer = _Tap(context, self._copy_outer)
        self._capture, self._destination, self._tls = capture, destination, tls
        self._exchange = Exchange(capture, registry, destination)
        self._began = capture.now()
        self._outer, self._inner = bytearray(), bytearray()
        self._protocols: list[str] = []
        self._hooks: set[asyncio.Task[None]] = set()

    async def serve(self, end: End) -> None:
        self.transports[self.client] = server.ConnectionIO(reader=cast(Any, end), writer=cast(Any, end))
        timer = asyncio.get_running_loop().call_later(_PATIENCE_SECONDS, self._answer_raw, end)
        try:
            await self.handle_client()
            # The last bytes may still wait on a hook, as when a client sends and hangs up at once.
            while self._hooks:
                await asyncio.wait(self._hooks)
                await asyncio.sleep(0)
            await self._read_rest(end)
        finally:
            timer.cancel()
            end.release()
            self._report()

    async def _read_rest(self, end: End) -> None:
        """Read what the client sends after mitmproxy has closed the connection, since that must be recorded too."""
        end.close()
        await end.drain()
        while data := await end.read(2**16):
            if "tls" in self._protocols:
                await self.server_event(events.DataReceived(self.client, data))
            elif self._capture.count(data):
                self._keep(self._outer, data)

    def _copy_outer(self, data: bytes) -> None:
        if "tls" in self._protocols:
            self._keep(self._outer, data[: max(0, _HANDSHAKE_BYTES - len(self._outer))])
        elif self._count(data):
            self._keep(self._outer, data)

    def _copy_inner(self, data: bytes) -> None:
        if self._count(data):
            self._keep(self._inner, data)

    def _keep(self, copy: bytearray, data: bytes) -> None:
        copy += data
        if data:
            self._capture.keep(f"{self.client.id} {copy is self._inner}", self._destination.host, data)

    def _count(self, data: bytes) -> bool:
        if not (room := self._capture.count(data)) and (io := self.transports.get(self.client)) and io.handler:
            io.handler.cancel()
        return room

    def _answer_raw(self, writer: End) -> None:
        """Unblock a client that waits for the server to speak.

        Only the proxy's side closes, so later bytes are seen.
        """
        undecided = "raw" not in self._protocols
        if "http" in self._protocols or writer.is_closing() or (undecided and self._destination.port in _WEB_PORTS):
            return
        if "tls" not in self._protocols:
            writer.write(answers.script(self._capture.attach.download_marker))
        self.close_connection(self.client, half_close=True)

    def _report(self) -> None:
        encrypted = "tls" in self._protocols
        flow = Flow(
            destination=self._destination, protocol="tls" if encrypted else "tcp", server_name=self.client.sni or ""
        )
        outer, inner = bytes(self._outer), bytes(self._inner)
        kept = 0 if self._exchange.requests else self._capture.attach.limits.stored_bytes
        flow.payload.CopyFrom(trimmed(inner if encrypted else outer, kept))
        self._capture.report(Event(time_us=self._began, flow=flow), self._destination.host, outer, inner)

    def _choose(self, choice: layer.NextLayer) -> None:
        data, context = choice.data_client(), choice.context
        if data.startswith(b"\x16\x03") and not self._protocols:
            self._protocols.append("tls")
            choice.layer = outer = layers.ServerTLSLayer(context)
            outer.child_layer = inner = layers.ClientTLSLayer(context)
            inner.child_layer = _Tap(context, self._copy_inner)
        elif _HTTP.match(data):
            self._protocols.append("http")
            choice.layer = layers.HttpLayer(context, HTTPMode.transparent)
        elif not _MAYBE_HTTP.fullmatch(data):
            self._protocols.append("raw")
            choice.layer = _Sink(context)

    def hook_task(self, hook: commands.StartHook) -> Coroutine[Any, Any, None]:
        """Track a hook. This method is not async, so that the hook is tracked as soon as mitmproxy asks for it."""
        self._hooks.add(task := asyncio.create_task(super().hook_task(hook)))
        task.add_done_callback(self._hooks.discard)
        return asyncio.wait_for(task, None)

    async def handle_hook(self, hook: commands.StartHook) -> None:
        (data,) = hook.args()
        try:
            if isinstance(data, layer.NextLayer):
                self._choose(data)
            elif hook.name in ("tls_clienthello", "tls_start_client", "tls_start_server"):
                getattr(self._tls, hook.name)(data)
            elif hook.name == "server_connect":
                data.server.error = "denied"
                if self._exchange.may_connect(data.server.address):
                    data.server.error = None
            elif isinstance(data, http.HTTPFlow):
                await self._exchange.handle(hook.name, data)
        except Exception as error:
            self._capture.missed(f"The proxy failed in {hook.name}: {type(error).__name__}.", True)

    def log(self, message: str, level: int = logging.INFO, exc_info: Any = None) -> None:
        if exc_info:
            self._capture.missed("The proxy failed on a connection.", True)
