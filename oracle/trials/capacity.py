"""Says whether this machine has room for one more trial."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Self

from skill_oracle.oracle.config import Config
from skill_oracle.oracle.trials.resources import Resources
from skill_oracle.sandbox.runner import crowding, ipc

# A trial starts beside others only if this much memory is free, and so much more for each of them to grow into.
_RESERVE_BYTES, _GROWTH_BYTES = 512 * 2**20, 64 * 2**20
# Each trial that the provider never throttled allows this many more at once.
_RECOVERY = 0.5


class Capacity:
    """Counts the trials under way, of which there may be `jobs`.

    Given `resources`, a trial that waits on its model leaves its core to the next one, for as long as memory lasts and
    the provider does not throttle. A throttled call halves the number of trials with a model, which then grows again.
    """

    def __init__(self, jobs: int, resources: Resources | None = None) -> None:
        self.jobs, self._resources = jobs, resources
        # If all of these were to work at once, their clocks could still make up for it.
        self.most = jobs * crowding.MOST_SLOWDOWN if resources else jobs
        # This is called when there may be room that there was not before.
        self.on_room: Callable[[], None] = lambda: None
        self._taken = self._without_model = self._followed = self._idle = self._cuts = 0
        self._allowed = float(self.most)

    @classmethod
    def of(cls, config: Config) -> Self:
        if "jobs" in config.model_fields_set:
            return cls(config.jobs)
        resources = Resources()
        return cls(min(config.jobs, resources.cores()), resources)

    @property
    def _with_model(self) -> int:
        """A trial counts as one with a model until it is known to have none."""
        return self._taken - self._without_model

    def has_room(self, with_model: bool) -> bool:
        # A trial at work has short waits too, so up to twice as many may work among those that are idle. That also
        # keeps their share of a processor that other programs want.
        most_at_work = self.jobs + min(self.jobs, self._idle)
        if self._taken - self._followed >= self.jobs or self._taken - self._idle >= most_at_work:
            return False
        if not (with_model and self._resources and self._with_model):
            return True
        needed = _RESERVE_BYTES + self._with_model * _GROWTH_BYTES
        return self._with_model < int(self._allowed) and self._resources.free_bytes() >= needed

    def take(self) -> None:
        self._taken += 1

    def release(self) -> None:
        self._taken -= 1
        self.on_room()

    def following(self, with_model: bool) -> contextlib.AbstractContextManager[None]:
        """Follow the status of the trial that the current task runs, for which room was taken."""
        return self._following_model() if with_model else self._following_plain()

    @contextlib.contextmanager
    def _following_plain(self) -> Iterator[None]:
        self._without_model += 1
        self.on_room()
        try:
            yield
        finally:
            self._without_model -= 1

    @contextlib.contextmanager
    def _following_model(self) -> Iterator[None]:
        last, cuts, has_ended = ipc.Status(), self._cuts, False

        def follow(status: ipc.Status) -> None:
            nonlocal last
            if has_ended or not self._resources:
                return
            self._idle += status.is_idle - last.is_idle
            # A trial that began before the last cut is one of the crowd that the cut was made for.
            if status.was_throttled and cuts == self._cuts:
                self._allowed, self._cuts = max(1.0, min(self._allowed, self._with_model) / 2), cuts + 1
            last = status
            self.on_room()

        self._followed += 1
        self.on_room()
        token = ipc.ON_STATUS.set(follow)
        try:
            yield
        finally:
            ipc.ON_STATUS.reset(token)
            has_ended = True
            self._followed -= 1
            self._idle -= last.is_idle
            if not last.was_throttled and cuts == self._cuts:
                self._allowed = min(self.most, self._allowed + _RECOVERY)
