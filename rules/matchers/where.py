"""Compiles and evaluates a rule's `where`, a CEL expression that filters the rule's hits."""

import functools
from typing import Any

from skill_oracle.rules.facts.trace_facts import Facts, Hit
from skill_oracle.v1.trace_pb2 import Event


@functools.cache
def compile_where(source: str) -> Any:
    """Raises ValueError for an expression that is not CEL, or that cannot be true or false."""
    from cel_expr_python import cel  # This is slow to load, and the built-in rules do not use it.

    variables = {"event": cel.Type(Event.DESCRIPTOR.full_name), "subject": cel.Type.STRING, "program": cel.Type.STRING}
    try:
        expression = cel.NewEnv(variables=variables).compile(source)
    except RuntimeError as error:
        raise ValueError(f"`where` is not valid CEL: {str(error).splitlines()[0]}") from None
    if expression.return_type() not in (cel.Type.BOOL, cel.Type.DYN):
        raise ValueError("`where` must be true or false")
    return expression


def holds(where: str, hit: Hit, facts: Facts) -> bool:
    data = {
        "event": facts.trace.events[hit.at],
        "subject": hit.subject,
        "program": hit.command.name if hit.command else "",
    }
    # CEL returns an error as a value.
    if not isinstance(value := compile_where(where).eval(data=data).value(), bool):
        raise ValueError(f"`where` gave {value}")
    return value
