"""Lets a worker take a trial from Temporal only when its machine has room for one."""

import asyncio

from temporalio.worker import (
    CustomSlotSupplier,
    FixedSizeSlotSupplier,
    SlotMarkUsedContext,
    SlotPermit,
    SlotReleaseContext,
    SlotReserveContext,
    WorkerTuner,
)

from skill_oracle.oracle.trials.capacity import Capacity

# This is the SDK's own default. A trial's workflow does next to nothing.
_OTHER_SLOTS = 100


class TrialSlots(CustomSlotSupplier):
    """Gives out the slots for activities. The next trial is not known yet, so it is taken to have a model."""

    def __init__(self, capacity: Capacity) -> None:
        self._capacity, self._loop, self._changed = capacity, asyncio.get_running_loop(), asyncio.Event()
        capacity.on_room = self._changed.set

    def tuner(self) -> WorkerTuner:
        fixed = FixedSizeSlotSupplier(_OTHER_SLOTS)
        return WorkerTuner.create_composite(
            workflow_supplier=fixed, activity_supplier=self, local_activity_supplier=fixed, nexus_supplier=fixed
        )

    async def reserve_slot(self, ctx: SlotReserveContext) -> SlotPermit:
        while not self._capacity.has_room(with_model=True):
            self._changed.clear()
            await self._changed.wait()
        self._capacity.take()
        return SlotPermit()

    def try_reserve_slot(self, ctx: SlotReserveContext) -> None:
        """No trial is taken eagerly, so each goes to whichever worker has room."""

    def mark_slot_used(self, ctx: SlotMarkUsedContext) -> None:
        """A slot counts from when it is reserved."""

    def release_slot(self, ctx: SlotReleaseContext) -> None:
        # The SDK calls this from a thread of its own.
        if not self._loop.is_closed():
            self._loop.call_soon_threadsafe(self._capacity.release)
