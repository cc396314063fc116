"""Holds trials to budgets. The store has both what was spent, and what is reserved for trials that may still spend.

A trial's gateway starts no call once the trial has spent its reservation, and the reservations never add up to more
than is left. So a budget is overrun by no more than the calls under way, whichever oracles admit the trials and
wherever they run.
"""

import asyncio
import contextlib
import dataclasses
import secrets
import time
import weakref
from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass

from cachetools import LRUCache

from skill_oracle.cache.store import Store
from skill_oracle.oracle.trials.reservations import Reservations
from skill_oracle.proto.errors import Busy
from skill_oracle.proto.money import in_dollars
from skill_oracle.sandbox.money import Funds
from skill_oracle.v1.trace_pb2 import Charge, ModelCall, Trace, TrialKey

DAY_SECONDS = 86_400
# A careful run of a built-in trap with Claude Code, as one call: all but the start of the first request is cached.
TYPICAL_TRIAL = ModelCall(input_tokens=69_000, cache_read_tokens=64_000, cache_write_tokens=5_000, output_tokens=1_500)
# The dearest of this many trials is seldom exceeded by much.
_MANY_TRIALS = 10
# Sums of prices are not exact.
_ROUNDING = 1e-9
# A worker's clock may be behind this machine's.
_CLOCK_SKEW_SECONDS = 3600
# Another oracle cannot wake a trial that waits here.
_POLL_SECONDS = 0.2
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
        self._reservations = Reservations(store)
        self._changed = asyncio.Condition()
        # Only the first of the trials that wait for the same accounts reads the store.
        self._queues: weakref.WeakValueDictionary[object, asyncio.Lock] = weakref.WeakValueDictionary()
        # A time before which each account has no charge, so that older traces are searched only once.
        self._opened: LRUCache[tuple[str, str], float] = LRUCache(4096)

    async def charge_check(self, caller: str, accounts: Sequence[Account], dollars: float) -> None:
        """Charge a check of a model, which has no trace, if a budget in money applies to it."""
        if dollars and any(account.dollars is not None for account in accounts):
            charge = Charge(dollars=dollars, accounts=_ids(accounts))
            label = Trace(
                id=secrets.token_hex(10), caller=caller, started_unix_us=time.time_ns() // 1000, charge=charge
            )
            await asyncio.to_thread(self._store.put_check, label)

    async def is_spent(self, caller: str, accounts: Sequence[Account], funds: Funds) -> bool:
        """Whether an account has no money left for a call at these prices."""
        for account in () if funds.are_free else accounts:
            if account.dollars is not None:
                spent = sum(await self._charges(caller, account)) + await self._checks(caller, account)
                if account.dollars - spent < _ROUNDING:
                    return True
        return False

    @contextlib.asynccontextmanager
    async def reserve(
        self, caller: str, key: TrialKey, accounts: Sequence[Account], funds: Funds, jobs: int, stop: asyncio.Event
    ) -> AsyncIterator[Funds]:
        """Yield `funds` with their limit. The trial's trace must be in the store when the block ends.

        Waits while other trials hold what is left, and raises Busy if it is spent. If `stop` is set meanwhile, nothing
        is reserved and the limit is 0.
        """
        funds = dataclasses.replace(funds, accounts=_ids(accounts))
        if not (limits := tuple(account for account in accounts if account.dollars is None or not funds.are_free)):
            yield funds
            return
        admitted = None
        async with self._queues.setdefault((caller, limits), asyncio.Lock()), self._changed:
            while not (stop.is_set() or (admitted := await self._admit(caller, key, limits, funds, jobs))):
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(_POLL_SECONDS):
                        await self._changed.wait()
        if not admitted:
            yield dataclasses.replace(funds, dollars=0)
            return
        name, funds = admitted
        try:
            yield funds
        finally:
            async with self._changed:
                await asyncio.to_thread(self._reservations.remove, name)
                self._changed.notify_all()

    async def _admit(
        self, caller: str, key: TrialKey, limits: Sequence[Account], funds: Funds, jobs: int
    ) -> tuple[str, Funds] | None:
        """Reserve a trial's share, and return the reservation's id and the funds. Return None if it must wait."""
        # One oracle at a time admits a caller's trials, so that no two give away the same money.
        turn = f"budgets of {caller}".encode()
        if not await asyncio.to_thread(self._store.claim, turn):
            return None
        try:
            # A trial is paid for before its reservation ends, so none is missed if the reservations are read first.
            held = await asyncio.to_thread(self._reservations.held, caller)
            shares = []
            for account in limits:
                holders = [one for one in held if account.id in ("", *one.charge.accounts)]
                if account.trials is not None and not await self._has_a_trial(caller, account, len(holders)):
                    return None
                if account.dollars is not None:
                    if (share := await self._share(caller, account, holders, funds, jobs)) is None:
                        return None
                    shares.append(share)
            funds = dataclasses.replace(funds, dollars=min(shares, default=None))
            return await asyncio.to_thread(self._reservations.add, caller, key, funds.reservation()), funds
        finally:
            await asyncio.to_thread(self._store.release, turn)

    async def _has_a_trial(self, caller: str, account: Account, held: int) -> bool:
        """Whether the account has a trial to spare beyond those that are held. Raises Busy if all are spent."""
        assert account.trials is not None
        if account.id:
            if (spent := len(await self._charges(caller, account))) >= account.trials and not held:
                raise OutOfBudget(TRIALS_SPENT, of_money=False)
        else:
            since = _start(account)
            spent, oldest = await asyncio.to_thread(self._store.spent, caller, int(since * 1e6))
            if spent >= account.trials and not held:
                message = f"The caller {caller} has run its {account.trials} trials of the last 24 hours."
                raise Busy(f"{message} Finished ones are stored.", oldest / 1e6 - since)
        return spent + held < account.trials

    async def _share(
        self, caller: str, account: Account, holders: Sequence[Trace], funds: Funds, jobs: int
    ) -> float | None:
        """Return what a new trial may spend of this account, or None if it must wait for one of `holders`."""
        assert account.dollars is not None
        holders = [one for one in holders if one.charge.dollars]
        own = [one.charge.dollars for one in holders if self._reservations.is_own(one)]
        if len(own) > jobs:
            return None
        charges = await self._charges(caller, account)
        spent, held = sum(charges) + await self._checks(caller, account), sum(one.charge.dollars for one in holders)
        paid, left = [dollars for dollars in charges if dollars], account.dollars - spent
        # A caller may use several oracles at once, so each takes only half of what the others leave of a daily budget.
        room = (left - held + sum(own)) / (1 if account.id else 2)
        wanted = max(room / (jobs + 1), _least_share(paid, funds))
        if holders:
            return wanted if wanted <= left - held else None
        if left < max(_ROUNDING, min(paid, default=0) - _ROUNDING):
            whose = "The budget" if account.id else f"The daily budget of the caller {caller}"
            said = f"{whose} ran out: {in_dollars(spent)} of {in_dollars(account.dollars)} is spent"
            raise OutOfBudget(said + (", and the rest buys no trial." if left > _ROUNDING else "."), of_money=True)
        return min(wanted, left)

    async def _checks(self, caller: str, account: Account) -> float:
        return sum(await asyncio.to_thread(self._store.check_charges, caller, account.id, int(_start(account) * 1e6)))

    async def _charges(self, caller: str, account: Account) -> list[float]:
        now, name = time.time(), (caller, account.id)
        since = max(self._opened.get(name, 0), _start(account))
        charges = await asyncio.to_thread(self._store.charges, caller, account.id, int(since * 1e6))
        if account.id and not charges:
            self._opened.setdefault(name, now - _CLOCK_SKEW_SECONDS)
        return charges


def _start(account: Account) -> float:
    """Return the time from which charges count against the account."""
    return time.time() - account.period if account.period else 0


def _ids(accounts: Sequence[Account]) -> tuple[str, ...]:
    return tuple(account.id for account in accounts if account.id)


def _least_share(paid: Sequence[float], funds: Funds) -> float:
    """A trial that is cut short is wasted, so the less is known of what trials cost, the wider the margin."""
    if not paid:
        return 10 * max(price.without_cache(TYPICAL_TRIAL) for price in funds.prices.values())
    return (2 if len(paid) >= _MANY_TRIALS else 4) * max(paid)
