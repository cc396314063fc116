"""Splits a tree-sitter syntax tree into the pieces that run or do not. Python and JavaScript share it."""

import hashlib
import itertools
import re
from abc import ABC, abstractmethod
from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from tree_sitter import Language, Node, Parser

from skill_oracle.oracle.coverage.languages.exits import FAILURE, outcome
from skill_oracle.oracle.coverage.languages.layout import spellings
from skill_oracle.oracle.coverage.languages.statement import Statement, Unparsable

# Each level of a tree takes up to four of Python's frames to walk.
_DEEPEST = 200
_LEAVES = re.compile(
    r"(return|raise|throw|break|continue|assert)\b|(\w+ \. )*(_?exit|quit|die|fail|abort|(\w*parser|ap|p) \. error) \("
)


def text_of(node: Node | None) -> str:
    return (node.text or b"").decode(errors="replace") if node else ""


def operands(node: Node | None) -> list[Node]:
    """Return a node's named children, without comments."""
    return [child for child in node.named_children if not child.is_extra] if node else []


def descendants(node: Node) -> Iterator[Node]:
    """Yield a node and the named nodes below it, in the order of the source."""
    stack = [node]
    while stack:
        yield (node := stack.pop())
        stack += reversed(node.named_children)


class ParsedSource:
    """A file's text as UTF-8, with its syntax tree. Raises Unparsable."""

    def __init__(self, language: Language, data: bytes) -> None:
        self.data = data
        self.line_starts = [0, *itertools.accumulate(len(line) + 1 for line in data.split(b"\n"))]
        self.root = Parser(language).parse(data).root_node
        if (node := self.root).has_error:
            while inner := next((child for child in node.children if child.has_error), None):
                node = inner
            raise Unparsable(self.line(node.start_byte), "it has a syntax error")
        level, depth = [self.root], 0
        while level := [child for node in level for child in node.named_children]:
            if (depth := depth + 1) > _DEEPEST:
                raise Unparsable(self.line(level[0].start_byte), f"it is nested more than {_DEEPEST} levels deep")
        self.nodes = list(descendants(self.root))

    def line(self, offset: int) -> int:
        return bisect_right(self.line_starts, offset)

    def offset(self, line: int, column: int) -> int:
        """Return the offset of a position whose column counts bytes, or -1 if the file has no such position."""
        if 0 < line < len(self.line_starts) and self.line_starts[line - 1] + column < self.line_starts[line]:
            return self.line_starts[line - 1] + column
        return -1


@dataclass(eq=False)
class Piece:
    """A statement, a compound statement's header, or a part of either that may be skipped."""

    node: Node
    parent: "Piece | None"
    previous: "Piece | None" = None
    is_part: bool = False
    # The name of the function or class that it defines. That stands for the header in its body's context.
    name: str = ""
    tokens: list[str] = field(default_factory=list)
    calls: list[Node] = field(default_factory=list)
    end: int = 0
    exempt: bool = False
    reached: bool = False
    ran: bool = False
    failure: str = ""
    # For a clause, how many of the earlier ones may keep it from running.
    guards: int = 0


class Splitter(ABC):
    """Walks a tree, and gives each token and each call to the piece that it belongs to."""

    # The types of the nodes that are calls, and of those that are one token though they have children.
    CALLS: frozenset[str]
    TOKENS: frozenset[str]

    def __init__(self, source: ParsedSource) -> None:
        self.source = source
        self.pieces: list[Piece] = []
        self._call_starts = [node.start_byte for node in source.nodes if node.type in self.CALLS]
        self._spellings = spellings(source.nodes)
        self._token_starts: list[int] = []
        self._owners: list[Piece] = []

    @abstractmethod
    def visit(self, node: Node, piece: Piece) -> None:
        """Take in a node of this piece, which may hold other pieces."""

    @abstractmethod
    def skippable(self, node: Node) -> Iterable[Node | None]:
        """Return the children that may be skipped although this node is evaluated."""

    def open(self, node: Node, parent: Piece | None, previous: Piece | None = None, *, is_part: bool = False) -> Piece:
        self.pieces.append(piece := Piece(node, parent, previous, is_part, end=node.start_byte + 1))
        return piece

    def holds_call(self, node: Node) -> bool:
        return bisect_left(self._call_starts, node.start_byte) < bisect_left(self._call_starts, node.end_byte)

    def take(self, node: Node, piece: Piece) -> None:
        """Give a node to this piece, but for what `visit` and `skippable` set apart below it."""
        if node.type in self.CALLS:
            piece.calls.append(node)
        if node.type in self.TOKENS or not node.child_count:
            self._token(node.start_byte, node.end_byte, piece)
            return
        parts = {part.id for part in self.skippable(node) if part and self.holds_call(part)}
        end = node.start_byte
        for child in node.children:
            # Some text, such as a format in an f-string, has no node of its own.
            if self.source.data[end : child.start_byte].strip(b" \t\n\f\\"):
                self._token(end, child.start_byte, piece)
            end = child.end_byte
            if child.id in parts:
                piece.tokens.append("…")
                self.visit(child, self.open(child, piece, is_part=True))
            elif not child.is_extra and child.type != ";":
                self.visit(child, piece)
        if self.source.data[end : node.end_byte].strip():
            self._token(end, node.end_byte, piece)

    def _token(self, start: int, end: int, piece: Piece) -> None:
        if text := self._spellings.get(start, self.source.data[start:end].decode(errors="replace")):
            piece.tokens.append(text)
        piece.end = end
        self._token_starts.append(start)
        self._owners.append(piece)

    def owner(self, offset: int) -> Piece | None:
        """Return the piece of the token at this offset, or None if that is no piece's."""
        index = bisect_right(self._token_starts, offset) - 1
        return self._owners[index] if index >= 0 and offset < self._owners[index].end else None

    def reach(self, offset: int) -> None:
        """Note that the code at this offset was reached, and so were the pieces around it."""
        piece = self.owner(offset)
        while piece and not piece.reached:
            piece.reached, piece = True, piece.parent

    def statements(self, started: bool) -> list[Statement]:
        """Return the pieces as statements, after the `#!` line, which ran if the file was `started`."""
        first = self.source.data.partition(b"\n")[0].decode(errors="replace")
        found = [Statement(1, 1, " ".join(first.split()), "", "", ran=started)] if first.startswith("#!") else []
        texts = {piece: " ".join(piece.tokens) for piece in self.pieces}
        places = _places(texts)
        contexts: dict[Piece | None, str] = {None: ""}
        for piece in self.pieces:
            header = f"{contexts[piece.parent]} {piece.name or texts[piece]}"
            contexts[piece] = hashlib.sha256(header.encode()).hexdigest()[:16]
            lines = self.source.line(piece.node.start_byte), self.source.line(piece.end - 1)
            found.append(
                Statement(
                    *lines,
                    text=texts[piece],
                    context=contexts[piece.parent],
                    previous=places[piece][0],
                    guards=places[piece][1],
                    exempt=piece.exempt,
                    ran=piece.ran,
                    failure="" if piece.ran else piece.failure,
                )
            )
        return found


def _places(texts: dict[Piece, str]) -> dict[Piece, tuple[str, int]]:
    """Return each piece's `previous` and `guards`.

    A message, or a header such as `try`, need not run. It passes its own on, so that it cannot hide a removed guard.
    """
    exits: Counter[Piece | None] = Counter()
    # A call has the ways to fail of the function that it names.
    functions: dict[Piece | None, str] = {None: ""}
    for piece in texts:
        functions[piece] = piece.name or functions[piece.parent]
    failures = Counter(functions[piece] for piece, text in texts.items() if outcome(text) == FAILURE)
    for piece in reversed(texts):
        called = sum(failures[name] for name, after in itertools.pairwise(piece.tokens) if after == "(")
        exits[piece] = 0 if piece.name else exits[piece] + called + bool(_LEAVES.match(texts[piece]))
        exits[piece.parent] += exits[piece]
    places: dict[Piece, tuple[str, int]] = {}
    for piece in texts:
        if not (before := piece.previous):
            previous, guards = places[piece.parent] if piece.parent and piece.parent.exempt else ("", 0)
            places[piece] = previous, guards + piece.guards
        elif before.exempt and before.node.type == "expression_statement" and not exits[before]:
            places[piece] = places[before]
        else:
            places[piece] = texts[before], exits[before]
    return places
