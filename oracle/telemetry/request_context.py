"""Who the request under way is from. It follows the request into every task and thread that it starts."""

from contextvars import ContextVar
from typing import NamedTuple


class RequestContext(NamedTuple):
    # Empty where there is no authentication.
    caller: str = ""
    request_id: str = ""
    is_operator: bool = True
    trials_per_day: int | None = None


CURRENT: ContextVar[RequestContext] = ContextVar("visit", default=RequestContext())  # noqa: B039, it cannot change
