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

FORMAT_VERSION = 1


class Corrupt(Unavailable):
    """Something stored fails its checksum."""


class Attempt(NamedTuple):
    trace_id: str
    key: TrialKey


class Store(Protocol):
    """Evidence only accumulates: there is no way to replace a trace. Safe to use from any thread."""

    def put_skill(self, digest: str, skill: Skill) -> None: ...

    def get_skill(self, digest: str) -> Skill | None: ...

    def skill_digests(self) -> Iterator[str]: ...

    def put_trace(self, trace: Trace) -> bool:
        """False if one with this id is stored, which stays as it is.

        One that cannot be written is kept in memory, and `attempts` fails for its skill until it can be.
        """

    def is_intact(self, trace_id: str) -> bool:
        """Whether it is stored and passes its checksum, without decoding it."""

    def trace_ids(self, before_unix_us: int = 0) -> Iterator[str]: ...

    def get_trace(self, trace_id: str) -> Trace | None: ...

    def attempts(self, skill: str, task: str, agent: str, index: int | None = None) -> list[Attempt]:
        """Every stored attempt with these digests, oldest first, whatever the rest of its key."""

    def state(self, candidate: str, baseline: str, verdict_id: str) -> tuple[int, ...] | None:
        """Changes with any trial that a verdict on these skills could rest on. Ends with 1 if the verdict is stored."""

    def spent(self, caller: str, since_unix_us: int) -> tuple[int, int]:
        """How many trials were run for this caller since then, and when the first of them started."""

    def claim(self, trial: bytes) -> bool:
        """Take a trial for this store's user, unless another has it. A claim ends with its process."""

    def release(self, trial: bytes) -> None: ...

    def put_verdict(self, record: VerdictRecord) -> bool: ...

    def get_verdict(self, verdict_id: str) -> VerdictRecord | None: ...

    def verdict_ids(self, wanted: VerdictFilter) -> Iterator[str]: ...

    def remove_trace(self, trace_id: str) -> None:
        """Only for pruning."""

    def remove_verdict(self, verdict_id: str) -> None: ...

    def remove_unused_skills(self) -> int: ...

    def stats(self) -> StatsResponse: ...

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
