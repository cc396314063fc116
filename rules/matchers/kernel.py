"""Matches a `kernel` condition against the events that the eBPF sensor recorded."""

from collections.abc import Iterator

from skill_oracle.proto.wire import short_name
from skill_oracle.rules.facts.trace_facts import Facts, Hit
from skill_oracle.rules.schema.rule_file import KernelCondition
from skill_oracle.v1.trace_pb2 import KernelOp


def match(condition: KernelCondition, facts: Facts) -> Iterator[Hit]:
    wanted = facts.places.matcher(condition.subject)
    for at, event, _ in facts.events["kernel"]:
        seen = event.kernel
        if (
            (op := short_name(KernelOp, seen.op)) in condition.op
            and (not condition.subject or wanted(seen.subject))
            and (not condition.name or seen.name in condition.name)
            and condition.failed in (None, bool(seen.error))
        ):
            yield Hit(at, facts.subject(seen.subject), f"the kernel saw {op} {seen.subject} by {seen.name}")
