"""Turns errors into gRPC statuses."""

import contextlib
from collections.abc import AsyncIterator
from datetime import timedelta
from typing import Any

import grpc
import structlog
from google.protobuf.any_pb2 import Any as Detail
from google.protobuf.message import Message
from google.rpc import error_details_pb2, status_pb2
from grpc_status import rpc_status

from skill_oracle.proto.errors import BadInput, Busy, Denied, InvalidSkill, NotFound, Unavailable
from skill_oracle.v1.service_pb2 import Failure

# An error's message is sent in the trailers more than once, and a client refuses trailers of over 8 KiB.
_MOST_ERROR_BYTES = 1500

log = structlog.get_logger()

Context = grpc.aio.ServicerContext[Any, Any]


def _status(error: Exception) -> status_pb2.Status:
    message = str(error).encode(errors="replace")[:_MOST_ERROR_BYTES].decode(errors="ignore")
    details: list[Message] = []
    if isinstance(error, NotFound):
        code, reason = grpc.StatusCode.NOT_FOUND, "NOT_FOUND"
        details.append(error_details_pb2.ResourceInfo(resource_name=error.name))
    elif isinstance(error, BadInput):
        code, reason = grpc.StatusCode.INVALID_ARGUMENT, "BAD_INPUT"
        details.append(error_details_pb2.BadRequest(field_violations=[{"description": message}]))
    elif isinstance(error, Denied):
        code, reason = grpc.StatusCode.PERMISSION_DENIED if error.known else grpc.StatusCode.UNAUTHENTICATED, "DENIED"
    elif isinstance(error, Busy):
        code, reason = grpc.StatusCode.RESOURCE_EXHAUSTED, "BUSY"
        details.append(error_details_pb2.RetryInfo(retry_delay=timedelta(seconds=error.seconds)))
    elif isinstance(error, Unavailable):
        code, reason = grpc.StatusCode.FAILED_PRECONDITION, "CANNOT_JUDGE"
    else:
        log.error("request failed", exc_info=error)
        code, reason = grpc.StatusCode.INTERNAL, "INTERNAL"
        message = f"The oracle failed ({type(error).__name__}). Its log has the details."
    status = status_pb2.Status(code=code.value[0], message=message)
    # The cause follows from the role and the message. A third copy of the text might not fit in the trailers.
    metadata = {"role": error.role} if isinstance(error, InvalidSkill) else {}
    for detail in (error_details_pb2.ErrorInfo(reason=reason, domain="skill-oracle", metadata=metadata), *details):
        packed = Detail()
        packed.Pack(detail)
        status.details.append(packed)
    return status


@contextlib.asynccontextmanager
async def reporting(context: Context) -> AsyncIterator[None]:
    try:
        yield
    except grpc.aio.AbortError:
        raise
    except Exception as error:
        # The task group that reads a request stream wraps a failure in an ExceptionGroup.
        cause = error.exceptions[0] if isinstance(error, ExceptionGroup) else error
        status = rpc_status.to_status(_status(cause))
        await context.abort(status.code, status.details, (*status.trailing_metadata, *_pushback(cause)))


def _pushback(error: Exception) -> list[tuple[str, str]]:
    """Return the trailer that tells gRPC's own retries how long to wait. A negative number makes them give up."""
    if not isinstance(error, Busy):
        return []
    return [("grpc-retry-pushback-ms", str(round(error.seconds * 1000) if error.seconds <= 60 else -1))]


def failure(error: Exception) -> Failure:
    """Describe the failure of one item in a streaming call, which goes on with its other items."""
    return Failure(message=_status(error).message, bad_input=isinstance(error, BadInput))
