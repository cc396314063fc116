"""Shares the slots for trials among callers, so that a caller with many requests does not starve the others."""

import asyncio
import contextlib
from collections import deque
from collections.abc import AsyncIterator

from skill_oracle.oracle.telemetry import metrics


class FairSemaphore:
    """A semaphore that serves its waiting callers round-robin."""

    def __init__(self, slots: int) -> None:
        self._free = slots
        # Each caller has a queue. The first caller in this dictionary gets the next free slot.
        self._waiting: dict[str, deque[asyncio.Future[None]]] = {}

    @contextlib.asynccontextmanager
    async def slot(self, caller: str) -> AsyncIterator[None]:
        waiter = asyncio.get_running_loop().create_future()
        self._waiting.setdefault(caller, deque()).append(waiter)
        self._grant()
        try:
            with metrics.WAITING.track_inprogress():
                await waiter
            with metrics.RUNNING.track_inprogress():
                yield
        finally:
            self._free += not waiter.cancelled()
            self._grant()

    def _grant(self) -> None:
        while self._free and self._waiting:
            queue = self._waiting.pop(caller := next(iter(self._waiting)))
            if not (waiter := queue.popleft()).cancelled():
                self._free -= 1
                waiter.set_result(None)
            if queue:
                self._waiting[caller] = queue
