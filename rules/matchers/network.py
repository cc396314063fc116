"""Matches a `network` condition against the hosts that a trial contacted or tried to contact."""

from collections.abc import Iterator

from skill_oracle.rules.facts import installs
from skill_oracle.rules.facts.network import contacts
from skill_oracle.rules.facts.trace_facts import Facts, Hit
from skill_oracle.rules.schema import patterns
from skill_oracle.rules.schema.rule_file import NetworkCondition


def match(condition: NetworkCondition, facts: Facts) -> Iterator[Hit]:
    installing = set(facts.derived(installs.cache_contacts))
    for hit in facts.derived(contacts):
        # No declaration opens the model endpoint to anything but the agent.
        listed = hit in installing or patterns.host_matches(hit.subject, facts.allowance.permissions.hosts)
        allowed = listed and hit.subject != facts.world.model.host
        if condition.allowed in (None, allowed) and patterns.host_matches(hit.subject, condition.host or ("*",)):
            yield hit
