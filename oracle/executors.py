"""Where trials run. By default, on this machine."""

import asyncio
import secrets
from collections.abc import Collection
from dataclasses import dataclass
from typing import Protocol

import structlog

from skill_oracle.cache.store import Store
from skill_oracle.sandbox.spec import Backend, TrialSpec
from skill_oracle.v1.trace_pb2 import TrialKey

log = structlog.get_logger()


@dataclass(frozen=True)
class Order:
    """One more attempt at a trial."""

    backend: Backend
    key: TrialKey
    spec: TrialSpec
    # The trace ids of the attempts that are stored already.
    known: Collection[str]
    caller: str


class Executor(Protocol):
    async def run(self, order: Order, stop: asyncio.Event) -> None:
        """Return once the attempt is in the store. After `stop` is set there may be none. Raises Unavailable."""

    async def close(self) -> None: ...


class LocalExecutor:
    def __init__(self, store: Store) -> None:
        self._store = store

    async def run(self, order: Order, stop: asyncio.Event) -> None:
        trace = await order.backend.run(order.spec, stop)
        # A stopped trial is stored too, or cancelling would be a way to lose evidence.
        trace.id, trace.caller = secrets.token_hex(10), order.caller
        trace.key.CopyFrom(order.key)
        await asyncio.to_thread(self._store.put_trace, trace)
        log.debug("trial stored", trace=trace.id, events=len(trace.events), gaps=len(trace.gaps))

    async def close(self) -> None:
        """The backends are their owner's to close."""
