"""Limits the number of trials in one whole run of an optimiser."""

import contextlib
import threading
from collections.abc import Iterator
from dataclasses import dataclass

from skill_oracle.proto.errors import Unavailable


class OutOfTrials(Unavailable):
    """The run's `max_trials` is spent, or all that is left of it is reserved."""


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
        self._call_lock, self._spent_lock = threading.Lock(), threading.Lock()

    @contextlib.contextmanager
    def grant(self, with_reserve: bool = False) -> Iterator[Grant]:
        """Grant one call the remaining trials. With a limit, calls run one at a time, as each may need them all."""
        with contextlib.nullcontext() if self.most is None else self._call_lock:
            kept = 0 if with_reserve else self.reserve
            grant = Grant(None if self.most is None else max(0, self.most - self.spent - kept))
            try:
                yield grant
            finally:
                with self._spent_lock:
                    self.spent += grant.used if grant.most is None else min(grant.used, grant.most)

    @contextlib.contextmanager
    def holding_back(self, trials: int) -> Iterator[None]:
        self.reserve += trials
        try:
            yield
        finally:
            self.reserve -= trials
