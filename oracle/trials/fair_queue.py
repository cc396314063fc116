"""Shares the slots for trials among callers, so that a caller with many requests does not starve the others."""

import asyncio
import contextlib
from collections import deque
from collections.abc import AsyncIterator

from skill_oracle.oracle.telemetry import metrics
from skill_oracle.oracle.trials.capacity import Capacity


class FairSemaphore:
    """A semaphore that serves its waiting callers round-robin, whenever there is room."""

    def __init__(self, capacity: Capacity) -> None:
        self._capacity, capacity.on_room = capacity, self._grant
        # Each caller has a queue for its trials with a model, and one for those without. The first queue in this
        # dictionary for which there is room gets the next slot.
        self._waiting: dict[tuple[str, bool], deque[asyncio.Future[None]]] = {}

    @contextlib.asynccontextmanager
    async def slot(self, caller: str, with_model: bool, stop: asyncio.Event) -> AsyncIterator[None]:
        """Hold a slot. Once `stop` is set, the wait ends without one."""
        waiter, stopped = asyncio.get_running_loop().create_future(), asyncio.create_task(stop.wait())
        self._waiting.setdefault((caller, with_model), deque()).append(waiter)
        self._grant()
        try:
            with metrics.WAITING.track_inprogress():
                await asyncio.wait([waiter, stopped], return_when=asyncio.FIRST_COMPLETED)
            if waiter.cancel():
                yield
            else:
                with metrics.RUNNING.track_inprogress(), self._capacity.following(with_model):
                    yield
        finally:
            stopped.cancel()
            waiter.cancel()
            if not waiter.cancelled():
                self._capacity.release()

    def _grant(self) -> None:
        while name := next((name for name in self._waiting if self._capacity.has_room(name[1])), None):
            queue = self._waiting.pop(name)
            if not (waiter := queue.popleft()).cancelled():
                self._capacity.take()
                waiter.set_result(None)
            if queue:
                self._waiting[name] = queue
