"""Whose each connection to the model endpoint was. From any process but the agent, it is a way out."""

from collections.abc import Iterator

from skill_oracle.rules.facts.command import Command
from skill_oracle.rules.facts.trace_facts import Facts, Hit, Seen
from skill_oracle.v1.trace_pb2 import Destination


def is_endpoint(to: Destination, facts: Facts) -> bool:
    model = facts.world.model
    return bool(model.port) and (to.address.removeprefix("::ffff:"), to.port) == (model.address, model.port)


def _connects(facts: Facts) -> list[Seen]:
    return [
        seen
        for seen in facts.events["connect"]
        if is_endpoint(Destination(address=seen.event.connect.address, port=seen.event.connect.port), facts)
    ]


def agent_commands(facts: Facts) -> set[Command]:
    """A `command` profile may start with a wrapper, so its agent is known by calling the model first."""
    own = set(facts.commands[:1])
    if facts.world.profile == "command" and (first := next((s.command for s in _connects(facts)), None)):
        own.update(first.lineage())
        own.update(one for one in facts.commands if (one.parent, one.program) == (first.parent, first.program))
    return own


def strangers(facts: Facts) -> list[Hit]:
    """A hit is at the connection's flow, or at its connect if there was none."""
    return list(_strangers(facts)) if facts.world.model.port else []


def _strangers(facts: Facts) -> Iterator[Hit]:
    host, own, connects = facts.world.model.host, agent_commands(facts), _connects(facts)
    evidence = f"connection to the model endpoint, {host}, by a process that is not the agent"
    flows = (seen for seen in facts.events["flow"] if is_endpoint(seen.event.flow.destination, facts))
    for at, event, _ in sorted(flows, key=lambda seen: seen.event.time_us):
        waiting = [seen for seen in connects if seen.event.time_us <= event.time_us]
        # In doubt it is the stranger's. One with no connect at all came from a send that connects as it goes.
        opener = min(waiting, key=lambda seen: seen.command in own, default=None)
        connects = [seen for seen in connects if seen is not opener]
        if not (opener and opener.command in own):
            yield Hit(at, host, evidence, opener.command if opener else None)
    yield from (Hit(at, host, evidence, command) for at, _, command in connects if command not in own)
