"""A process that waits for its worker to die, and then stores the traces that the worker's runners recorded."""

import contextlib
import pickle
import subprocess
import sys
import time
from collections.abc import Iterator

import structlog

from skill_oracle.cache.location import Place, open_store
from skill_oracle.cache.store import Store
from skill_oracle.oracle.temporal.spool import Spool
from skill_oracle.proto.errors import Unavailable

# Any trace that is not stored after this time is left for the next worker on the machine.
_MOST_SECONDS = 900
_POLL_SECONDS = 0.2


@contextlib.contextmanager
def running(cache: Place, spool: Spool) -> Iterator[None]:
    command, pipe = [sys.executable, "-P", "-m", __name__], subprocess.PIPE
    # The process has its own session, so a signal to the worker's process group does not reach it.
    process = subprocess.Popen(command, stdin=pipe, stdout=pipe, start_new_session=True)
    assert process.stdin and process.stdout
    # The worker must not wait for the process, which may itself be waiting for the worker to release its runners.
    with process.stdin, process.stdout:
        process.stdin.write(pickle.dumps((cache, spool)))
        process.stdin.flush()
        if not process.stdout.readline():
            raise Unavailable("The process that rescues a dead worker's traces did not start. Its error is above.")
        yield


def _rescue(spool: Spool, store: Store) -> None:
    """Store the dead worker's traces, and hold the claim on each trial until then.

    A retry on another worker waits for that claim, so it finds the trace however long the runner takes.
    """
    deadline, held = time.monotonic() + _MOST_SECONDS, set[bytes]()
    while (paths := spool.own()) and time.monotonic() < deadline:
        trials = {path.name.partition(".")[0].encode() for path in paths}
        with contextlib.suppress(Unavailable):
            for trial in held - trials:
                store.release(trial)
            held = {trial for trial in trials if trial in held or store.claim(trial)}
            spool.store_orphans(store)
        time.sleep(_POLL_SECONDS)


def _main() -> None:
    steps = structlog.processors
    structlog.configure(
        processors=[steps.add_log_level, steps.TimeStamper("iso"), steps.JSONRenderer()],
        logger_factory=structlog.PrintLoggerFactory(sys.stderr),
    )
    cache, spool = pickle.load(sys.stdin.buffer)
    with contextlib.closing(open_store(cache)) as store:
        print("ready", flush=True)
        sys.stdin.buffer.read()
        _rescue(spool, store)


if __name__ == "__main__":
    _main()
