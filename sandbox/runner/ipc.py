"""How a runner receives a trial and returns its trace."""

import contextlib
from collections.abc import Callable
from contextvars import ContextVar
from multiprocessing.connection import Connection
from multiprocessing.reduction import recv_handle, send_handle
from typing import Any, NamedTuple

from skill_oracle.sandbox.capture.spool import RecordKind, Spool
from skill_oracle.sandbox.spec import TrialSpec
from skill_oracle.v1.trace_pb2 import Trace

# The spool of the current asyncio task's trial.
SPOOL: ContextVar[Spool | None] = ContextVar("spool", default=None)


class Status(NamedTuple):
    """What a runner says of a trial with a model while it runs."""

    # Whether the trial needs no core just now, because it waits on its model or sleeps.
    is_idle: bool = False
    # Whether the provider has turned away any of its calls for being too many.
    was_throttled: bool = False


# This is called in the event loop with each new status of the current asyncio task's trial.
ON_STATUS: ContextVar[Callable[[Status], None]] = ContextVar("on_status", default=lambda _: None)


class StatusSender:
    """Sends the oracle each change of one trial's status."""

    def __init__(self, oracle: Connection) -> None:
        self._oracle, self._last = oracle, Status()

    def send(self, status: Status) -> None:
        if status != self._last:
            self._last = status
            # The supervisor stops the trial if the oracle has gone.
            with contextlib.suppress(OSError):
                self._oracle.send(status)


class Job(NamedTuple):
    """A trial for a runner to run, and the spool for its evidence, if it has one."""

    spec: TrialSpec
    spool: Spool | None


def send_with_spool(connection: Connection, message: object, spool: Spool | None) -> None:
    """Send a message, and share the spool. Its lock lasts until every process has closed it."""
    connection.send((message, bool(spool)))
    if spool:
        send_handle(connection, spool.descriptor, 0)


def receive_with_spool(connection: Connection) -> tuple[Any, Spool | None]:
    message, has_spool = connection.recv()
    return message, Spool(recv_handle(connection)) if has_spool else None


def take(oracle: Connection) -> Job | None:
    """Wait for the next job. Return None if the message asks to stop a trial that has already ended."""
    spec, spool = receive_with_spool(oracle)
    return Job(spec, spool) if spec else None


def answer(oracle: Connection, job: Job, trace: Trace, reusable: bool) -> None:
    data = trace.SerializeToString()
    if job.spool:
        job.spool.write(RecordKind.WHOLE, data)
        job.spool.close()
    oracle.send((data, reusable))
