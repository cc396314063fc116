"""How a runner receives a trial and returns its trace, and saves a copy that survives the requester's death."""

import contextlib
import os
from collections.abc import Callable
from contextvars import ContextVar
from multiprocessing.connection import Connection
from multiprocessing.reduction import recv_handle
from typing import BinaryIO, NamedTuple

from skill_oracle.sandbox.spec import TrialSpec
from skill_oracle.v1.trace_pb2 import Trace

# A file to which the runner appends the current asyncio task's trace. Until it has, it holds the file and any lock.
COPY: ContextVar[BinaryIO | None] = ContextVar("copy", default=None)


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
    """A trial for a runner to run, and the file to which a copy of its trace is appended, if any."""

    spec: TrialSpec
    copy: BinaryIO | None


def take(oracle: Connection) -> Job | None:
    """Wait for the next job. Return None if the message asks to stop a trial that has already ended."""
    if not (message := oracle.recv()):
        return None
    spec, has_copy = message
    if not has_copy:
        return Job(spec, None)
    os.set_inheritable(descriptor := recv_handle(oracle), False)
    return Job(spec, os.fdopen(descriptor, "ab"))


def answer(oracle: Connection, job: Job, trace: Trace, reusable: bool) -> None:
    data = trace.SerializeToString()
    if job.copy:
        # A full disk must not keep the trace from an oracle that is still there.
        with contextlib.suppress(OSError), job.copy:
            append(job.copy, data)
    oracle.send((data, reusable))


def append(file: BinaryIO, data: bytes) -> None:
    file.write(len(data).to_bytes(8))
    file.write(data)
    file.flush()


def read(file: BinaryIO) -> Trace | None:
    """Return the next trace, or None if it was not written whole."""
    size = int.from_bytes(file.read(8))
    return Trace.FromString(data) if size and len(data := file.read(size)) == size else None
