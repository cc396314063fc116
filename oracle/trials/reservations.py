"""Keeps in the store what each admitted trial may spend, so that every oracle on that store counts it.

A reservation lasts as long as its oracle holds a claim on it. If that oracle dies, a trial that it had started is
counted by its open attempt.
"""

import contextlib
import secrets
import time

from skill_oracle.cache.store import Store
from skill_oracle.proto.errors import Unavailable
from skill_oracle.v1.trace_pb2 import Charge, Trace, TrialKey


class Reservations:
    """One oracle's view of the reservations in its store. Only one thread at a time may use it."""

    def __init__(self, store: Store) -> None:
        self._store = store
        # This process holds a claim on each of these. Testing such a claim would end it.
        self._own: set[str] = set()

    def add(self, caller: str, key: TrialKey, charge: Charge) -> str:
        """Record a reservation and return its id. The claim comes first, so that it never looks abandoned."""
        name = secrets.token_hex(10)
        self._store.claim(name.encode())
        try:
            label = Trace(id=name, key=key, caller=caller, charge=charge, started_unix_us=time.time_ns() // 1000)
            self._store.put_reservation(label)
        except Unavailable:
            self._store.release(name.encode())
            raise
        self._own.add(name)
        return name

    def remove(self, name: str) -> None:
        # If the store cannot be written, the record is left with no claim, and its next reader removes it.
        with contextlib.suppress(Unavailable):
            self._store.remove_reservation(name)
        self._store.release(name.encode())
        self._own.discard(name)

    def is_own(self, label: Trace) -> bool:
        return label.id in self._own

    def held(self, caller: str) -> list[Trace]:
        """Return a label for each of the caller's trials that is admitted and not yet paid for, on any oracle."""
        live = self._own.copy()
        for name in set(self._store.reservation_ids(caller)) - self._own:
            if self._store.claim(name.encode()):
                self.remove(name)
            else:
                live.add(name)
        held, reserved = [], set()
        for label in self._store.unpaid(caller):
            trial = label.key.SerializeToString(deterministic=True)
            if label.id in live:
                reserved.add(trial)
            # An attempt that follows a reservation for its trial spends from that reservation.
            if label.id in live or trial not in reserved:
                held.append(label)
        return held
