"""Keeps each trace on the worker's disk until it is stored, so that the worker's death does not lose it.

Each file starts with a label, which is a trace with only an id, a key, a caller, a start time and the money
that is reserved. The runner appends the full trace. The file is locked while the worker or the runner has it open, so
a file that can be locked is an orphan to which nothing more will be written.
"""

import contextlib
import fcntl
import os
import secrets
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import BinaryIO, Self

import structlog

from skill_oracle.cache.store import Store
from skill_oracle.oracle.config import Config
from skill_oracle.oracle.temporal.workflow import workflow_id
from skill_oracle.proto.errors import Unavailable
from skill_oracle.proto.wire import digest_of
from skill_oracle.sandbox.money import settle
from skill_oracle.sandbox.runner import ipc
from skill_oracle.sandbox.world.image.build import cache_folder
from skill_oracle.v1.trace_pb2 import Gap, Trace

log = structlog.get_logger()


def labelled(trace: Trace | None, label: Trace) -> Trace:
    """Give the trace the label's id, caller and key. If there is no trace, make one that records the loss."""
    if trace is None:
        lost = Gap(cause="The worker that ran the trial was lost, with its evidence.", retryable=True)
        trace = Trace(gaps=[lost], started_unix_us=label.started_unix_us)
    trace.id, trace.caller = label.id, label.caller
    trace.key.CopyFrom(label.key)
    settle(trace, label.charge)
    return trace


@dataclass(frozen=True)
class Spool:
    """The folder in which a worker keeps the traces that are not yet stored."""

    folder: Path
    # This marks one worker's files. Workers on one machine share the folder, as does a worker that is restarted.
    owner: str = field(default_factory=lambda: secrets.token_hex(8))

    @classmethod
    def of(cls, config: Config, address: str) -> Self:
        folder = cache_folder() / "spool" / digest_of(address, config.temporal.namespace)[7:23]
        with _writing(folder):
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        return cls(folder)

    @contextlib.contextmanager
    def entry(self, label: Trace) -> Iterator[tuple[Path, BinaryIO]]:
        """Create and lock the file for one trial. The file stays until the caller removes it."""
        path = self.folder / f"{workflow_id(label.key)}.{label.id}.{self.owner}"
        draft = self.folder / f"draft.{label.id}"
        with contextlib.ExitStack() as stack:
            with _writing(self.folder):
                file = stack.enter_context(open(draft, "ab"))
                fcntl.flock(file, fcntl.LOCK_EX)
                ipc.append(file, label.SerializeToString())
                os.rename(draft, path)
            yield path, file

    def own(self) -> list[Path]:
        return list(self.folder.glob(f"trial-*.{self.owner}"))

    def store_orphans(self, store: Store) -> None:
        for path in self.folder.glob("trial-*"):
            with contextlib.suppress(FileNotFoundError, BlockingIOError), open(path, "rb") as file:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                # The file's owner may have removed it after it was opened here and before it was locked.
                if path.exists() and (label := ipc.read(file)):
                    store.put_trace(labelled(ipc.read(file), label))
                    log.info("trial rescued", trace=label.id)
                path.unlink()


@contextlib.contextmanager
def _writing(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise Unavailable(f"{folder} cannot be written: {error.strerror}. Set XDG_CACHE_HOME to another.") from None
