"""The interface of a store of evidence, and the form in which messages are kept."""

import hashlib
from collections.abc import Iterator
from typing import NamedTuple, Protocol

import zstandard

from skill_oracle.proto.errors import Unavailable
from skill_oracle.v1.cache_pb2 import StatsResponse
from skill_oracle.v1.service_pb2 import VerdictFilter, VerdictRecord
from skill_oracle.v1.skill_pb2 import Skill
from skill_oracle.v1.trace_pb2 import Trace, TrialKey

FORMAT_VERSION = 2


class Corrupt(Unavailable):
    """A stored skill, trace or verdict fails its checksum, or is not the one that was asked for."""


class Attempt(NamedTuple):
    """One stored run of a trial: the id of its trace, and its key."""

    trace_id: str
    key: TrialKey


class OpenAttempt(NamedTuple):
    """An attempt that was recorded before it started, and whose trace is not stored yet."""

    # A trace with only its id, key, caller, start time and the money that is reserved.
    label: Trace
    machine: str
    # The time from which it counts as lost. This is 0 until an oracle finds that no process answers for it.
    lost_unix_us: int


class Store(Protocol):
    """Keeps skills, traces and verdicts. A trace can never be replaced. Any thread may use the store."""

    def put_skill(self, digest: str, skill: Skill) -> None: ...

    def get_skill(self, digest: str) -> Skill | None: ...

    def skill_digests(self) -> Iterator[str]: ...

    def put_trace(self, trace: Trace) -> bool:
        """Store the trace, and return False if one with its id is stored already. That one stays as it is."""

    def is_intact(self, trace_id: str) -> bool:
        """Say whether the trace is stored and passes its checksum, without decoding it."""

    def trace_ids(self, before_unix_us: int = 0) -> Iterator[str]: ...

    def get_trace(self, trace_id: str) -> Trace | None: ...

    def attempts(self, skill: str, task: str, agent: str, index: int | None = None) -> list[Attempt]:
        """Return every stored attempt with these digests, oldest first, whatever the rest of its key."""

    def history(self, skill: str) -> list[Attempt]:
        """Return every stored attempt of the skill, oldest first. Raises Unavailable if damage may be hiding one."""

    def open_attempt(self, label: Trace, machine: str) -> None: ...

    def open_attempts(self, skill: str | None = None) -> list[OpenAttempt]:
        """Return the open attempts of the skill with this digest, or those of every skill."""

    def set_lost_time(self, trace_id: str, unix_us: int) -> None: ...

    def close_attempt(self, trace_id: str) -> None: ...

    def state(self, candidate: str, baseline: str, verdict_id: str) -> tuple[int, ...] | None:
        """Return a value that changes whenever a trial that could affect a verdict on these skills is added or removed.

        Its last item is 1 if the verdict is stored. There is no such value while the candidate has an open attempt.
        """

    def spent(self, caller: str, since_unix_us: int) -> tuple[int, int]:
        """Return how many trials were run for this caller since that time, and when the first of them started."""

    def charges(self, caller: str, account: str, since_unix_us: int) -> list[float]:
        """Return the dollars of each of this caller's trials since that time that was charged to the account.

        With no account, every trial that has a charge counts.
        """

    def put_reservation(self, label: Trace) -> None:
        """Record what a trial may spend, before any attempt at it is opened. `label` is like an open attempt's."""

    def reservation_ids(self, caller: str) -> list[str]: ...

    def remove_reservation(self, name: str) -> None: ...

    def unpaid(self, caller: str) -> list[Trace]:
        """Return the labels of the caller's reservations, and of its open attempts that `charges` leaves out.

        They are in the order in which they were recorded.
        """

    def put_check(self, label: Trace) -> None:
        """Record what a check of a model cost. `label` has an id, the caller, the time and the charge."""

    def check_charges(self, caller: str, account: str, since_unix_us: int) -> list[float]:
        """Return for checks of a model what `charges` returns for trials."""

    def remove_checks(self, before_unix_us: int) -> None: ...

    def recent_trace_ids(self, agent: str, most: int) -> list[str]:
        """Return the ids of the newest traces of the agent with this digest, on any skill and task."""

    def claim(self, trial: bytes) -> bool:
        """Reserve a trial for this oracle, or return False if another holds it. A claim ends with its process."""

    def release(self, trial: bytes) -> None: ...

    def put_verdict(self, record: VerdictRecord) -> bool: ...

    def get_verdict(self, verdict_id: str) -> VerdictRecord | None: ...

    def verdict_ids(self, wanted: VerdictFilter) -> Iterator[str]: ...

    def verdict_ids_of(self, candidate: str) -> list[str]:
        """Return the ids of the verdicts on the skill with this digest, newest first."""

    def remove_trace(self, trace_id: str) -> None:
        """Remove a trace. Only pruning may call this."""

    def remove_verdict(self, verdict_id: str) -> None: ...

    def remove_unused_skills(self) -> int: ...

    def stats(self) -> StatsResponse: ...

    def structural_damage(self) -> Iterator[str]:
        """Describe what the database itself finds wrong with its tables and indexes. This reads all of them."""

    def close(self) -> None: ...


def seal(message: Skill | Trace | VerdictRecord) -> tuple[bytes, str]:
    """Return the compressed message and its checksum."""
    body = zstandard.compress(message.SerializeToString())
    return body, hashlib.sha256(body).hexdigest()


def fits(body: object, checksum: str) -> bool:
    return isinstance(body, bytes) and hashlib.sha256(body).hexdigest() == checksum


def unseal(body: bytes, checksum: str, name: str) -> bytes:
    if not fits(body, checksum):
        raise Corrupt(f"The stored {name} fails its checksum. Restore the cache from a backup, or start a new one.")
    return zstandard.decompress(body)
