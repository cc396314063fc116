"""Every call but a health check passes through here, for authentication, the queue limit, the log and the metrics."""

import contextlib
import inspect
import random
import secrets
import time
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any

import grpc
import structlog

from skill_oracle.oracle.config import Config
from skill_oracle.oracle.server.auth import Authorizer
from skill_oracle.oracle.telemetry import metrics, request_context
from skill_oracle.oracle.telemetry.status import Context, reporting
from skill_oracle.proto.errors import BadInput, Busy

_HEALTH = "/grpc.health.v1.Health/"
_RETRY_SECONDS = 5

log = structlog.get_logger()

Check = Callable[[Any], Any]


class AdmissionInterceptor(grpc.aio.ServerInterceptor):
    """Wraps each RPC handler so that it authorises, limits, logs and counts calls, and reports errors as statuses."""

    def __init__(self, config: Config, authorizer: Authorizer) -> None:
        self._authorizer, self._queue = authorizer, config.server.queue
        self._open: Counter[str] = Counter()
        self._handlers: dict[str, Any] = {}

    async def intercept_service(self, continuation: Callable[[Any], Awaitable[Any]], details: Any) -> Any:
        if (method := details.method) not in self._handlers:
            if not (handler := await continuation(details)):
                return None
            self._handlers[method] = handler if method.startswith(_HEALTH) else self._guarded(handler, method)
        return self._handlers[method]

    def _guarded(self, handler: Any, method: str) -> Any:
        kind = "_".join(
            "stream" if many else "unary" for many in (handler.request_streaming, handler.response_streaming)
        )
        serve = getattr(handler, kind)

        async def checked(requests: AsyncIterator[Any], check: Check) -> AsyncIterator[Any]:
            async for request in requests:
                yield check(request)

        async def start(requests: AsyncIterator[Any], context: Context, check: Check) -> Any:
            if handler.request_streaming:
                return serve(checked(requests, check), context)
            if (request := await anext(aiter(requests), None)) is None:
                raise BadInput("The call has no request. Send one.")
            return serve(check(request), context)

        async def answer(request: Any, context: Context) -> Any:
            async with self._admitted(method, context) as check:
                return await (await start(request, context, check))

        async def stream(request: Any, context: Context) -> AsyncIterator[Any]:
            async with (
                self._admitted(method, context) as check,
                contextlib.aclosing(await start(request, context, check)) as responses,
            ):
                async for response in responses:
                    yield response

        # gRPC reads a unary request before the handler runs. Every request is therefore taken as a stream, so that
        # nothing is read until the caller is authenticated.
        guarded = (
            grpc.stream_stream_rpc_method_handler
            if handler.response_streaming
            else grpc.stream_unary_rpc_method_handler
        )
        behaviour: Any = stream if inspect.isasyncgenfunction(serve) else answer
        return guarded(behaviour, handler.request_deserializer, handler.response_serializer)

    @contextlib.asynccontextmanager
    async def _admitted(self, method: str, context: Context) -> AsyncIterator[Check]:
        name, request_id, began, outcome = "", secrets.token_hex(8), time.monotonic(), "CANCELLED"
        structlog.contextvars.bind_contextvars(request_id=request_id)
        try:
            async with reporting(context):
                headers = dict(tuple(context.invocation_metadata() or ()))
                common_names = context.auth_context().get("x509_common_name", ())
                name, caller = self._authorizer.identify(str(headers.get("authorization", "")), common_names)
                self._authorizer.admit(method, caller)
                self._enqueue(name, context)
                is_operator = not caller or caller.role == "operator"
                daily = (caller.trials_per_day, caller.dollars_per_day) if caller else (None, None)
                request_context.CURRENT.set(request_context.RequestContext(name, request_id, is_operator, *daily))

                def check(request: Any) -> Any:
                    self._authorizer.check(request, caller)
                    return request

                yield check
                outcome = "OK"
        finally:
            outcome = getattr(context.code(), "name", outcome)
            rpc, seconds = method.rpartition("/")[2], time.monotonic() - began
            metrics.count_request(rpc, outcome, name, seconds)
            log.debug("request", rpc=rpc, caller=name, status=outcome, seconds=round(seconds, 3))

    def _enqueue(self, name: str, context: Context) -> None:
        """Count the call in its caller's queue, or raise Busy. Each has its own queue, so none blocks another."""
        if self._open[name] >= self._queue:
            seconds = _RETRY_SECONDS * random.uniform(0.5, 1.5)
            raise Busy(f"This caller has {self._queue} requests under way, its most. Ask again shortly.", seconds)
        self._open[name] += 1
        # A callback frees the place, because a stream that is cancelled at a `yield` may never run its `finally`.
        done: Any = lambda _: self._open.subtract([name])  # noqa: E731
        context.add_done_callback(done)
