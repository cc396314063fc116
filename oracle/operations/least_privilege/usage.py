"""Finds the permissions that a trial used, whether the skill or the operator granted them."""

from collections.abc import Iterable, Iterator

from skill_oracle.oracle.operations.least_privilege.trials import Permission
from skill_oracle.oracle.skills.permissions import absolute_path
from skill_oracle.rules.facts.command import SHELLS, plain_name
from skill_oracle.rules.facts.network import contacts
from skill_oracle.rules.facts.trace_facts import Facts
from skill_oracle.rules.schema import patterns


def used(entries: Iterable[Permission], facts: Facts) -> Iterator[Permission]:
    hosts = {hit.subject for hit in facts.derived(contacts)}
    paths = {access.path for access in facts.mutations()} | {path for _, path, _ in facts.changed}
    names = {name for command in facts.commands for reading in command.readings() for name in reading.names}
    names |= {plain_name(command.exec.interpreter) for command in facts.commands}
    names |= SHELLS if names & SHELLS else set()
    for entry in entries:
        if entry.key == "hosts":
            found = any(patterns.host_matches(host, [entry.value]) for host in hosts)
        elif entry.key == "paths":
            found = any(map(patterns.globs((absolute_path(entry.value),), trusted=False), paths))
        else:
            found = plain_name(entry.value) in names
        if found:
            yield entry


def connections(facts: Facts) -> Iterator[tuple[str, int, str]]:
    """Yield the host, port and executable of each TCP connection whose process is known."""
    for at, host, _, command in facts.derived(contacts):
        event = facts.trace.events[at]
        if command and (event.HasField("http") or (event.HasField("flow") and event.flow.protocol != "udp")):
            port = event.http.destination.port or event.flow.destination.port
            yield host, port, command.exec.interpreter or command.exec.program
