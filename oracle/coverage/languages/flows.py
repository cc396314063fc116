"""Follows the environment's values from name to name in a script."""

from collections import defaultdict
from collections.abc import Hashable, Iterable

from tree_sitter import Node

from skill_oracle.oracle.coverage.languages.syntax import text_of


class Flows:
    """A graph of where values may go. It knows neither scopes nor order, so it errs towards too many names."""

    def __init__(self, nodes: Iterable[Node], opaque: frozenset[str]) -> None:
        """An expression takes the values of its operands, unless its type is `opaque`."""
        self._edges: defaultdict[Hashable, list[Hashable]] = defaultdict(list)
        for node in nodes:
            if node.type.endswith(("identifier", "identifier_pattern")):
                self.add(text_of(node), node)
            elif node.type not in opaque:
                for child in node.named_children:
                    self.add(child, node)

    def add(self, source: Hashable, target: Hashable) -> None:
        """Each end is a node, a name, or any other key that joins two flows."""
        self._edges[source].append(target)

    def reached_from(self, sources: Iterable[Hashable]) -> set[Hashable]:
        reached = set(stack := list(sources))
        while stack:
            for target in self._edges.get(stack.pop(), ()):
                if target not in reached:
                    reached.add(target)
                    stack.append(target)
        return reached
