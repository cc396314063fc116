"""Hands out the slots for trials to callers in turn, so that one with many requests does not starve another."""

import asyncio
import contextlib
from collections import deque
from collections.abc import AsyncIterator

from skill_oracle.oracle.telemetry import metrics


class FairSemaphore:
    def __init__(self, slots: int) -> None:
        self._free = slots
        # In the order of the callers' next turns.
        self._waiting: dict[str, deque[asyncio.Future[None]]] = {}

    @contextlib.asynccontextmanager
    async def slot(self, caller: str) -> AsyncIterator[None]:
        turn = asyncio.get_running_loop().create_future()
        self._waiting.setdefault(caller, deque()).append(turn)
        self._deal()
        try:
            with metrics.WAITING.track_inprogress():
                await turn
            with metrics.RUNNING.track_inprogress():
                yield
        finally:
            self._free += not turn.cancelled()
            self._deal()

    def _deal(self) -> None:
        while self._free and self._waiting:
            queue = self._waiting.pop(caller := next(iter(self._waiting)))
            if not (turn := queue.popleft()).cancelled():
                self._free -= 1
                turn.set_result(None)
            if queue:
                self._waiting[caller] = queue
