"""The HTTP endpoint that serves the Prometheus metrics."""

import contextlib
import socket
import ssl
import threading
from collections.abc import Callable, Iterable, Iterator
from typing import Any
from wsgiref.simple_server import WSGIRequestHandler, make_server

from prometheus_client import make_wsgi_app
from prometheus_client.exposition import ThreadingWSGIServer

from skill_oracle.oracle.config import Server
from skill_oracle.oracle.server.auth import Authorizer
from skill_oracle.proto.errors import Denied, Unavailable


class _QuietHandler(WSGIRequestHandler):
    timeout = 30

    def log_message(self, format: str, *args: Any) -> None:
        """Log nothing, because a line for each scrape would fill the log."""


@contextlib.contextmanager
def serving(host: str, port: int, settings: Server, authorizer: Authorizer) -> Iterator[int]:
    """Serve the metrics and yield the port. If the config has callers, a monitor's or operator's token is needed."""
    page = make_wsgi_app()

    def guarded(environ: dict[str, Any], respond: Callable[..., Any]) -> Iterable[bytes]:
        try:
            caller = authorizer.identify(environ.get("HTTP_AUTHORIZATION", ""))[1]
            status = "403 Forbidden" if caller and caller.role == "caller" else ""
        except Denied:
            status = "401 Unauthorized"
        if status:
            respond(status, [("www-authenticate", "Bearer")])
        return [] if status else page(environ, respond)

    class Listener(ThreadingWSGIServer):
        address_family = socket.AF_INET6 if ":" in host else socket.AF_INET

        def handle_error(self, *_: Any) -> None:
            """Log nothing for a failed TLS handshake, which the client sees and reports."""

    try:
        server = make_server(host, port, guarded, Listener, _QuietHandler)
    except OSError as error:
        raise Unavailable(f"Cannot serve metrics on {host}:{port}: {error.strerror}. Name another --metrics.") from None
    with server:
        if settings.certificate:
            tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            tls.load_cert_chain(settings.certificate, settings.key)
            server.socket = tls.wrap_socket(server.socket, server_side=True, do_handshake_on_connect=False)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield server.server_port
        finally:
            server.shutdown()
