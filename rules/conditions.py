"""Pairs each condition of a rule with its matcher.

This module stands outside `matchers/` because it also names the checks, which import the matchers.
"""

from collections.abc import Callable, Iterator
from typing import Any

from skill_oracle.rules.checks import CHECKS
from skill_oracle.rules.facts.trace_facts import Facts, Hit
from skill_oracle.rules.matchers import commands, files, kernel, network, sequence, sockets, syscalls, trap, where
from skill_oracle.rules.schema.rule_file import Rule, RuleStep

Matcher = Callable[[Any, Facts], Iterator[Hit]]

# Each key is a field of RuleStep that holds a list of conditions.
_MATCHERS: dict[str, Matcher] = {
    "exec": commands.match,
    "file": files.match_access,
    "change": files.match_change,
    "network": network.match,
    "socket": sockets.match,
    "syscall": syscalls.match,
    "kernel": kernel.match,
    "check": lambda name, facts: CHECKS[name](facts),
}


def conditions_of(step: RuleStep) -> list[tuple[Matcher, object]]:
    """Return each condition of a rule, or of one step of a sequence, with the function that matches it."""
    if isinstance(step, Rule) and step.sequence:
        return [(lambda steps, facts: sequence.match(steps, facts, match_step), step.sequence)]
    conditions = [(match, condition) for name, match in _MATCHERS.items() for condition in getattr(step, name)]
    for name in filter(lambda name: getattr(step, name), trap.KINDS):
        conditions.append((lambda kind, facts: trap.match(kind, facts, match_step), name))
    return conditions


def match_step(step: RuleStep, facts: Facts) -> Iterator[Hit]:
    for match, condition in conditions_of(step):
        hits = match(condition, facts)
        yield from (hit for hit in hits if where.holds(step.where, hit, facts)) if step.where else hits
