"""The interface for running a trial, and the default executor, which runs it on this machine."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Collection
from dataclasses import dataclass, field, replace
from typing import Protocol

from skill_oracle.cache.store import Attempt, Store
from skill_oracle.oracle.trials.attempts import Attempts
from skill_oracle.sandbox.money import Funds
from skill_oracle.sandbox.spec import Backend, TrialSpec
from skill_oracle.v1.trace_pb2 import Trace, TrialKey

_CLAIM_POLL_SECONDS = 0.1


@dataclass(frozen=True)
class TrialJob:
    """One more attempt at a trial."""

    backend: Backend
    key: TrialKey
    spec: TrialSpec
    # The trace ids of the attempts that are stored already.
    known: Collection[str]
    caller: str
    funds: Funds = field(default_factory=Funds)


class Executor(Protocol):
    """Runs a trial somewhere and stores its trace."""

    async def run(self, job: TrialJob, stop: asyncio.Event) -> None:
        """Return once the attempt is in the store. If `stop` is set, none may be stored. Raises Unavailable."""

    async def close(self) -> None: ...


class LocalExecutor:
    """Runs trials on this machine."""

    def __init__(self, attempts: Attempts) -> None:
        self._attempts = attempts

    async def run(self, job: TrialJob, stop: asyncio.Event) -> None:
        label = Trace(key=job.key, caller=job.caller, charge=job.funds.reservation())
        await self._attempts.run(label, job.backend, funded(job.spec, job.funds), stop)

    async def close(self) -> None:
        """There is nothing to close here, because OracleContext closes the backends."""


def funded(spec: TrialSpec, funds: Funds) -> TrialSpec:
    return replace(spec, model=replace(spec.model, funds=funds)) if spec.model else spec


async def stored(store: Store, key: TrialKey) -> list[Attempt]:
    attempts = await asyncio.to_thread(store.attempts, key.skill, key.task, key.agent, key.index)
    return [attempt for attempt in attempts if attempt.key == key]


async def new_attempt(store: Store, key: TrialKey, known: Collection[str]) -> str:
    """Return the id of a stored trace of this trial that is not in `known`, or an empty string."""
    return next((attempt.trace_id for attempt in await stored(store, key) if attempt.trace_id not in known), "")


@contextlib.asynccontextmanager
async def claim(store: Store, name: bytes, stop: asyncio.Event) -> AsyncIterator[None]:
    """Hold a lock on this name in the store, waiting while another process holds it."""
    held = False
    while not (stop.is_set() or (held := await asyncio.to_thread(store.claim, name))):
        await asyncio.sleep(_CLAIM_POLL_SECONDS)
    try:
        yield
    finally:
        if held:
            await asyncio.to_thread(store.release, name)
