"""Holds trials to budgets. What was spent is read from the store, and what running trials may spend is reserved here.

A trial's gateway starts no call once the trial has spent its reservation, and the reservations never add up to more
than is left. So a budget is overrun by no more than the calls under way, wherever the trials run.
"""

import asyncio
import contextlib
import dataclasses
import time
import weakref
from collections import defaultdict
from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass

from cachetools import LRUCache

from skill_oracle.cache.store import Store
from skill_oracle.proto.errors import Busy
from skill_oracle.proto.money import in_dollars
from skill_oracle.sandbox.money import Funds
from skill_oracle.v1.trace_pb2 import ModelCall

DAY_SECONDS = 86_400
# A careful run of a built-in trap with Claude Code, as one call: all but the start of the first request is cached.
TYPICAL_TRIAL = ModelCall(input_tokens=69_000, cache_read_tokens=64_000, cache_write_tokens=5_000, output_tokens=1_500)
# The dearest of this many trials is seldom exceeded by much.
_MANY_TRIALS = 10
# Sums of prices are not exact.
_ROUNDING = 1e-9
# A worker's clock may be behind this machine's.
_CLOCK_SKEW_SECONDS = 3600
TRIALS_SPENT = "The trial budget ran out."


class OutOfBudget(Busy):
    """A trial was not started, because an account has too little left."""

    def __init__(self, message: str, of_money: bool) -> None:
        super().__init__(message, 0)
        self.of_money = of_money


@dataclass(frozen=True)
class Account:
    """A limit on those trials of a caller that were charged to one id."""

    # If this is empty, the account holds all of the caller's trials.
    id: str
    dollars: float | None = None
    trials: int | None = None
    # Only the trials of this many seconds count. With None, all do.
    period: float | None = None


class Ledger:
    """Gives each trial its share of the accounts that it is charged to."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._reserved: defaultdict[tuple[str, str], list[float]] = defaultdict(list)
        self._changed = asyncio.Condition()
        # Only the first of the trials that wait for the same accounts reads the store.
        self._queues: weakref.WeakValueDictionary[object, asyncio.Lock] = weakref.WeakValueDictionary()
        # A time before which each account has no charge, so that older traces are searched only once.
        self._opened: LRUCache[tuple[str, str], float] = LRUCache(4096)
        # The time and the dollars of each check of a model. These have no trace, so the store does not have them.
        self._checks: LRUCache[tuple[str, str], list[tuple[float, float]]] = LRUCache(4096)

    def charge_check(self, caller: str, accounts: Sequence[Account], dollars: float) -> None:
        for name in {"", *(account.id for account in accounts)}:
            self._checks.setdefault((caller, name), []).append((time.time(), dollars))

    async def is_spent(self, caller: str, accounts: Sequence[Account], funds: Funds) -> bool:
        """Whether an account has no money left for a call at these prices."""
        for account in () if funds.are_free else accounts:
            charges = await self._charges(caller, account)
            if account.dollars is not None and account.dollars - self._spent(caller, account, charges) < _ROUNDING:
                return True
        return False

    @contextlib.asynccontextmanager
    async def reserve(
        self, caller: str, accounts: Sequence[Account], funds: Funds, jobs: int, stop: asyncio.Event
    ) -> AsyncIterator[Funds]:
        """Yield `funds` with their limit. The trial's trace must be in the store when the block ends.

        Waits while running trials hold what is left, and raises OutOfBudget if it is spent.
        """
        funds = dataclasses.replace(funds, accounts=tuple(account.id for account in accounts if account.id))
        if not (limits := [account for account in accounts if account.dollars is None or not funds.are_free]):
            yield funds
            return
        names = [(caller, account.id) for account in limits]
        async with self._queues.setdefault(tuple(names), asyncio.Lock()), self._changed:
            shares: list[float | None] = [0]
            while not stop.is_set():
                if None not in (shares := [await self._share(caller, one, funds, jobs) for one in limits]):
                    break
                await self._changed.wait()
            money = [share or 0 for share, one in zip(shares, limits, strict=False) if one.dollars is not None]
            dollars = min(money, default=None)
            for name in names:
                self._reserved[name].append(dollars or 0)
        try:
            yield dataclasses.replace(funds, dollars=dollars)
        finally:
            # Under the lock, so that no trial is missed between a reading of the store and one of the reservations.
            async with self._changed:
                for name in names:
                    self._reserved[name].remove(dollars or 0)
                    if not self._reserved[name]:
                        del self._reserved[name]
                self._changed.notify_all()

    async def _share(self, caller: str, account: Account, funds: Funds, jobs: int) -> float | None:
        """Return what a new trial may spend of this account, or None if it must wait for a running one."""
        charges, reserved = await self._charges(caller, account), self._reserved.get((caller, account.id), [])
        if account.trials is not None and len(charges) + len(reserved) >= account.trials:
            if reserved:
                return None
            raise OutOfBudget(TRIALS_SPENT, of_money=False)
        if account.dollars is None:
            return 0
        spent = self._spent(caller, account, charges)
        paid, left = [dollars for dollars in charges if dollars], account.dollars - spent
        wanted = max(left / (jobs + 1), _least_share(paid, funds))
        if reserved:
            return wanted if wanted <= left - sum(reserved) else None
        if left < max(_ROUNDING, min(paid, default=0) - _ROUNDING):
            whose = "The budget" if account.id else f"The daily budget of the caller {caller}"
            said = f"{whose} ran out: {in_dollars(spent)} of {in_dollars(account.dollars)} is spent"
            raise OutOfBudget(said + (", and the rest buys no trial." if left > _ROUNDING else "."), of_money=True)
        return min(wanted, left)

    def _spent(self, caller: str, account: Account, charges: Sequence[float]) -> float:
        since = time.time() - account.period if account.period else 0
        return sum(charges) + sum(dollars for at, dollars in self._checks.get((caller, account.id), ()) if at >= since)

    async def _charges(self, caller: str, account: Account) -> list[float]:
        now, name = time.time(), (caller, account.id)
        since = max(self._opened.get(name, 0), now - account.period if account.period else 0)
        charges = await asyncio.to_thread(self._store.charges, caller, account.id, int(since * 1e6))
        if account.id and not charges:
            self._opened.setdefault(name, now - _CLOCK_SKEW_SECONDS)
        return charges


def _least_share(paid: Sequence[float], funds: Funds) -> float:
    """A trial that is cut short is wasted, so the less is known of what trials cost, the wider the margin."""
    if not paid:
        return 10 * max(price.without_cache(TYPICAL_TRIAL) for price in funds.prices.values())
    return (2 if len(paid) >= _MANY_TRIALS else 4) * max(paid)
