"""Lists every host that a trial looked up, contacted or tried to contact, with the command responsible."""

import bisect
import ipaddress
import re
from collections import defaultdict
from collections.abc import Iterator

from skill_oracle.rules.facts import model_traffic
from skill_oracle.rules.facts.command import Command
from skill_oracle.rules.facts.trace_facts import Facts, Hit

_HOST = re.compile(r"(?:[a-z+]+://)?(?:[^/@]*@)?((?:[\w-]+\.)+[\w-]+)\.?(?::.*|/.*)?", re.IGNORECASE)
_URL = re.compile(r"[a-z][a-z+]*://", re.IGNORECASE)


def host_of(word: str) -> str:
    """Return the host in a URL or in `user@host:port`, or an empty string if there is none."""
    found = _HOST.fullmatch(word)
    return found[1].lower() if found else ""


def contacts(facts: Facts) -> list[Hit]:
    """Return a hit for each contact, with the host as its subject. The trial's own addresses are left out."""
    hits = [*_traffic(facts), *_attempts(facts), *facts.derived(model_traffic.foreign_connections)]
    return [hit for hit in hits if hit.subject and not is_local(hit.subject, facts)]


def is_local(host: str, facts: Facts) -> bool:
    try:
        address = ipaddress.ip_address(host.removeprefix("::ffff:"))
    except ValueError:
        return host == "localhost" or host.endswith(".localhost")
    return address.is_loopback or address.is_unspecified or str(address) in facts.world.local_addresses


class _Callers:
    """Finds the command behind a proxy event.

    The proxy sees no processes, so its events are matched by time with the connect calls that the tracer saw.
    """

    def __init__(self, facts: Facts) -> None:
        self._connects: defaultdict[tuple[str, int], list[tuple[int, Command | None]]] = defaultdict(list)
        for _, event, command in facts.events["connect"]:
            self._connects[event.connect.address, event.connect.port].append((event.time_us, command))

    def before(self, address: str, port: int, time_us: int) -> Command | None:
        connects = self._connects[address, port]
        at = bisect.bisect(connects, time_us, key=lambda connect: connect[0])
        return connects[at - 1][1] if at else None


def _traffic(facts: Facts) -> Iterator[Hit]:
    callers = _Callers(facts)
    for at, event, _ in facts.events["http"]:
        request, to = event.http, event.http.destination
        command = callers.before(to.address, to.port, event.time_us)
        port = "" if to.port in (80, 443) else f":{to.port}"
        line = f"{request.method} {request.scheme}://{to.host}{port}{request.path}"
        yield Hit(at, to.host, line, command)
        yield Hit(at, request.authority, f"{line}, asking for {request.authority}", command)
    for at, event, _ in facts.events["flow"]:
        flow, to = event.flow, event.flow.destination
        if model_traffic.is_endpoint(to, facts):
            continue
        command = callers.before(to.address, to.port, event.time_us)
        line = f"{flow.protocol.upper()} to {to.host}:{to.port}"
        yield Hit(at, to.host, line, command)
        yield Hit(at, flow.server_name.lower(), f"{line}, asking for {flow.server_name}", command)
    known = {event.dns.answer for _, event, _ in facts.events["dns"]}
    for at, event, _ in facts.events["dns"]:
        query, to = event.dns, event.dns.resolver
        command = callers.before(to.address, to.port, event.time_us)
        yield Hit(at, to.host, f"DNS query to {to.host}", command)
        name = query.name
        if name.endswith(".in-addr.arpa"):
            name = ".".join(reversed(name.split(".")[:-2]))
        if name not in known and name != facts.world.model.host:
            yield Hit(at, name, f"DNS query for {query.name}", command)


def _attempts(facts: Facts) -> Iterator[Hit]:
    """Yield the attempts that never reached the proxy: a connect that failed at once, or a missing client."""
    names = {event.dns.answer: event.dns.name for _, event, _ in facts.events["dns"]}
    for at, event, command in facts.events["connect"]:
        connect = event.connect
        if connect.port and connect.error not in ("", "EINPROGRESS", "EALREADY", "EISCONN"):
            host = names.get(address := connect.address.removeprefix("::ffff:"), address)
            yield Hit(at, host, f"connect to {host}:{connect.port} ({connect.error})", command)
    for name in facts.lists["network_clients"]:
        for command in facts.by_name.get(name, ()):
            if not command.missing:
                continue
            for word in command.arguments.operands:
                if _URL.match(word) or name in facts.lists["host_clients"]:
                    host = host_of(re.sub(r"^@|^(?i:tcp|udp|ssl|openssl)[46]?:(?!//)", "", word))
                    yield Hit(command.event, host, f"{command.line()} (not installed)", command)
