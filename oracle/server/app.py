"""Starts the service: in the foreground for `serve`, or on a private socket for one command."""

import asyncio
import contextlib
import re
import ssl
import tempfile
import threading
from collections.abc import AsyncIterator, Collection, Iterator

import grpc
import structlog
from grpc_health.v1 import health, health_pb2
from grpc_reflection.v1alpha import reflection

from skill_oracle.oracle.config import Config, Server
from skill_oracle.oracle.evaluation.context import OracleContext
from skill_oracle.oracle.server import metrics_endpoint
from skill_oracle.oracle.server.auth import Authorizer
from skill_oracle.oracle.server.cache_service import CacheService
from skill_oracle.oracle.server.health_service import SERVER_OPTIONS, HealthService
from skill_oracle.oracle.server.interceptor import AdmissionInterceptor
from skill_oracle.oracle.server.oracle_service import OracleService
from skill_oracle.oracle.telemetry.signals import stop_on_signal
from skill_oracle.oracle.trials.capacity import Capacity
from skill_oracle.oracle.trials.scheduler import Scheduler
from skill_oracle.proto.errors import BadInput, Unavailable
from skill_oracle.proto.files import read_whole
from skill_oracle.proto.wire import CHANNEL_OPTIONS, is_private
from skill_oracle.v1 import cache_pb2, cache_pb2_grpc, service_pb2, service_pb2_grpc

_SERVICE = service_pb2.DESCRIPTOR.services_by_name["OracleService"].full_name
_CACHE_SERVICE = cache_pb2.DESCRIPTOR.services_by_name["CacheService"].full_name

log = structlog.get_logger()


@contextlib.asynccontextmanager
async def running(config: Config, address: str, temporal: str = "") -> AsyncIterator[str]:
    """Run the server and yield its address. If `address` has the port 0, the result has the port that was chosen."""
    interceptor, credentials = AdmissionInterceptor(config, Authorizer(config)), _credentials(config)
    oracle_context = OracleContext(config)
    if temporal:
        from skill_oracle.oracle.temporal.executor import TemporalExecutor

        executor = await TemporalExecutor.connect(temporal, config, oracle_context.store)
        oracle_context.scheduler = Scheduler(
            oracle_context.store, oracle_context.attempts, Capacity(config.temporal.jobs), executor
        )
    # With SO_REUSEPORT, a second oracle on the port would silently take half the calls.
    options = [*CHANNEL_OPTIONS, *SERVER_OPTIONS, ("grpc.so_reuseport", 0)]
    server = grpc.aio.server(interceptors=[interceptor], options=options)
    service_pb2_grpc.add_OracleServiceServicer_to_server(OracleService(oracle_context), server)
    cache_pb2_grpc.add_CacheServiceServicer_to_server(CacheService(oracle_context), server)
    healthy = HealthService()
    healthy.add_to(server)
    await healthy.status.set(_SERVICE, health_pb2.HealthCheckResponse.SERVING)
    reflection.enable_server_reflection(
        [_SERVICE, _CACHE_SERVICE, health.SERVICE_NAME, reflection.SERVICE_NAME], server
    )
    try:
        port = server.add_secure_port(address, credentials) if credentials else server.add_insecure_port(address)
    except RuntimeError:
        raise Unavailable(f"Cannot listen on {address}. It may be in use; name another with --listen.") from None
    await server.start()
    try:
        async with oracle_context.attempts.recovering():
            yield address if address.startswith("unix:") else f"{address.rpartition(':')[0]}:{port}"
    finally:
        await healthy.status.enter_graceful_shutdown()
        await server.stop(config.server.shutdown_seconds)
        await oracle_context.close()


def _credentials(config: Config) -> grpc.ServerCredentials | None:
    certificate, key, client_ca = config.server.certificate, config.server.key, config.server.client_ca
    if not (certificate and key):
        return None
    # Load the files here first, because on a bad file gRPC says only that it cannot listen.
    try:
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls.load_cert_chain(certificate, key, password=bytes)
        if client_ca:
            tls.load_verify_locations(client_ca)
    except OSError as error:
        raise BadInput(
            f"{config.source}: the [server] table's files cannot be used ({error.strerror}). "
            "They must be readable PEM files, and the key must be the certificate's, with no password."
        ) from None
    roots = read_whole(client_ca) if client_ca else None
    return grpc.ssl_server_credentials([(read_whole(key), read_whole(certificate))], roots, bool(roots))


def _check_exposure(config: Config, option: str, address: str, allowed: Collection[str]) -> None:
    host, _, port = address.rpartition(":")
    if not (address.startswith("unix:") and option == "--listen") and not (
        host and port.isdecimal() and int(port) < 2**16
    ):
        raise BadInput(
            f"{option} {address} is not an address. Write HOST:PORT{' or unix:PATH' * (option == '--listen')}."
        )
    if is_private(address):
        return
    if not config.callers and "unauthenticated" not in allowed:
        raise BadInput(
            f"Anyone who reaches {address} could use this oracle as its operator. Add [callers] to the config, "
            "listen on loopback or a unix socket, or pass --allow-unauthenticated."
        )
    if config.callers and not config.server.certificate and "plaintext" not in allowed:
        raise BadInput(
            f"Tokens would reach {address} in the clear. Set server.certificate and server.key in the config, "
            "or pass --allow-plaintext if a proxy in front does the TLS."
        )


async def serve(
    config: Config, address: str, metrics_address: str = "", allowed: Collection[str] = (), temporal: str = ""
) -> None:
    """Serve until SIGINT, SIGTERM or SIGHUP.

    `allowed` names the risks that the operator accepts beyond loopback: `unauthenticated`, `plaintext` or both.
    """
    for option, place in {"--listen": address, **({"--metrics": metrics_address} if metrics_address else {})}.items():
        _check_exposure(config, option, place, allowed)
    stop = stop_on_signal()
    async with running(config, address, temporal) as bound:
        host, _, port = metrics_address.rpartition(":")
        scraping = host and metrics_endpoint.serving(host.strip("[]"), int(port), config.server, Authorizer(config))
        with scraping or contextlib.nullcontext() as metrics_port:
            log.info("listening", address=bound, metrics=metrics_port and f"{host}:{metrics_port}")
            await stop.wait()
        log.info("stopping", grace_seconds=config.server.shutdown_seconds)


@contextlib.contextmanager
def embedded(config: Config) -> Iterator[str]:
    """Serve from a thread of this process, and yield the address."""
    # No authentication is needed: only this user can reach the socket, and can read the config and the store anyway.
    private = config.model_copy(update={"callers": {}, "server": Server(shutdown_seconds=0, queue=10_000)})
    loop = asyncio.new_event_loop()
    thread = threading.Thread(target=loop.run_forever, daemon=True)
    thread.start()
    # The path of a unix socket can be at most 107 bytes long, and gRPC reads it as a URI or a list of them.
    parent = None if re.fullmatch(r"[\w/.-]{1,59}", tempfile.gettempdir(), re.ASCII) else "/tmp"
    try:
        with tempfile.TemporaryDirectory(prefix="skill-oracle-", dir=parent) as folder:
            server = running(private, f"unix:{folder}/socket")
            address = asyncio.run_coroutine_threadsafe(server.__aenter__(), loop).result()
            try:
                yield address
            finally:
                asyncio.run_coroutine_threadsafe(server.__aexit__(None, None, None), loop).result()
    finally:
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
