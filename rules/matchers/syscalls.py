"""Matches a `syscall` condition against the system calls that have no event type of their own."""

from collections.abc import Iterator

from skill_oracle.rules.facts.trace_facts import Facts, Hit
from skill_oracle.rules.matchers.files import by_program
from skill_oracle.rules.schema import patterns
from skill_oracle.rules.schema.rule_file import SyscallCondition


def match(condition: SyscallCondition, facts: Facts) -> Iterator[Hit]:
    for at, event, command in facts.events["syscall"]:
        call = event.syscall
        if (
            call.name in condition.name
            and condition.failed in (None, bool(call.error))
            and patterns.finds(condition.args or "", args := ", ".join(call.args))
            and by_program(condition, command)
        ):
            yield Hit(at, call.name, f"{call.name}({args})", command)
