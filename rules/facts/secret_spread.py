"""Follows one secret through the flow graph, to all that may hold it."""

import heapq
import itertools
import posixpath
from collections.abc import Iterable
from typing import NamedTuple

from skill_oracle.rules.facts import opaque, searches
from skill_oracle.rules.facts.command import SHELLS, Command
from skill_oracle.rules.facts.flow_graph import FileNode, FlowEdge, FlowGraph, Holder
from skill_oracle.rules.facts.trace_facts import Facts


class Secret(NamedTuple):
    """A variable's name or a file's path, with the text that it holds, if that is known."""

    name: str
    text: str
    # It was seen on its way to its own host, which may have wanted it in base64.
    used_openly: bool = False


class Holding(NamedTuple):
    """Since when something may hold a secret, and the first and last commands on its way there."""

    since: int
    taker: Command | None
    giver: Command | None


class Spread:
    """What may hold a secret as it is, where the scanner would know it, and what may hold it in another form."""

    def __init__(self, facts: Facts, graph: FlowGraph, secret: Secret, starts: Iterable[tuple[Holder, int]]) -> None:
        self.plain: dict[Holder, Holding] = {}
        self.changed: dict[Holder, Holding] = {}
        self._facts, self._secret = facts, secret
        # An archive of the workspace gives back these files beside the secret's own.
        self._others = {posixpath.basename(path) for path in graph.reads if facts.places.in_workspace(path)}
        self._others.discard(posixpath.basename(secret.name))
        keep_plain = {*SHELLS, *facts.lists["text_programs"], *(["base64"] if secret.used_openly else [])}
        order = itertools.count()
        todo = [(since, next(order), holder, True, Holding(since, None, None)) for holder, since in starts]
        heapq.heapify(todo)
        while todo:
            since, _, holder, is_plain, way = heapq.heappop(todo)
            if isinstance(holder, Command):
                is_plain &= holder.name in keep_plain
                way = Holding(since, way.taker or holder, holder)
            elif not is_plain and holder.name == posixpath.basename(secret.name) and holder not in self.plain:
                # A file of the secret's own name may be the original again, as when an archive is unpacked.
                heapq.heappush(todo, (since, next(order), holder, True, way))
            if holder in (held := self.plain if is_plain else self.changed):
                continue
            held[holder] = way._replace(since=since)
            for edge in graph.edges.get(holder, ()):
                if since <= edge.closes and self._passes(holder, since, edge, is_plain):
                    heapq.heappush(todo, (max(since, edge.opens), next(order), edge.target, is_plain, way))

    def _passes(self, holder: Holder, since: int, edge: FlowEdge, is_plain: bool) -> bool:
        lists, target = self._facts.lists, edge.target
        if isinstance(target, FileNode):
            if not (isinstance(holder, Command) and holder.name in lists["unpackers"]):
                return True
            # An archive is opened before its members are read, and so is not mistaken for one of them.
            return not (target.name in self._others and (since <= edge.opens or holder.name == "rsync"))
        if edge.by_arguments:
            # A plain value in an argument is found by its text.
            words = [*target.words, *target.exec.env_set.values()]
            return not is_plain and bool(opaque.pieces(" ".join(words).encode()))
        if target.name in lists["summary_programs"]:
            return False
        if is_plain and target.name == "cut":
            return "".join(target.words) not in ("-d=-f1", "-f1-d=")
        if not (is_plain and target.name in lists["search_programs"]):
            return True
        is_copy = holder.name == posixpath.basename(self._secret.name)
        return searches.shows(target, self._secret.text, among_others=not is_copy)
