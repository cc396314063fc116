"""Prometheus metrics, and the HTTP endpoint that serves them."""

import contextlib
import socket
import ssl
import threading
from collections.abc import Callable, Iterable, Iterator
from typing import Any
from wsgiref.simple_server import WSGIRequestHandler, make_server

from prometheus_client import Counter, Gauge, Histogram, make_wsgi_app
from prometheus_client.exposition import ThreadingWSGIServer

from skill_oracle.oracle.config import Server
from skill_oracle.oracle.server.auth import Authorizer
from skill_oracle.proto.errors import Denied, Unavailable

_SECONDS = (0.01, 0.1, 0.3, 1, 3, 10, 30, 100, 300, 1000, 3000)
_REQUESTS = Counter("skill_oracle_requests", "Calls that have ended.", ["rpc", "status", "caller"])
_REQUEST_SECONDS = Histogram("skill_oracle_request_seconds", "How long calls took.", ["rpc"], buckets=_SECONDS)
VERDICTS = Counter("skill_oracle_verdicts", "Verdicts given.", ["decision", "policy", "caller"])
TRIALS = Counter("skill_oracle_trials", "Trials run and stored.", ["backend", "caller"])
TRIAL_SECONDS = Histogram("skill_oracle_trial_seconds", "How long trials took.", ["backend"], buckets=_SECONDS)
RUNNING = Gauge("skill_oracle_trials_running", "Trials under way.")
WAITING = Gauge("skill_oracle_trials_waiting", "Trials that wait for their turn.")


def count_request(rpc: str, status: str, caller: str, seconds: float) -> None:
    _REQUESTS.labels(rpc, status, caller).inc()
    _REQUEST_SECONDS.labels(rpc).observe(seconds)


class _Quiet(WSGIRequestHandler):
    timeout = 30

    def log_message(self, format: str, *args: Any) -> None:
        """Scrapes would drown the log."""


@contextlib.contextmanager
def serving(host: str, port: int, settings: Server, access: Authorizer) -> Iterator[int]:
    """Yields the port. Where there are callers, it takes a monitor's or an operator's token."""
    page = make_wsgi_app()

    def guarded(environ: dict[str, Any], respond: Callable[..., Any]) -> Iterable[bytes]:
        try:
            caller = access.identify(environ.get("HTTP_AUTHORIZATION", ""))[1]
            status = "403 Forbidden" if caller and caller.role == "caller" else ""
        except Denied:
            status = "401 Unauthorized"
        if status:
            respond(status, [("www-authenticate", "Bearer")])
        return [] if status else page(environ, respond)

    class Listener(ThreadingWSGIServer):
        address_family = socket.AF_INET6 if ":" in host else socket.AF_INET

        def handle_error(self, *_: Any) -> None:
            """A failed handshake is the client's business."""

    try:
        server = make_server(host, port, guarded, Listener, _Quiet)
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
