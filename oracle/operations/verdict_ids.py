"""Names verdicts, so that identical requests that overlap are given one stored verdict."""

import hashlib
import secrets
import time
from typing import NamedTuple

from cachetools import LRUCache

from skill_oracle.v1.service_pb2 import VerdictRecord
from skill_oracle.v1.verdict_pb2 import EvaluateResponse

_MOST = 1024


class _Named(NamedTuple):
    verdict_id: str
    named_at: float
    is_shared: bool = False


class VerdictIds:
    """The ids of recent verdicts, by their caller, request, evidence and result.

    Each request is still evaluated by itself, so it has its own progress, budget and deadline. Only the event loop's
    thread may use this.
    """

    def __init__(self) -> None:
        self._recent: LRUCache[bytes, _Named] = LRUCache(_MOST)

    def choose(self, record: VerdictRecord, began: float) -> str:
        """Return the id for this verdict, whose evaluation began at that time on the monotonic clock."""
        given = record.verdict
        result = EvaluateResponse(
            decision=given.decision, reasons=given.reasons, warnings=given.warnings, basis=given.basis
        )
        alike = VerdictRecord(caller=record.caller, request=record.request, trace_ids=record.trace_ids, verdict=result)
        key = hashlib.sha256(alike.SerializeToString(deterministic=True)).digest()
        known = self._recent.get(key)
        # Once an id is shared it stays so, since a steady flow of requests may have a moment with none under way.
        if known and (known.is_shared or began < known.named_at):
            self._recent[key] = known._replace(is_shared=True)
        else:
            self._recent[key] = _Named(secrets.token_hex(10), time.monotonic())
        return self._recent[key].verdict_id
