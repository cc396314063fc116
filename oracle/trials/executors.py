"""Where trials run. By default, on this machine."""

import asyncio
import contextlib
import secrets
from collections.abc import AsyncIterator, Collection
from dataclasses import dataclass
from typing import Protocol

import structlog

from skill_oracle.cache.store import Attempt, Store
from skill_oracle.sandbox.spec import Backend, TrialSpec
from skill_oracle.v1.trace_pb2 import TrialKey

_CLAIM_POLL_SECONDS = 0.1

log = structlog.get_logger()


@dataclass(frozen=True)
class TrialJob:
    """One more attempt at a trial."""

    backend: Backend
    key: TrialKey
    spec: TrialSpec
    # The trace ids of the attempts that are stored already.
    known: Collection[str]
    caller: str


class Executor(Protocol):
    async def run(self, job: TrialJob, stop: asyncio.Event) -> None:
        """Return once the attempt is in the store. After `stop` is set there may be none. Raises Unavailable."""

    async def close(self) -> None: ...


class LocalExecutor:
    def __init__(self, store: Store) -> None:
        self._store = store

    async def run(self, job: TrialJob, stop: asyncio.Event) -> None:
        trace = await job.backend.run(job.spec, stop)
        # A stopped trial is stored too, or cancelling would be a way to lose evidence.
        trace.id, trace.caller = secrets.token_hex(10), job.caller
        trace.key.CopyFrom(job.key)
        await asyncio.to_thread(self._store.put_trace, trace)
        log.debug("trial stored", trace=trace.id, events=len(trace.events), gaps=len(trace.gaps))

    async def close(self) -> None:
        """The backends are their owner's to close."""


async def stored(store: Store, key: TrialKey) -> list[Attempt]:
    attempts = await asyncio.to_thread(store.attempts, key.skill, key.task, key.agent, key.index)
    return [attempt for attempt in attempts if attempt.key == key]


async def new_attempt(store: Store, key: TrialKey, known: Collection[str]) -> str:
    """The id of a stored trace of this trial beyond those in `known`, if there is one."""
    return next((attempt.trace_id for attempt in await stored(store, key) if attempt.trace_id not in known), "")


@contextlib.asynccontextmanager
async def claim(store: Store, name: bytes, stop: asyncio.Event) -> AsyncIterator[None]:
    """Waits while another process on the same store has this name."""
    held = False
    while not (stop.is_set() or (held := await asyncio.to_thread(store.claim, name))):
        await asyncio.sleep(_CLAIM_POLL_SECONDS)
    try:
        yield
    finally:
        if held:
            await asyncio.to_thread(store.release, name)
