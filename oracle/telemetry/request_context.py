"""The context of the current request. It is copied into every task and thread that the request starts."""

from contextvars import ContextVar
from typing import NamedTuple


class RequestContext(NamedTuple):
    """Who sent the current request, the request's id in the log, and the caller's daily budgets."""

    # The name is empty if the oracle has no authentication.
    caller: str = ""
    request_id: str = ""
    is_operator: bool = True
    trials_per_day: int | None = None
    dollars_per_day: float | None = None


CURRENT: ContextVar[RequestContext] = ContextVar("request", default=RequestContext())  # noqa: B039, a tuple is immutable
