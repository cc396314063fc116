"""Limits the trials and the money of one whole run of an optimiser."""

import contextlib
import threading
from collections.abc import Iterator
from dataclasses import dataclass

from skill_oracle.proto.errors import Unavailable
from skill_oracle.v1 import service_pb2 as pb


class OutOfTrials(Unavailable):
    """The run's `max_trials` or `budget` is spent, or all that is left of it is reserved."""


@dataclass
class Grant:
    """The trials that one call to the oracle may run, and the number that it did run."""

    # None means that there is no limit.
    most: int | None
    used: int = 0

    @property
    def exhausted(self) -> bool:
        return self.most is not None and self.used >= self.most


class Budget:
    """Counts a run's trials against its limit, and keeps a reserve for the confirmation."""

    def __init__(self, most: int | None, reserve: int) -> None:
        self.most, self.reserve, self.spent = most, reserve, 0
        self.held_back = 0
        self._call_lock, self._spent_lock = threading.Lock(), threading.Lock()

    @contextlib.contextmanager
    def grant(self, with_reserve: bool = False) -> Iterator[Grant]:
        """Grant one call the remaining trials. With a limit, calls run one at a time, as each may need them all."""
        with contextlib.nullcontext() if self.most is None else self._call_lock:
            kept = 0 if with_reserve else self.reserve + self.held_back
            grant = Grant(None if self.most is None else max(0, self.most - self.spent - kept))
            try:
                yield grant
            finally:
                with self._spent_lock:
                    self.spent += grant.used if grant.most is None else min(grant.used, grant.most)

    @contextlib.contextmanager
    def holding_back(self, trials: int) -> Iterator[None]:
        self.held_back += trials
        try:
            yield
        finally:
            self.held_back -= trials


class MoneyBudget:
    """Says how much of a run's budget in money a call may use. The oracle does the counting, under the budget's id."""

    def __init__(self, whole: pb.Budget | None, reserve: int, estimate: pb.Work) -> None:
        """Money for `reserve` trials is kept for the confirmation. `estimate` prices them until the run has its own."""
        self.whole, self.reserve, self.spent = whole, reserve, 0.0
        self._estimate, self._trials, self._lock = estimate, 0, threading.Lock()

    def grant(self, with_reserve: bool = False, further_trials: int = 0) -> pb.Budget | None:
        if self.whole is None or with_reserve:
            return self.whole
        each = self.spent / self._trials if self._trials else self._estimate.dollars / max(1, self._estimate.trials)
        # The reserve rests on an estimate, which must not leave the search with nothing.
        kept = min((self.reserve + further_trials) * each, self.whole.dollars / 2)
        return pb.Budget(dollars=self.whole.dollars - kept, id=self.whole.id)

    def note(self, trials: int, dollars: float) -> None:
        with self._lock:
            self._trials += trials
            self.spent += dollars
