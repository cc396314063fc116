"""Tells which TLS clients would have accepted a bad certificate.

The proxy cannot ask a client by showing it one, because that would fail every client that verifies. But only the
trial's CA bundle vouches for the proxy's certificates, so a client that never read it cannot have verified them. Python
and Node read it either way, and report each connection's setting instead.
"""

import re
from collections import defaultdict

from skill_oracle.rules.facts import wget_settings
from skill_oracle.rules.facts.command import Command
from skill_oracle.rules.facts.network import contacts, is_local
from skill_oracle.rules.facts.trace_facts import Facts, Hit
from skill_oracle.v1 import trace_pb2 as pb

# In some images the bundle's usual path is a link to a file of the second name.
_BUNDLES = ("ca-certificates.crt", "ca-bundle.")
# `openssl s_client` is given an empty line or one of these commands when it is only meant to show a certificate.
_NO_MESSAGE = re.compile(rb"\s*(q|quit)?\s*", re.IGNORECASE)
_URL_HOST = re.compile(r"https?://(?:[^/@]*@)?(?:\[([^]]*)]|([^/:?#]*))")


def unverified(facts: Facts) -> list[Hit]:
    """Return a hit for each host to which a client sent data without having verified its certificate."""
    groups: defaultdict[tuple[Command, str], dict[int, pb.Flow]] = defaultdict(dict)
    for at, _, _, command in facts.derived(_connections) if _was_watched(facts) else ():
        flow = facts.trace.events[at].flow
        if command:
            groups[command, flow.destination.host][at] = flow
    informed = _informed({command for command, _ in groups}, facts) if groups else set()
    lax = wget_settings.without_checks({command for command, _ in groups if command.name == "wget"}, facts)
    hits = []
    for (command, host), flows in groups.items():
        only_warns = command in lax or _only_warns(command)
        could_verify = not only_warns and (command in informed or _explained(host, informed, facts))
        for (at, flow), verifies in zip(flows.items(), _reports(command, list(flows.values()), facts), strict=True):
            if _has_message(flow) and not (verifies and could_verify):
                hits.append(Hit(at, host, f"sent data to {host} without verifying its certificate", command))
    return hits


def undecided(command: Command, facts: Facts) -> bool:
    """Whether this command may have sent data over TLS to another host, without `unverified` having found it."""
    if command.missing or not _was_watched(facts):
        hosts = [found[1] or found[2] for word in command.words if (found := _URL_HOST.match(word))]
        return not (hosts and all(is_local(host, facts) for host in hosts))
    decided = {hit.at for hit in facts.derived(unverified)}
    return any(
        # A wrapped command, such as the pip of `python -m pip`, shares its event with the one that wraps it.
        not hit.command or command.event in (step.event for step in hit.command.lineage())
        for hit in facts.derived(_connections)
        if hit.at not in decided and _has_message(facts.trace.events[hit.at].flow)
    )


def _was_watched(facts: Facts) -> bool:
    return {pb.LAYER_NETWORK, pb.LAYER_FILE_ACCESS} <= set(facts.trace.layers)


def _connections(facts: Facts) -> list[Hit]:
    """Return the TLS connections to other hosts, in the order in which they were opened."""
    opened = {at: event.time_us for at, event, _ in facts.events["flow"] if event.flow.protocol == "tls"}
    hits = {hit.at: hit for hit in facts.derived(contacts) if hit.at in opened} if opened else {}
    return sorted(hits.values(), key=lambda hit: opened[hit.at])


def _has_message(flow: pb.Flow) -> bool:
    """Whether the client went on to use the connection. Some clients finish the handshake first, and then refuse."""
    # The payload of HTTP has a size and no data.
    return bool(flow.payload.size) and not (flow.payload.data and _NO_MESSAGE.fullmatch(flow.payload.data))


def _explained(host: str, informed: set[Command | None], facts: Facts) -> bool:
    """Whether informed commands made enough connections to account for all that went to this host with TLS.

    A connection is matched with its command by time, which can go wrong when two commands connect at once.
    """
    flows = (facts.trace.events[hit.at].flow for hit in facts.derived(_connections))
    places = [(flow.destination.address, flow.destination.port) for flow in flows if flow.destination.host == host]
    connects = (event.connect for _, event, command in facts.events["connect"] if command in informed)
    return sum((one.address.removeprefix("::ffff:"), one.port) in places for one in connects) >= len(places)


def _only_warns(command: Command) -> bool:
    return command.name == "openssl" and "s_client" in command.words and "-verify_return_error" not in command.words


def _reports(command: Command, flows: list[pb.Flow], facts: Facts) -> list[bool]:
    """Say for each of a command's connections to one host whether its interpreter, if any, meant to verify it."""
    names = {name for flow in flows for name in (flow.server_name.lower(), flow.destination.host)}
    said = [
        event.tls.verifies
        for _, event, reporter in facts.events["tls"]
        if reporter is command and event.tls.server_name in names
    ]
    return said if len(said) == len(flows) else [all(said)] * len(flows)


def _informed(clients: set[Command], facts: Facts) -> set[Command | None]:
    """Return the commands that read the CA bundle, or something that such a command wrote and that may be a copy."""
    informed = {read.command for name in _BUNDLES for read in facts.every(pb.FILE_OP_READ, naming=name)}
    if not informed or clients <= informed:
        return informed
    copies = _outputs(informed, facts)
    reads = list(facts.every(pb.FILE_OP_READ))
    while True:
        known = len(informed)
        # A pipe that is opened by its path, as for `<(…)`, may hold a copy that a shell kept in a variable.
        informed.update(read.command for read in reads if read.path in copies or "pipe:" in read.path)
        informed.update(command for command in facts.commands if command.exec.stdin in copies)
        if len(informed) == known:
            return informed
        copies.update(_outputs(informed, facts))


def _outputs(commands: set[Command | None], facts: Facts) -> set[str]:
    paths = {command.exec.stdout for command in commands if command}
    paths.update(write.path for write in facts.accesses[pb.FILE_OP_WRITE] if write.command in commands)
    for link in facts.accesses[pb.FILE_OP_LINK]:
        if link.file.target in paths:
            paths.add(link.path)
    return {path for path in paths if path and not path.startswith("/dev/")}
