"""Starts the service: in the foreground for `serve`, or on a private socket for one command."""

import asyncio
import contextlib
import ipaddress
import signal
import tempfile
import threading
from collections.abc import AsyncIterator, Iterator

import grpc
import structlog
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from skill_oracle.oracle.authority import Authority
from skill_oracle.oracle.cache_service import CacheService
from skill_oracle.oracle.config import Config
from skill_oracle.oracle.service import OracleService
from skill_oracle.proto.errors import BadInput, Unavailable
from skill_oracle.proto.wire import CHANNEL_OPTIONS
from skill_oracle.v1 import cache_pb2, cache_pb2_grpc, service_pb2, service_pb2_grpc

_SERVICE = service_pb2.DESCRIPTOR.services_by_name["OracleService"].full_name
_CACHE_SERVICE = cache_pb2.DESCRIPTOR.services_by_name["CacheService"].full_name
_GRACE_SECONDS = 5

log = structlog.get_logger()


@contextlib.asynccontextmanager
async def running(config: Config, address: str, grace: float = 0) -> AsyncIterator[str]:
    """Yields the address, with the port that was chosen if it asked for 0."""
    authority = Authority(config)
    # With SO_REUSEPORT, a second oracle on the port would silently take half the calls.
    server = grpc.aio.server(options=[*CHANNEL_OPTIONS, ("grpc.so_reuseport", 0)])
    service_pb2_grpc.add_OracleServiceServicer_to_server(OracleService(authority), server)
    cache_pb2_grpc.add_CacheServiceServicer_to_server(CacheService(authority), server)
    healthy = health.aio.HealthServicer()
    health_pb2_grpc.add_HealthServicer_to_server(healthy, server)
    await healthy.set(_SERVICE, health_pb2.HealthCheckResponse.SERVING)
    reflection.enable_server_reflection(
        [_SERVICE, _CACHE_SERVICE, health.SERVICE_NAME, reflection.SERVICE_NAME], server
    )
    try:
        port = server.add_insecure_port(address)
    except RuntimeError:
        raise Unavailable(f"Cannot listen on {address}. It may be in use; name another with --listen.") from None
    await server.start()
    try:
        yield address if address.startswith("unix:") else f"{address.rpartition(':')[0]}:{port}"
    finally:
        await healthy.enter_graceful_shutdown()
        await server.stop(grace)
        await authority.close()


def _is_private(address: str) -> bool:
    if address.startswith("unix:"):
        return True
    host, _, port = address.rpartition(":")
    if not (host and port.isdecimal() and int(port) < 2**16):
        raise BadInput(f"--listen {address} is not an address. Write HOST:PORT or unix:PATH.")
    try:
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return host == "localhost"


async def serve(config: Config, address: str, allow_unauthenticated: bool) -> None:
    if not (_is_private(address) or allow_unauthenticated):
        raise BadInput(
            f"Anyone who reaches {address} could run skills here and approve their permissions. "
            "Listen on loopback or a unix socket, or pass --allow-unauthenticated."
        )
    stop = asyncio.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    async with running(config, address, _GRACE_SECONDS) as bound:
        log.info("listening", address=bound)
        await stop.wait()


@contextlib.contextmanager
def embedded(config: Config) -> Iterator[str]:
    """Serve from a thread of this process, and yield the address."""
    loop = asyncio.new_event_loop()
    thread = threading.Thread(target=loop.run_forever, daemon=True)
    thread.start()
    # A socket's path has room for 107 bytes.
    parent = None if len(tempfile.gettempdir()) < 60 else "/tmp"
    try:
        with tempfile.TemporaryDirectory(prefix="skill-oracle-", dir=parent) as folder:
            server = running(config, f"unix:{folder}/socket")
            address = asyncio.run_coroutine_threadsafe(server.__aenter__(), loop).result()
            try:
                yield address
            finally:
                asyncio.run_coroutine_threadsafe(server.__aexit__(None, None, None), loop).result()
    finally:
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
