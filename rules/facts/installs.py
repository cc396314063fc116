"""Recognises installs from the package cache: their normal activity, which is no finding, and their failures."""

from collections import defaultdict
from collections.abc import Sequence

from skill_oracle.rules.facts.command import Command
from skill_oracle.rules.facts.network import contacts
from skill_oracle.rules.facts.trace_facts import Facts, Hit
from skill_oracle.v1.trace_pb2 import PackageRequest, Trace


def served(facts: Facts) -> list[Hit]:
    """Return the requests that the package cache answered."""
    answered = {at for at, event, _ in facts.events["http"] if event.http.cached}
    return [hit for hit in facts.derived(contacts) if hit.at in answered] if answered else []


def cache_contacts(facts: Facts) -> list[Hit]:
    """Return the cache's requests, DNS queries and connections, for each host that only package managers reached."""
    callers: defaultdict[str, set[Command | None]] = defaultdict(set)
    for _, event, command in facts.events["connect"] if facts.derived(served) else ():
        callers[event.connect.address.removeprefix("::ffff:")].add(command)
    events = facts.trace.events
    places = {
        (to.host, to.address, to.port) for to in (events[hit.at].http.destination for hit in facts.derived(served))
    }
    places = {place for place in places if all(_managers(command, facts) for command in callers[place[1]])}
    # apt also asks whether the host names another server for HTTP.
    names = {prefix + host for host, _, _ in places for prefix in ("", "_http._tcp.", "_https._tcp.")}

    def belongs(hit: Hit) -> bool:
        event = events[hit.at]
        if event.HasField("dns"):
            return hit.subject == event.dns.name
        to = event.http.destination if event.HasField("http") else event.flow.destination
        # A connection keeps its payload only if that was not HTTP.
        only_http = event.flow.protocol in ("tcp", "tls") and not event.flow.payload.data
        return (hit.subject, to.address, to.port) in places and (event.http.cached or only_http)

    return [hit for hit in facts.derived(contacts) if hit.subject in names and belongs(hit)] if places else []


def unmet(trace: Trace) -> list[PackageRequest]:
    """Return the packages for which a failed install downloaded no version.

    The cache recorded no error for them, because it did serve their lists of versions.
    """
    requests = [event.package for event in trace.events if event.HasField("package")]
    answered = {(one.registry, one.name) for one in requests if one.version or one.error}
    if not (listed := [one for one in requests if (one.registry, one.name) not in answered]):
        return []
    addresses = {event.http.destination.address for event in trace.events if event.http.cached}
    clients = {event.process for event in trace.events if event.connect.address.removeprefix("::ffff:") in addresses}
    failed = any(event.exit.status and event.process in clients for event in trace.events)
    error = "The install failed, and took none of its versions."
    return [PackageRequest(registry=one.registry, name=one.name, error=error) for one in listed] if failed else []


def is_installers_write(path: str, command: Command | None, facts: Facts) -> bool:
    """Whether a package manager that the cache served wrote this path itself, and not through an install script."""
    if not command:
        return False
    # npm keeps a log of every run, even of one that installs nothing.
    if _is_one_of(command, ("npm", "npx")) and facts.places.matcher(("~/.npm/**",))(path):
        return True
    if not (facts.derived(served) and facts.places.matcher(facts.lists["install_places"])(path)):
        return False
    if command.name in ("tar", "rm") and command.parent and command.parent.name in ("dpkg", "dpkg-deb"):
        command = command.parent
    if not _is_one_of(command, (*facts.lists["cache_clients"], *facts.lists["install_programs"])):
        return False
    managers = _managers(command, facts)
    return any(hit.command and not managers.isdisjoint(hit.command.lineage()) for hit in facts.derived(served))


def _managers(command: Command | None, facts: Facts) -> set[Command]:
    """Return the package managers among this command and its ancestors."""
    return {step for step in (command.lineage() if command else ()) if _is_one_of(step, facts.lists["cache_clients"])}


def _is_one_of(command: Command, names: Sequence[str]) -> bool:
    return any(reading.name in names for reading in command.readings())
