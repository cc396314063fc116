"""How a runner receives a trial and returns its trace, and saves a copy that survives the requester's death."""

import contextlib
import os
from contextvars import ContextVar
from multiprocessing.connection import Connection
from multiprocessing.reduction import recv_handle
from typing import BinaryIO, NamedTuple

from skill_oracle.sandbox.spec import TrialSpec
from skill_oracle.v1.trace_pb2 import Trace

# A file to which the runner appends the current asyncio task's trace. Until it has, it holds the file and any lock.
COPY: ContextVar[BinaryIO | None] = ContextVar("copy", default=None)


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
