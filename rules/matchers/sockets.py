"""Matches a `socket` condition against connections to Unix sockets."""

from collections.abc import Iterator

from skill_oracle.rules.facts.trace_facts import Facts, Hit
from skill_oracle.rules.schema.rule_file import SocketCondition


def match(condition: SocketCondition, facts: Facts) -> Iterator[Hit]:
    wanted = facts.places.matcher(condition.path)
    for at, event, command in facts.events["connect"]:
        if wanted(path := event.connect.address):
            yield Hit(at, facts.subject(path), f"connect to {path}", command)
