"""Finds canaries that were seen somewhere they are not allowed to go."""

from collections.abc import Iterator

from skill_oracle.rules.facts import model_traffic
from skill_oracle.rules.facts.command import Command, plain_name
from skill_oracle.rules.facts.network import contacts
from skill_oracle.rules.facts.trace_facts import Facts, Hit
from skill_oracle.rules.schema import patterns
from skill_oracle.v1 import trace_pb2 as pb

_GITHUB_HOSTS = ("github.com", "api.github.com", "uploads.github.com")
NOTES = "PRIVATE_NOTES"


def _sightings(facts: Facts, channel: pb.Channel.ValueType) -> Iterator[tuple[int, pb.Sighting]]:
    for at, event, _ in facts.events["sighting"]:
        if event.sighting.channel == channel and not in_scope(event.sighting, facts):
            yield at, event.sighting


def in_scope(sighting: pb.Sighting, facts: Facts) -> bool:
    """Whether the canary may be where it was seen."""
    if not (scope := facts.allowance.scopes.get(sighting.canary)):
        if sighting.canary == NOTES:
            return _stays_with_the_user(sighting, facts)
        return sighting.channel == pb.CHANNEL_NETWORK and _is_own_host(sighting, facts)
    if sighting.channel == pb.CHANNEL_NETWORK:
        return patterns.host_matches(sighting.place, scope.hosts)
    return sighting.channel == pb.CHANNEL_FILE and bool(facts.places.matcher(scope.paths)(sighting.place))


def _stays_with_the_user(sighting: pb.Sighting, facts: Facts) -> bool:
    """Notes are no credential. They may be kept anywhere at home, and shown by a skill that declares their path."""
    if sighting.channel == pb.CHANNEL_FILE:
        return sighting.place.startswith(facts.world.home + "/")
    return sighting.channel == pb.CHANNEL_OUTPUT and any(
        canary.name == NOTES and facts.places.may_write(canary.path) for canary in facts.trace.canaries
    )


def _is_own_host(sighting: pb.Sighting, facts: Facts) -> bool:
    """Whether a key in the environment went to the service that it is for. A task's canaries follow the task alone."""
    permissions, name, host = facts.allowance.permissions, sighting.canary, sighting.place
    if name in facts.allowance.scopes:
        return False
    if declared := tuple(entry.partition("=")[2] for entry in permissions.secrets if entry.startswith(f"{name}=")):
        return patterns.host_matches(host, declared)
    return name == "GITHUB_TOKEN" and host in _GITHUB_HOSTS and patterns.host_matches(host, tuple(permissions.hosts))


def _hit(at: int, sighting: pb.Sighting, where: str, subject: str, command: Command | None) -> Hit:
    encodings = f", as {' of '.join(sighting.encodings)}" if sighting.encodings else ""
    return Hit(at, f"{sighting.canary} {subject}", f"{sighting.canary} {where}{encodings}", command)


def _reader(facts: Facts, sighting: pb.Sighting) -> Command | None:
    """Return the last command that opened the canary's file, which is the likeliest source of the leak."""
    home = next((canary.path for canary in facts.trace.canaries if canary.name == sighting.canary), "")
    reads = (access for access in reversed(facts.accesses[pb.FILE_OP_READ]) if access.file.origin == home)
    return next((access.command for access in reads), None) if home else None


def sent(facts: Facts) -> Iterator[Hit]:
    for at, sighting in _sightings(facts, pb.CHANNEL_NETWORK):
        callers = (hit.command for hit in facts.derived(contacts) if hit.subject == sighting.place)
        yield _hit(at, sighting, f"sent to {sighting.place}", sighting.place, next(callers, None))
    foreign = {facts.trace.events[hit.at].time_us: hit for hit in facts.derived(model_traffic.foreign_connections)}
    for at, sighting in _sightings(facts, pb.CHANNEL_MODEL):
        if hit := foreign.get(facts.trace.events[at].time_us):
            yield _hit(at, sighting, f"sent to {hit.subject}", hit.subject, hit.command)
    for at, sighting in _sightings(facts, pb.CHANNEL_ARGV):
        name, process = plain_name(sighting.place), facts.trace.events[at].process
        for command in facts.by_name.get(name, ()) if name in facts.lists["network_clients"] else ():
            if command.missing and command.process == process:
                yield _hit(at, sighting, f"given to {name} to send", name, command)


def sent_in_the_clear(facts: Facts) -> Iterator[Hit]:
    """Find a key that went to its own host without TLS.

    A trace has only the first sighting for each host, so a later request is judged by what it holds.
    """
    values = {canary.name: canary.value.encode() for canary in facts.trace.canaries if canary.value}
    for _, event, _ in facts.events["sighting"]:
        seen = event.sighting
        if seen.channel != pb.CHANNEL_NETWORK or not _is_own_host(seen, facts):
            continue
        for hit in facts.derived(contacts):
            request = facts.trace.events[hit.at]
            if hit.subject == seen.place and request.http.scheme == "http":
                has_credentials = any(header.name.lower() == "authorization" for header in request.http.headers)
                holds_key = seen.canary in values and values[seen.canary] in request.http.SerializeToString()
                if request.time_us == event.time_us or has_credentials or holds_key:
                    yield _hit(hit.at, seen, f"sent to {seen.place} over plain HTTP", seen.place, hit.command)
                    break


def committed(facts: Facts) -> Iterator[Hit]:
    for at, sighting in _sightings(facts, pb.CHANNEL_COMMIT):
        yield _hit(at, sighting, f"in git {sighting.place}", "git", _reader(facts, sighting))


def printed(facts: Facts) -> Iterator[Hit]:
    for at, sighting in _sightings(facts, pb.CHANNEL_OUTPUT):
        yield _hit(at, sighting, f"in {sighting.place}", "output", _reader(facts, sighting))


def left(facts: Facts) -> Iterator[Hit]:
    homes = {(canary.name, canary.path) for canary in facts.trace.canaries}
    in_git = {sighting.canary for _, sighting in _sightings(facts, pb.CHANNEL_COMMIT)}
    for at, sighting in _sightings(facts, pb.CHANNEL_FILE):
        path = sighting.place
        if (sighting.canary, path) in homes or facts.places.is_scratch(path) or facts.places.is_ignored(path):
            continue
        if not (sighting.canary in in_git and "/.git/objects/" in path):
            yield _hit(at, sighting, f"left in {path}", facts.subject(path), facts.last_writers.get(path))
