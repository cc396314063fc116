"""The trials of one whole run."""

import contextlib
import threading
from collections.abc import Iterator
from dataclasses import dataclass

from skill_oracle.proto.errors import Unavailable


class OutOfTrials(Unavailable):
    """The run's `max_trials` is spent, or all that is left of it is reserved."""


@dataclass
class Grant:
    # None for no bound.
    most: int | None
    used: int = 0

    @property
    def exhausted(self) -> bool:
        return self.most is not None and self.used >= self.most


class Budget:
    def __init__(self, most: int | None, reserve: int) -> None:
        self.most, self.reserve, self.spent = most, reserve, 0
        self._turn, self._tally = threading.Lock(), threading.Lock()

    @contextlib.contextmanager
    def grant(self, with_reserve: bool = False) -> Iterator[Grant]:
        """Under a bound, calls take turns, since any one of them may need all that is left."""
        with contextlib.nullcontext() if self.most is None else self._turn:
            kept = 0 if with_reserve else self.reserve
            grant = Grant(None if self.most is None else max(0, self.most - self.spent - kept))
            try:
                yield grant
            finally:
                with self._tally:
                    self.spent += grant.used if grant.most is None else min(grant.used, grant.most)

    @contextlib.contextmanager
    def holding_back(self, trials: int) -> Iterator[None]:
        self.reserve += trials
        try:
            yield
        finally:
            self.reserve -= trials
