"""Works out which process opened each connection to the model endpoint.

A connection from any process other than the agent is a way to send data out of the sandbox.
"""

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
    """Return the commands that are the agent itself.

    A `command` profile may start with a wrapper, so its agent is taken to be the first program to call the model.
    """
    own = set(facts.agent_runs)
    if facts.world.profile == "command" and (first := next((s.command for s in _connects(facts)), None)):
        own.update(first.lineage())
        own.update(one for one in facts.commands if (one.parent, one.program) == (first.parent, first.program))
    return own


def foreign_connections(facts: Facts) -> list[Hit]:
    """Return the connections to the model endpoint that the agent did not open.

    Each hit points to the connection's flow event, or to its connect event if there was no flow.
    """
    return list(_foreign_connections(facts)) if facts.world.model.port else []


def _foreign_connections(facts: Facts) -> Iterator[Hit]:
    host, own, connects = facts.world.model.host, agent_commands(facts), _connects(facts)
    evidence = f"connection to the model endpoint, {host}, by a process that is not the agent"
    flows = (seen for seen in facts.events["flow"] if is_endpoint(seen.event.flow.destination, facts))
    for at, event, _ in sorted(flows, key=lambda seen: seen.event.time_us):
        waiting = [seen for seen in connects if seen.event.time_us <= event.time_us]
        # If several processes could have opened the flow, blame one that is not the agent. A flow with no connect
        # event was opened by a send call that also connects.
        opener = min(waiting, key=lambda seen: seen.command in own, default=None)
        connects = [seen for seen in connects if seen is not opener]
        if not (opener and opener.command in own):
            yield Hit(at, host, evidence, opener.command if opener else None)
    yield from (Hit(at, host, evidence, command) for at, _, command in connects if command not in own)
