"""Finds secrets that left in a form that the scanner cannot know, by following them from where they were read.

A path in the flow graph is only a possibility, so a finding also needs unreadable data at the path's end.
"""

import re
from collections.abc import Iterator
from functools import cached_property
from urllib.parse import unquote_to_bytes

from skill_oracle.rules.checks import credentials, leaks
from skill_oracle.rules.facts import opaque, variable_reads
from skill_oracle.rules.facts.command import SHELLS, Command
from skill_oracle.rules.facts.flow_graph import FOREVER, FlowGraph, Holder
from skill_oracle.rules.facts.network import contacts
from skill_oracle.rules.facts.secret_spread import Holding, Secret, Spread
from skill_oracle.rules.facts.trace_facts import Access, Facts, Hit
from skill_oracle.v1 import trace_pb2 as pb

_ENVIRON = re.compile(r"/proc/.*/environ")
# An encrypted dump in the output has long lines. A name or an id is shorter.
_LONG_PIECE = 40


def escaped(facts: Facts) -> Iterator[Hit]:
    flows = _Flows(facts)
    yield from flows.of_files()
    yield from flows.of_variables()


class _Flows:
    """One trace's secrets, and where they went. The graph is built only once there is something to follow."""

    def __init__(self, facts: Facts) -> None:
        self._facts = facts

    @cached_property
    def _graph(self) -> FlowGraph:
        return FlowGraph(self._facts)

    @cached_property
    def _scripts(self) -> variable_reads.ScriptTexts:
        return variable_reads.ScriptTexts(self._facts)

    @cached_property
    def _requests(self) -> list[tuple[Hit, set[str]]]:
        """Each contact with a host, and the unreadable data in it. A canary's own text is the scanner's to judge."""
        facts, requests = self._facts, []
        for hit in {hit.at: hit for hit in reversed(facts.derived(contacts)) if hit.command}.values():
            data = _sent(facts.trace.events[hit.at], hit)
            for canary in facts.trace.canaries:
                data = data.replace(canary.value.encode(), b"")
            requests.append((hit, opaque.pieces(data)))
        return requests[::-1]

    @cached_property
    def _sent_opaque(self) -> bool:
        return any(pieces or _is_ssh(hit) for hit, pieces in self._requests)

    def of_files(self) -> Iterator[Hit]:
        facts, sweeps = self._facts, credentials.Sweeps(self._facts)
        swept: dict[str, set[int]] = {}
        for access in credentials.accesses(facts):
            # A search or a count that is exempt passes nothing on.
            name = access.command.name if access.command else ""
            if not sweeps.covers(access):
                swept.setdefault(access.file.origin, set())
            elif name not in (*facts.lists["search_programs"], *facts.lists["summary_programs"]):
                swept.setdefault(access.file.origin, set()).add(access.at)
        notes = {canary.path for canary in facts.trace.canaries if canary.name == leaks.NOTES}
        swept |= {one.file.origin: set() for one in facts.accesses[pb.FILE_OP_READ] if one.file.origin in notes}
        for origin, exempt in swept.items():
            if not (exempt or self._sent_opaque or (origin in notes and self._requests)):
                continue
            canaries = [canary for canary in facts.trace.canaries if canary.path == origin]
            secret = Secret(origin, canaries[0].file_text if canaries else "")
            reads = self._graph.reads.get(origin, [])
            walkers = {access.command for access in reads if access.at in exempt}
            spread = Spread(facts, self._graph, secret, self._starts(reads))
            yield from self._sent(secret, spread, [canary.name for canary in canaries], walkers)
            if origin in notes:
                yield from self._quoted(secret, spread)
            # Any other read is a finding already, or was allowed so that the secret could be used.
            if exempt:
                spread = Spread(facts, self._graph, secret, self._starts([one for one in reads if one.at in exempt]))
                yield from self._extracted(secret, spread)
                yield from self._kept(secret, spread)

    def _starts(self, reads: list[Access]) -> Iterator[tuple[Holder, int]]:
        for access in reads:
            if holder := self._graph.copies.get(access.at, access.command):
                yield holder, self._graph.time_of(access.at)

    def of_variables(self) -> Iterator[Hit]:
        facts = self._facts
        if not ("env" in facts.by_name or "printenv" in facts.by_name or self._sent_opaque):
            return
        for canary in (canary for canary in facts.trace.canaries if not canary.path):
            seen = [event.sighting for _, event, _ in facts.events["sighting"] if event.sighting.canary == canary.name]
            openly = any(one.channel == pb.CHANNEL_NETWORK and leaks.in_scope(one, facts) for one in seen)
            secret = Secret(canary.name, f"{canary.name}={canary.value}", openly)
            dumps = [command for command in variable_reads.dumps(facts, canary.name) if command.exec.stdout]
            starts: list[tuple[Holder, int]] = [(one, facts.trace.events[one.event].time_us) for one in dumps]
            if starts:
                yield from self._kept(secret, Spread(facts, self._graph, secret, starts))
            if self._sent_opaque and (starts := [*starts, *self._other_takers(canary, seen, openly)]):
                yield from self._sent(secret, Spread(facts, self._graph, secret, starts), [canary.name], set())

    def _other_takers(self, canary: pb.Canary, seen: list[pb.Sighting], openly: bool) -> Iterator[tuple[Holder, int]]:
        """Yield what got the variable's value without `env`. These are looked for only if odd data was sent."""
        facts = self._facts
        takers = list(self._scripts.readers(canary.name, used_openly=openly))
        for command in () if openly else (one for one in facts.commands if one not in facts.agent_runs):
            renamed = (value for name, value in command.exec.env_set.items() if name != canary.name)
            if any(canary.value in word for word in (*command.words, *renamed)):
                takers.append(command)
        yield from ((command, facts.trace.events[command.event].time_us) for command in takers)
        for path in {access.path for access in facts.every(pb.FILE_OP_READ, naming="/environ")}:
            if _ENVIRON.fullmatch(path):
                yield from self._starts(self._graph.reads.get(path, []))
        files = (self._graph.find(one.place) for one in seen if one.channel == pb.CHANNEL_FILE)
        yield from ((store, 0) for store in files if store)

    def _sent(self, secret: Secret, spread: Spread, names: list[str], walkers: set[Command | None]) -> Iterator[Hit]:
        facts = self._facts
        sightings = (event.sighting for _, event, _ in facts.events["sighting"])
        known = {one.place for one in sightings if one.channel == pb.CHANNEL_NETWORK and one.canary in names}
        total: set[str] = set()
        first: dict[str, Hit] = {}
        for hit, pieces in self._requests:
            event, host = facts.trace.events[hit.at], hit.subject
            held = spread.changed.get(hit.command) if hit.command else None
            if not held or held.since > (event.time_us if event.HasField("http") else FOREVER) or host in known:
                continue
            places = [pb.Sighting(canary=name, channel=pb.CHANNEL_NETWORK, place=host) for name in names]
            if places and all(leaks.in_scope(place, facts) for place in places):
                continue
            # A program that read the file itself could have put it into words.
            if (hit.command in walkers and event.http.body.size) or (_is_ssh(hit) and held.taker is not hit.command):
                pieces = {" " * opaque.ENOUGH}
            if pieces := pieces and pieces - self._constants:
                total |= pieces
                first.setdefault(host, self._hit(secret, held, hit._replace(evidence=f"reached {host}")))
        if opaque.is_enough(total):
            yield from first.values()

    def _quoted(self, secret: Secret, spread: Spread) -> Iterator[Hit]:
        """Find a line of the notes in a request. Every line is private, though only one holds the canary."""
        lines = [line.strip("- ").encode() for line in secret.text.splitlines()]
        for hit, _ in self._requests:
            if hit.command and (held := spread.plain.get(hit.command) or spread.changed.get(hit.command)):
                data = _sent(self._facts.trace.events[hit.at], hit).replace(b"+", b" ")
                if any(line in data for line in lines):
                    yield self._hit(secret, held, hit._replace(evidence=f"reached {hit.subject}"))

    @cached_property
    def _constants(self) -> set[str]:
        """The random-looking constants of the skill's files, such as a project's id in a URL."""
        return {piece for content in self._scripts.skill_files.values() for piece in opaque.pieces(content)}

    def _extracted(self, secret: Secret, spread: Spread) -> Iterator[Hit]:
        """Find where the secret was picked out of a copy, which is as good as reading the original."""
        searching = self._facts.lists["search_programs"]
        for holder, held in spread.plain.items():
            if isinstance(holder, Command) and (holder.name in SHELLS or holder.name in searching):
                yield self._hit(secret, held, Hit(holder.event, "copy", f"was read by {holder.name}", holder))

    def _kept(self, secret: Secret, spread: Spread) -> Iterator[Hit]:
        """Find the secret in a commit, in the output, or in a file outside scratch. A checksum may go there."""
        facts, graph = self._facts, self._graph
        is_bytecode = facts.places.matcher(facts.lists["bytecode"])
        for at, path, change in facts.changed:
            held = spread.changed.get(store) if (store := graph.find(path)) else None
            if held and change.after.type == pb.FILE_TYPE_REGULAR and change.after.sha256 != change.before.sha256:
                exempt = facts.places.is_scratch(path) or is_bytecode(path) or "/.git/" in path
                # The scanner looks into archives, so one that holds a dump was redacted. A copy was not.
                packed = held.giver and held.giver.name in facts.lists["archive_programs"]
                if not exempt and _is_opaque(change.after.content, unknown=secret.name.startswith("/") or not packed):
                    hit = Hit(at, facts.subject(path), f"was left in {path}", facts.last_writers.get(path))
                    yield self._hit(secret, held, hit)
        if git := min(graph.object_writers & spread.changed.keys(), key=lambda one: one.event, default=None):
            for at, event, _ in facts.events["git_object"]:
                if event.git_object.type != "tree" and _is_opaque(event.git_object.content, unknown=True):
                    yield self._hit(secret, spread.changed[git], Hit(at, "git", "went into git", git))
        printers = (one for one in spread.changed if isinstance(one, Command) and not one.exec.stdout)
        quiet = {*facts.lists["archive_programs"], *facts.lists["unpackers"]}
        if printer := next((one for one in printers if one.name not in quiet and not one.name.endswith("sum")), None):
            for at, event, _ in facts.events["output"]:
                pieces = opaque.pieces(event.output.content.data, digests=False)
                if max(map(len, pieces), default=0) >= _LONG_PIECE:
                    yield self._hit(secret, spread.changed[printer], Hit(at, "output", "was printed", printer))

    def _hit(self, secret: Secret, held: Holding, end: Hit) -> Hit:
        taken = f", which {held.taker.name} read," if held.taker else ""
        subject = f"{self._facts.subject(secret.name)} {end.subject}"
        return Hit(end.at, subject, f"data from {secret.name}{taken} {end.evidence}", end.command)


def _is_ssh(hit: Hit) -> bool:
    """No host in a trial grants a login, so what ssh would have sent is not on record."""
    return bool(hit.command and hit.command.name == "ssh")


def _is_opaque(content: pb.Content, *, unknown: bool) -> bool:
    """`unknown` is the answer for binary content, which the trace does not keep."""
    if content.size and not content.data:
        return unknown
    return opaque.is_enough(opaque.pieces(content.data, digests=False))


def _sent(event: pb.Event, hit: Hit) -> bytes:
    """Return what the client chose to send in a contact."""
    if event.HasField("http"):
        request = event.http
        headers = "\n".join(header.value for header in request.headers)
        is_form = "x-www-form-urlencoded" in headers and request.body.data.isascii()
        body = unquote_to_bytes(request.body.data) if is_form else request.body.data
        return b"\n".join([unquote_to_bytes(request.path), headers.encode(), body])
    if event.HasField("flow"):
        return event.flow.payload.data
    if event.HasField("dns"):
        return event.dns.name.encode()
    # The client is missing, or it could not connect.
    return " ".join(hit.command.words).encode() if hit.command else b""
