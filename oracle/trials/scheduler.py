"""Runs trials a few at a time and within each caller's budget, and lets callers share a running trial."""

import asyncio
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace

from skill_oracle.cache.store import Attempt, Store
from skill_oracle.oracle.telemetry import metrics, request_context
from skill_oracle.oracle.trials.attempts import Attempts
from skill_oracle.oracle.trials.capacity import Capacity
from skill_oracle.oracle.trials.executors import Executor, LocalExecutor, TrialJob, claim, stored
from skill_oracle.oracle.trials.fair_queue import FairSemaphore
from skill_oracle.oracle.trials.ledger import DAY_SECONDS, Account, Ledger
from skill_oracle.proto.errors import Busy
from skill_oracle.sandbox.money import Funds
from skill_oracle.sandbox.spec import Backend, TrialSpec
from skill_oracle.v1.trace_pb2 import TrialKey


@dataclass
class _Run:
    stop: asyncio.Event = field(default_factory=asyncio.Event)
    waiters: int = 0
    has_started: bool = False


class Scheduler:
    """Limits how many trials run at once, and runs a trial only once however many callers ask for it."""

    def __init__(self, store: Store, attempts: Attempts, capacity: Capacity, executor: Executor | None = None) -> None:
        self.jobs, self.store, self.executor = capacity.jobs, store, executor or LocalExecutor(attempts)
        self.attempts = attempts
        self._capacity, self._slots = capacity, FairSemaphore(capacity)
        self._runs: dict[bytes, tuple[_Run, asyncio.Task[tuple[list[Attempt], bool]]]] = {}
        self.ledger = Ledger(store)

    def at_once(self, with_model: bool) -> int:
        """Return the most trials of this kind that can ever run at one time."""
        return self._capacity.most if with_model else self.jobs

    def withdraw(self, key: TrialKey, even_if_started: bool) -> None:
        """End an attempt early, unless another caller waits for it too. One that had started is stored with a gap."""
        run, _ = self._runs.get(key.SerializeToString(deterministic=True), (None, None))
        if run and run.waiters == 1 and (even_if_started or not run.has_started):
            run.stop.set()

    async def attempt(
        self,
        backend: Backend,
        key: TrialKey,
        spec: TrialSpec,
        known: Collection[str],
        funds: Funds | None = None,
        accounts: Sequence[Account] = (),
    ) -> tuple[list[Attempt], bool]:
        """Return this trial's attempts, and whether one was run for this caller.

        Nothing is run if the store has an attempt whose trace id is not in `known`. Raises OutOfBudget if one of
        `accounts` cannot pay for it.
        """
        name = key.SerializeToString(deterministic=True)
        while (shared := self._runs.get(name)) and shared[0].stop.is_set():
            await asyncio.wait([shared[1]])
        if not shared:
            run, job = (
                _Run(),
                TrialJob(backend, key, spec, known, request_context.CURRENT.get().caller, funds or Funds()),
            )
            self._runs[name] = run, asyncio.create_task(self._run(name, job, accounts, run))
        run, task = self._runs[name]
        run.waiters += 1
        try:
            attempts, ran = await asyncio.shield(task)
            return attempts, ran and not shared
        except Busy:
            if not shared:
                raise
        finally:
            run.waiters -= 1
            if not run.waiters:
                run.stop.set()
                # No caller is waiting any more, so retrieve the task's exception here, or asyncio would log it.
                task.add_done_callback(lambda done: done.cancelled() or done.exception())
        # The shared trial was refused because another caller's budget is spent. Try again on this caller's budget.
        return await self.attempt(backend, key, spec, known, funds, accounts)

    async def _run(
        self, name: bytes, job: TrialJob, accounts: Sequence[Account], run: _Run
    ) -> tuple[list[Attempt], bool]:
        stop, with_model = run.stop, bool(job.spec.model)
        if most := request_context.CURRENT.get().trials_per_day:
            accounts = [*accounts, Account("", trials=most, period=DAY_SECONDS)]
        try:
            # The money comes first, so that a trial that waits for it holds no slot.
            async with (
                self.ledger.reserve(job.caller, job.key, accounts, job.funds, self.at_once(with_model), stop) as funds,
                self._slots.slot(job.caller, with_model, stop),
                claim(self.store, name, stop),
            ):
                attempts = await stored(self.store, job.key)
                if stop.is_set() or any(attempt.trace_id not in job.known for attempt in attempts):
                    return attempts, False
                run.has_started = True
                with metrics.TRIAL_SECONDS.labels(job.key.backend).time():
                    await self.executor.run(replace(job, funds=funds), stop)
                metrics.TRIALS.labels(job.key.backend, job.caller).inc()
                return await stored(self.store, job.key), True
        finally:
            del self._runs[name]

    async def close(self) -> None:
        for run, _ in self._runs.values():
            run.stop.set()
        await asyncio.gather(*(task for _, task in self._runs.values()), return_exceptions=True)
        await self.executor.close()
