"""The health service, which anyone may call, and which therefore never waits for a large request."""

import asyncio
from collections.abc import AsyncIterator
from typing import Any

import grpc
from grpc_health.v1 import health, health_pb2

from skill_oracle.oracle.telemetry.status import Context

# HTTP/2 lets a client send this much of a request before the server asks for it. gRPC would by default raise that to
# megabytes for each call, whoever makes it.
SERVER_OPTIONS = (("grpc.http2.bdp_probe", 0), ("grpc.http2.lookahead_bytes", 2**16))

_ARRIVAL_SECONDS = 0.05
_MOST_REQUEST_BYTES = 1024
_MOST_WATCHES = 1024


class HealthService:
    """Serves grpc.health.v1.Health. `status` holds what it reports."""

    def __init__(self) -> None:
        self.status = health.aio.HealthServicer()
        self._watches = asyncio.Semaphore(_MOST_WATCHES)

    def add_to(self, server: grpc.aio.Server) -> None:
        # gRPC reads a unary request before the handler runs, so both methods take theirs as a stream.
        serialise = health_pb2.HealthCheckResponse.SerializeToString
        check: Any = self._check
        watch: Any = self._watch
        methods: dict[str, grpc.RpcMethodHandler[Any, Any]] = {
            "Check": grpc.stream_unary_rpc_method_handler(check, None, serialise),
            "Watch": grpc.stream_stream_rpc_method_handler(watch, None, serialise),
        }
        server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler(health.SERVICE_NAME, methods)])

    async def _check(self, _: AsyncIterator[bytes], context: Context) -> Any:
        return await self.status.Check(await _small_request(context), context)

    async def _watch(self, _: AsyncIterator[bytes], context: Context) -> None:
        if self._watches.locked():
            await context.abort(grpc.StatusCode.RESOURCE_EXHAUSTED, "Too many watches are open. Call Check instead.")
        async with self._watches:
            await self.status.Watch(await _small_request(context), context)


async def _small_request(context: Context) -> health_pb2.HealthCheckRequest:
    """Return the call's request, or abort the call if the request is large.

    gRPC has one size limit for all methods, and does not tell a message's size before it has read all of it. A small
    request arrives unasked, though, and a large one cannot. So this gives it time to arrive, and takes it only if the
    read then finishes at once: before the headers, which are sent after the read began, have gone out.
    """
    await asyncio.sleep(_ARRIVAL_SECONDS)
    reading = asyncio.ensure_future(context.read())
    try:
        await asyncio.sleep(0)
        await context.send_initial_metadata(())
        data = reading.result() if reading.done() else None
    finally:
        reading.cancel()
    if not isinstance(data, bytes) or len(data) > _MOST_REQUEST_BYTES:
        await context.abort(
            grpc.StatusCode.RESOURCE_EXHAUSTED,
            f"A health check's request must come with its headers, and have at most {_MOST_REQUEST_BYTES} bytes.",
        )
    return health_pb2.HealthCheckRequest.FromString(data)
