"""Tells what kind of fault a model's provider reports, and how long it asks to be left alone. This module does no I/O.

Providers disagree on statuses. A spent quota may be a 400, a 402 or a 429, so the body decides before the status does.
"""

import contextlib
import enum
import json
import math
import re
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from datetime import UTC
from email.utils import parsedate_to_datetime
from typing import Any

_MOST_QUOTED = 300


class FaultKind(enum.Enum):
    """What can be done about a fault."""

    # The provider is at its rate limit or overloaded, which may last minutes.
    THROTTLED = enum.auto()
    # A server failed, and another try may well work.
    PASSING = enum.auto()
    # No connection could be made.
    UNREACHABLE = enum.auto()
    # The provider went silent.
    STALLED = enum.auto()
    # The request is to blame, so the agent may recover, for example with a shorter conversation.
    REQUEST = enum.auto()
    # The provider declined to answer.
    REFUSED = enum.auto()
    # Every call will fail until the operator mends the key, the quota, the model's name or the URL.
    OPERATOR = enum.auto()


@dataclass(frozen=True)
class Fault:
    """A call's failure. `retry_after` is the pause in seconds that the provider asked for, if any."""

    kind: FaultKind
    cause: str
    retry_after: float | None = None


# Gemini also says "You exceeded your current quota" of a limit for one minute, so those words prove nothing.
_QUOTA = re.compile(
    r"insufficient_quota|credit_balance_exhausted|(spend|usage|hard)_limit_(exceeded|reached)|billing_(error|not_active)"
    r"|budget_exceeded|credit balance is too low|reached your specified (workspace )?API usage limits"
    r"|insufficient (credits|balance)|\"quotaId\": ?\"\w*PerDay",
    re.IGNORECASE,
)
_KEY = re.compile(r"authentication_error|invalid_api_key|API_KEY_INVALID|(Incorrect|valid) API key|API key not valid")
_MODEL = re.compile(r"model_not_found|DeploymentNotFound|Invalid model name|is not a valid model|Model Not Exist")
_POLICY = re.compile(r"content_filter|content_policy|cyber_policy|invalid_prompt|content filtering policy|was flagged")
_THROTTLED = re.compile(r"overloaded|rate_limit|slow_down", re.IGNORECASE)
_REQUEST = re.compile(r"invalid_request_error|context_length_exceeded|request_too_large")
# Any other event of a stream is ordinary, and is not parsed here.
_NOTABLE = re.compile(rb'"(error|refusal|content_filter)"(?!: ?null)')
_NO_NEWS = re.compile(
    rb'\s*|:.*|event:.*|data: ?\{"type": ?"(ping|keepalive|message_start|response\.(created|queued|in_progress))".*'
)


def of_status(status: int, headers: Mapping[str, str], body: bytes, model: str) -> Fault:
    """Return the fault that an HTTP error stands for."""
    text, label = body.decode(errors="replace"), f"HTTP {status}"
    if fault := _by_words(label, text, model, status):
        return fault
    cause = f"{label} {_quoted(text)}".strip()
    if status in (408, 409, 425, 429) or status >= 500:
        is_throttled = status in (429, 503, 529) or _THROTTLED.search(text)
        return Fault(FaultKind.THROTTLED if is_throttled else FaultKind.PASSING, cause, _retry_after(headers, text))
    if status in (404, 405, 407, 410) or status < 400:
        return Fault(FaultKind.OPERATOR, f"{cause.rstrip('.')}. Check `base_url`, and that it has the model {model}.")
    return Fault(FaultKind.REQUEST, cause)


def _by_words(label: str, text: str, model: str, status: int = 0) -> Fault | None:
    if status == 402 or _QUOTA.search(text):
        said = f"{label} {_quoted(text)}".rstrip(". ")
        return Fault(FaultKind.OPERATOR, f"{said}. The account's quota is spent. Add credit, or raise its limit.")
    if status < 500 and _POLICY.search(text):
        return Fault(FaultKind.REFUSED, f"{label} {_quoted(text)}")
    # The body is left out, because providers quote parts of a key that they refuse.
    if status in (401, 403) or (status < 429 and _KEY.search(text)):
        return Fault(FaultKind.OPERATOR, f"{label}. Check the key, and that it may use the model {model}.")
    if status < 429 and _MODEL.search(text):
        return Fault(FaultKind.OPERATOR, f"{label} {_quoted(text).rstrip('.')}. Check the model's name, {model}.")
    return None


def in_reply(body: bytes, model: str) -> Fault | None:
    """Return the error or the refusal in a reply whose status was a success. The reply may be whole or a part."""
    for message in _notable(body):
        whole = _table(message.get("response")) or message
        if error := whole.get("error") or (message if message.get("type") == "error" else None):
            text, label = json.dumps(error, ensure_ascii=False), "The reply ended in an error:"
            kind = FaultKind.REQUEST if _REQUEST.search(text) else FaultKind.PASSING
            kind = FaultKind.THROTTLED if _THROTTLED.search(text) else kind
            return _by_words(label, text, model) or Fault(kind, f"{label} {_quoted(text)}", _retry_after({}, text))
        if refusal := _refusal(whole):
            return Fault(FaultKind.REFUSED, _quoted(refusal))
    return None


def has_news(piece: bytes) -> bool:
    """Whether these lines of a reply hold more than what opens a stream or keeps it alive."""
    return not all(map(_NO_NEWS.fullmatch, piece.splitlines()))


def _notable(body: bytes) -> Iterator[dict[str, Any]]:
    if _NOTABLE.search(body):
        lines = (line[5:] for line in body.splitlines() if line.startswith(b"data:"))
        for text in filter(_NOTABLE.search, [body] if body.lstrip().startswith(b"{") else lines):
            with contextlib.suppress(ValueError, RecursionError):
                yield _table(json.loads(text))


def _table(value: object) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def _tables(value: object) -> list[dict[str, Any]]:
    return [_table(one) for one in value] if isinstance(value, list) else []


def _refusal(message: dict[str, Any]) -> str:
    stop = _table(message.get("delta")) or message
    if stop.get("stop_reason") == "refusal":
        details = _table(stop.get("stop_details"))
        return ": ".join(str(part) for part in ("refusal", details.get("category"), details.get("explanation")) if part)
    choices = _tables(message.get("choices"))
    reasons = [_table(message.get("incomplete_details")).get("reason"), *(one.get("finish_reason") for one in choices)]
    if "content_filter" in reasons:
        return "content_filter"
    items = [*_tables(message.get("output")), _table(message.get("item"))]
    parts = [part for item in items for part in _tables(item.get("content"))]
    parts += (_table(choice.get("message") or choice.get("delta")) for choice in choices)
    return next((f"refusal: {part['refusal']}" for part in parts if part.get("refusal")), "")


def _quoted(text: str) -> str:
    return " ".join(text.split())[:_MOST_QUOTED].encode(errors="replace").decode()


def _retry_after(headers: Mapping[str, str], body: str) -> float | None:
    """Read the pause from a header in milliseconds, in seconds or as a date, or else from the body."""
    forms = [(headers.get(name, ""), 0.001) for name in ("retry-after-ms", "x-ms-retry-after-ms")]
    forms.append((headers.get("retry-after", ""), 1))
    with contextlib.suppress(ValueError):
        # The provider's own clock is used if it is given, since this machine's may differ.
        now = _timestamp(headers["date"]) if "date" in headers else time.time()
        forms.append((str(_timestamp(headers.get("retry-after", "")) - now), 1))
    if said := re.search(r'(?:"retryDelay": ?"|try again in )([\d.]+)(m?)s', body):
        forms.append((said[1], 0.001 if said[2] else 1))
    for text, unit in forms:
        with contextlib.suppress(ValueError):
            if math.isfinite(seconds := float(text) * unit):
                return max(0.0, seconds)
    return None


def _timestamp(text: str) -> float:
    date = parsedate_to_datetime(text)
    return date.replace(tzinfo=date.tzinfo or UTC).timestamp()
