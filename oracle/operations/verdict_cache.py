"""Answers a repeated request with its stored verdict, until either skill has a new trial."""

import asyncio
from collections.abc import Awaitable, Callable
from datetime import date

from cachetools import LRUCache

from skill_oracle.cache.store import Store
from skill_oracle.oracle.skills.exception_entries import today
from skill_oracle.oracle.telemetry import request_context
from skill_oracle.v1.service_pb2 import EvaluateRequest
from skill_oracle.v1.verdict_pb2 import REASON_CODE_INCOMPLETE, EvaluateResponse

_MOST = 1024
_LONGEST_REQUEST = 2048


class VerdictCache:
    """Recent verdicts, by caller, request and day.

    An oracle's rules, suites and config never change while it runs, so they are not part of the key. The day is,
    because an exception may end.
    """

    def __init__(self, store: Store) -> None:
        self._store = store
        self._known: LRUCache[tuple[str, bytes, date], tuple[tuple[int, ...], EvaluateResponse]] = LRUCache(_MOST)

    async def ask(
        self, request: EvaluateRequest, evaluate: Callable[[], Awaitable[EvaluateResponse]]
    ) -> EvaluateResponse:
        skills = request.candidate.digest, request.baseline.digest
        by_digest = skills[0] and (skills[1] or not request.HasField("baseline"))
        if not by_digest or request.ByteSize() > _LONGEST_REQUEST or not all(map(str.isprintable, skills)):
            return await evaluate()
        asked = EvaluateRequest.FromString(request.SerializeToString())
        # These ids differ between two calls that ask the same question.
        asked.call_id = ""
        if asked.HasField("budget"):
            asked.budget.id = ""
        key = request_context.CURRENT.get().caller, asked.SerializeToString(), today()
        then, verdict = self._known.get(key, (None, None))
        # The store's state is read before evaluating, so that a trial that is stored meanwhile invalidates the entry.
        now = await asyncio.to_thread(self._store.state, *skills, verdict.id if verdict else "")
        if verdict and now == then:
            return verdict
        verdict = await evaluate()
        lasting = not verdict.trials_run and all(reason.code != REASON_CODE_INCOMPLETE for reason in verdict.reasons)
        if now and lasting and skills == (verdict.basis.candidate, verdict.basis.baseline):
            self._known[key] = (*now[:-1], 1), verdict
        return verdict
