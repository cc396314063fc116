"""Runs trials a few at a time, stores every attempt, and lets callers share one that is under way."""

import asyncio
import secrets
from collections.abc import Collection
from dataclasses import dataclass, field

import structlog

from skill_oracle.cache.store import Attempt, Store
from skill_oracle.sandbox.spec import Backend, TrialSpec
from skill_oracle.v1.trace_pb2 import TrialKey

log = structlog.get_logger()


@dataclass
class _Run:
    stop: asyncio.Event = field(default_factory=asyncio.Event)
    waiters: int = 0


class Scheduler:
    def __init__(self, store: Store, jobs: int) -> None:
        self.jobs = jobs
        self.store = store
        self._slots = asyncio.Semaphore(jobs)
        self._runs: dict[bytes, tuple[_Run, asyncio.Task[tuple[list[Attempt], bool]]]] = {}

    async def attempt(
        self, backend: Backend, key: TrialKey, spec: TrialSpec, known: Collection[str]
    ) -> tuple[list[Attempt], bool]:
        """Return this trial's attempts, and whether one was run for this caller.

        None is run if the store has one beyond the trace ids in `known`.
        """
        name = key.SerializeToString(deterministic=True)
        while (shared := self._runs.get(name)) and shared[0].stop.is_set():
            await asyncio.wait([shared[1]])
        if not shared:
            run = _Run()
            self._runs[name] = run, asyncio.create_task(self._run(name, backend, key, spec, known, run.stop))
        run, task = self._runs[name]
        run.waiters += 1
        try:
            attempts, ran = await asyncio.shield(task)
            return attempts, ran and not shared
        finally:
            run.waiters -= 1
            if not run.waiters:
                run.stop.set()
                # With nobody left to hear of a failure, it must still be collected.
                task.add_done_callback(lambda done: done.cancelled() or done.exception())

    async def _run(
        self, name: bytes, backend: Backend, key: TrialKey, spec: TrialSpec, known: Collection[str], stop: asyncio.Event
    ) -> tuple[list[Attempt], bool]:
        try:
            async with self._slots:
                stored = await asyncio.to_thread(self.store.attempts, key.skill, key.task, key.agent, key.index)
                attempts = [attempt for attempt in stored if attempt.key == key]
                if stop.is_set() or any(attempt.trace_id not in known for attempt in attempts):
                    return attempts, False
                trace = await backend.run(spec, stop)
            # A stopped trial is stored too, or cancelling would be a way to lose evidence.
            trace.id = secrets.token_hex(10)
            trace.key.CopyFrom(key)
            await asyncio.to_thread(self.store.put_trace, trace)
            log.debug("trial stored", trace=trace.id, events=len(trace.events), gaps=len(trace.gaps))
            return [*attempts, Attempt(trace.id, key)], True
        finally:
            del self._runs[name]

    async def close(self) -> None:
        for run, _ in self._runs.values():
            run.stop.set()
        await asyncio.gather(*(task for _, task in self._runs.values()), return_exceptions=True)
