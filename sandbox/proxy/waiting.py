"""Keeps track of when a trial waits on its model, and of the failed replies that its agent has not asked for again."""

import asyncio
import contextlib
import json
from collections.abc import Iterator
from typing import Any

from skill_oracle.sandbox.proxy.capture import Capture
from skill_oracle.sandbox.proxy.messages import ModelDown, ModelWait
from skill_oracle.sandbox.spec import Patience

# A failed reply does not count towards `max_calls`, yet it may be billed, so their number has a limit of its own.
_MOST_FAILED_REPLIES = 10
# Every conversation continues this one.
ANY_CONVERSATION = ""


def conversation_of(request: dict[str, Any]) -> str:
    """Return what a request shares with the others of its conversation, and not with a subagent's."""
    messages = request.get("messages") or request.get("input")
    users = (one for one in messages if isinstance(one, dict)) if isinstance(messages, list) else ()
    content = next((one.get("content") for one in users if one.get("role") == "user"), "")
    # Only the text is kept, because an agent moves its cache markers from one request to the next.
    parts = content if isinstance(content, list) else [{"text": content}]
    return json.dumps([request.get("prompt_cache_key"), *(one.get("text") for one in parts if isinstance(one, dict))])


class Waiting:
    """Stops the trial's clock while a call is under way, and while the agent pauses before it repeats a failed one."""

    def __init__(self, capture: Capture, patience: Patience) -> None:
        self._capture, self._patience = capture, patience
        self._under_way = self._failures = 0
        self._failed: dict[str, tuple[str, asyncio.TimerHandle]] = {}
        self._began: float | None = None
        self._left = patience.total_seconds
        self._limit: asyncio.TimerHandle | None = None

    @contextlib.contextmanager
    def call(self, conversation: str) -> Iterator[None]:
        self.goes_on(conversation)
        self._under_way += 1
        self._update()
        try:
            yield
        finally:
            self._under_way -= 1
            self._update()

    def goes_on(self, conversation: str) -> None:
        """Forget this conversation's failures. Call it only while a call begins or is under way."""
        for earlier in [one for one in self._failed if conversation.startswith(one.removesuffix("]"))]:
            self._failed.pop(earlier)[1].cancel()

    def failed(self, conversation: str, cause: str) -> None:
        """Note a reply that the provider spoilt. The trial has a gap unless the conversation goes on."""
        self._failures += 1
        if self._failures >= _MOST_FAILED_REPLIES:
            self._capture.send(ModelDown(cause))
        elif conversation not in self._failed:
            loop = asyncio.get_running_loop()
            timer = loop.call_later(self._patience.stall_seconds, self._capture.send, ModelDown(cause))
            self._failed[conversation] = cause, timer

    def close(self) -> None:
        for cause, timer in self._failed.values():
            timer.cancel()
            self._capture.missed(cause, True)
        self._failed.clear()
        self._update()

    def _update(self) -> None:
        loop, is_waiting = asyncio.get_running_loop(), bool(self._under_way or self._failed)
        if is_waiting and self._began is None:
            # Any process of the trial can call the model, so there must be a limit to how long the clock stands still.
            cause = (
                f"The trial waited on its model for {self._patience.total_seconds:g} s in all. "
                "If the model is that slow, raise the agent's `stall_seconds`."
            )
            self._began, self._limit = loop.time(), loop.call_later(self._left, self._capture.send, ModelDown(cause))
            self._capture.send(ModelWait(self._capture.now()))
        elif not is_waiting and self._began is not None and self._limit:
            self._limit.cancel()
            self._left, self._began = self._left - (loop.time() - self._began), None
            self._capture.send(ModelWait(self._capture.now()))
