"""The interface of a store of evidence, and the form in which messages are kept."""

import hashlib
from typing import NamedTuple, Protocol

import zstandard

from skill_oracle.proto.errors import Unavailable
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

    def put_trace(self, trace: Trace) -> None: ...

    def get_trace(self, trace_id: str) -> Trace | None: ...

    def attempts(self, skill: str, task: str, agent: str, index: int | None = None) -> list[Attempt]:
        """Every stored attempt with these digests, oldest first, whatever the rest of its key."""

    def close(self) -> None: ...


def seal(message: Skill | Trace) -> tuple[bytes, str]:
    """Return the compressed message and its checksum."""
    body = zstandard.compress(message.SerializeToString())
    return body, hashlib.sha256(body).hexdigest()


def unseal(body: bytes, checksum: str, name: str) -> bytes:
    if not isinstance(body, bytes) or hashlib.sha256(body).hexdigest() != checksum:
        raise Corrupt(f"The stored {name} fails its checksum. Restore the cache from a backup, or start a new one.")
    return zstandard.decompress(body)
