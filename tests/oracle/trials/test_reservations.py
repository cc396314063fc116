"""Oracles that share a store keep a caller's budgets together. The other oracle is a process with no sandbox."""

import asyncio
import contextlib
import subprocess
import sys
import time

import pytest

from builders import wait_for
from skill_oracle.cache.location import open_store, parse_place
from skill_oracle.oracle.trials import ledger as ledger_module
from skill_oracle.oracle.trials.attempts import Attempts, Unsettled
from skill_oracle.oracle.trials.ledger import DAY_SECONDS, Account, Ledger
from skill_oracle.oracle.trials.reservations import Reservations
from skill_oracle.proto.errors import Busy
from skill_oracle.sandbox.money import Funds, Price, Rates
from skill_oracle.v1.trace_pb2 import Charge, Trace, TrialKey

FUNDS = Funds({"model": Price((Rates(3, 15, 0.3, 3.75, 6),))})
KEY = TrialKey(skill="s")
ACCOUNTS = (
    Account("", dollars=1, period=DAY_SECONDS),
    Account("", trials=1, period=DAY_SECONDS),
    Account("abc", dollars=1),
    Account("abc", trials=1),
)
RESERVE = """
import sys
from skill_oracle.cache.location import open_store, parse_place
from skill_oracle.oracle.trials.reservations import Reservations
from skill_oracle.v1.trace_pb2 import Charge, TrialKey
store = open_store(parse_place(sys.argv[1]))
print(Reservations(store).add("team", TrialKey(skill="s"), Charge(dollars=1, accounts=["abc"])), flush=True)
input()
"""


@pytest.fixture
def store(place):
    with contextlib.closing(open_store(parse_place(place))) as opened:
        yield opened


def label(name, dollars=1):
    charge = Charge(dollars=dollars, accounts=["abc"])
    return Trace(id=name, key=KEY, caller="team", started_unix_us=time.time_ns() // 1000, charge=charge)


def is_admitted(store, account, caller="team"):
    """Whether a trial is admitted at the first try. It is withdrawn if it has to wait."""

    async def ask():
        ledger, stop = Ledger(store), asyncio.Event()
        asyncio.get_running_loop().call_soon(stop.set)
        async with ledger.reserve(caller, TrialKey(skill="other"), [account], FUNDS, 2, stop) as funds:
            return funds.dollars != 0

    return asyncio.run(ask())


def test_another_oracles_trial_counts_from_its_reservation_to_its_trace(store, place, monkeypatch):
    monkeypatch.setattr(ledger_module, "_POLL_SECONDS", 0)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", RESERVE, place], **pipes) as other:
        assert other.stdout.readline()
        assert not any(is_admitted(store, account) for account in ACCOUNTS)
        assert all(is_admitted(store, account, "another team") for account in ACCOUNTS)
        store.open_attempt(label("attempt"), "one.example")
        assert len(Reservations(store).held("team")) == 1
        other.kill()

    # The trial may go on without its oracle, as it does on a worker.
    assert not any(is_admitted(store, account) for account in ACCOUNTS)
    store.put_trace(label("attempt"))
    store.close_attempt("attempt")
    # PostgreSQL ends a dead process's claims a moment later.
    wait_for(lambda: not Reservations(store).held("team"))
    for account in ACCOUNTS:
        with pytest.raises(Busy):
            is_admitted(store, account)


def test_a_reservation_that_no_oracle_claims_holds_nothing(store):
    store.put_reservation(label("abandoned"))
    assert all(is_admitted(store, account) for account in ACCOUNTS)
    assert store.reservation_ids("team") == []


def test_a_new_reservation_does_not_hide_an_earlier_attempt_at_its_trial(store):
    store.open_attempt(label("earlier", 3), "one.example")
    (reservations := Reservations(store)).add("team", KEY, Charge(dollars=2))
    assert [one.charge.dollars for one in reservations.held("team")] == [3, 2]


def test_a_busy_oracle_leaves_half_of_a_daily_budget_to_the_others(store):
    async def shares():
        ledger, account = Ledger(store), Account("", dollars=600, period=DAY_SECONDS)
        async with contextlib.AsyncExitStack() as stack:
            asked = (ledger.reserve("team", KEY, [account], FUNDS, 2, asyncio.Event()) for _ in range(3))
            return [(await stack.enter_async_context(one)).dollars for one in asked]

    assert asyncio.run(shares()) == [100] * 3


def test_checks_and_reservations_are_neither_trials_nor_attempts(store, tmp_path):
    store.put_check(check := label("check", 0.5))
    store.put_reservation(label("reservation"))
    assert Attempts(store, tmp_path / "spool", 0).review() == Unsettled() and store.state("s", "", "")
    assert (store.charges("team", "", 0), store.spent("team", 0)) == ([], (0, 0))
    assert [store.check_charges("team", account, 0) for account in ("", "abc", "def")] == [[0.5], [0.5], []]
    store.remove_checks(check.started_unix_us)
    assert store.check_charges("team", "", 0) == [0.5]
    store.remove_checks(check.started_unix_us + 1)
    assert (store.check_charges("team", "", 0), store.reservation_ids("team")) == ([], ["reservation"])
