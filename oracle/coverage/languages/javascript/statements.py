"""The statements of JavaScript code, and which ran.

`sandbox/world/coverage_hooks/javascript_reporter.cjs` describes the reports."""

import posixpath
from bisect import bisect_left
from collections.abc import Iterator, Sequence

import tree_sitter_javascript
from tree_sitter import Language, Node

from skill_oracle.oracle.coverage.languages.javascript.exemptions import FUNCTIONS
from skill_oracle.oracle.coverage.languages.javascript.pieces import JavaScriptSplitter
from skill_oracle.oracle.coverage.languages.statement import Statement
from skill_oracle.oracle.coverage.languages.syntax import ParsedSource, Piece, descendants, operands, text_of
from skill_oracle.oracle.coverage.languages.tally import SPAWN, Tally, points
from skill_oracle.v1.trace_pb2 import CodeRun

_LANGUAGE = Language(tree_sitter_javascript.language())
# V8 has no breakpoint for these. They take effect when the code around them starts.
_DECLARATIONS = {"function_declaration", "generator_function_declaration", "class_declaration", "import_statement"}
_NAMES = {"identifier", "super"}
# A call that is the operand of one of these has a breakpoint of its own, which comes after its arguments.
_OUTER_EXPRESSIONS = {"await_expression", "return_statement", "throw_statement", "arguments", "assignment_expression"}
_BLOCKS = {"statement_block", "program", "switch_case", "switch_default"}
_SIMPLE = {"expression_statement", "lexical_declaration", "variable_declaration", "export_statement"}
# Code that follows the start of one of these may not have run, though its statement completed.
_UNCERTAIN = {*FUNCTIONS, "class", "class_declaration", "optional_chain"}


def statements(source: bytes, runs: Sequence[CodeRun] = ()) -> list[Statement]:
    """Return a file's statements. `runs` are the reports about it, with one entry for each time that one was made."""
    # Node decodes a file in this way, whatever it holds.
    text = source.decode("utf-8-sig", errors="replace").replace("\r\n", "\n").replace("\r", "\n")
    splitter = JavaScriptSplitter(ParsedSource(_LANGUAGE, text.encode()))
    splitter.block(operands(splitter.source.root), None)
    evidence = JavaScriptEvidence(splitter, runs)
    evidence.apply()
    return splitter.statements(evidence.started)


class JavaScriptEvidence:
    """What the reports about one file say of its pieces."""

    def __init__(self, splitter: JavaScriptSplitter, runs: Sequence[CodeRun]) -> None:
        self._splitter, self._tally = splitter, Tally()
        self.started = any(run.text.startswith("@") for run in runs)
        self._function_ends: set[int] = set()
        self._missing = {run.text: run.failure for run in runs if run.failure and not run.line and run.text[:1] != "@"}
        source = splitter.source
        waits = [node.start_byte for node in source.nodes if node.type in ("await_expression", "yield_expression")]
        # In `return 1;f()`, V8 cannot tell the end of the one from the start of the other.
        ambiguous = {node.end_byte for node in source.nodes if node.type == "return_statement"}
        interruptions = []
        for run in runs:
            reached = {source.offset(*point) for point in points(run)}
            for witness in {source.offset(*point) for point in points(run, suffix="w")} - ambiguous:
                reached.update(self._passed(run, witness))
            for offset in reached - ambiguous:
                splitter.reach(offset)
                self._tally.reach(offset)
            self._function_ends.update(source.offset(*point) for point in points(run, suffix="r"))
            place = source.offset(run.line, run.column)
            if run.text == SPAWN:
                self._tally.spawn(place, run.failure)
            elif run.text == "left":
                interruptions.append(place)
            elif run.failure:
                self._tally.fail(place, run.failure)
        # A call that was seen on the stack was made.
        self._under_way = {source.offset(run.line, run.column) for run in runs if run.text in (SPAWN, "left")}
        # The places from which evaluation may never have come back.
        self._exits = sorted({*interruptions, *waits})

    def _passed(self, run: CodeRun, witness: int) -> Iterator[int]:
        """Yield those of a report's places without a breakpoint that had to run for the witness to be reached."""
        splitter = self._splitter
        # For each block around the witness, where the statement that holds the witness starts.
        starts: dict[Node, int] = {}
        piece = splitter.owner(witness)
        if piece and piece.node.type in _SIMPLE and not _is_declaration(piece.node):
            splitter.reach(witness)
        node = piece.node if piece else None
        while node and node.type not in _DECLARATIONS and (block := splitter.parents.get(node)):
            if block.type in _BLOCKS and node in splitter.piece_of and not _is_declaration(node):
                starts[block] = node.start_byte
            node = block
        for point in points(run, suffix="s"):
            piece = splitter.owner(offset := splitter.source.offset(*point))
            if (
                piece
                and piece.node.type in _SIMPLE
                and piece.node.end_byte <= starts.get(splitter.parents[piece.node], -1)
                and not any(one.type in _UNCERTAIN and one.start_byte < offset for one in descendants(piece.node))
            ):
                yield offset

    def _is_in_callback(self, place: int, call: Node) -> bool:
        node = call.named_descendant_for_byte_range(place, place)
        while node and node != call and node.type not in FUNCTIONS:
            node = self._splitter.parents.get(node)
        return node != call

    def _is_reported_early(self, call: Node) -> bool:
        """A call that starts a statement or an initial value shares that breakpoint, which precedes the arguments."""
        plain = call.type == "new_expression" or call.children[0].type in _NAMES
        return plain and self._splitter.parents[call].type not in _OUTER_EXPRESSIONS

    def apply(self) -> None:
        """Mark the pieces that ran: those that were reached, made all of their calls, and did not fail."""
        pieces, tally = self._splitter.pieces, self._tally
        for place, failure in tally.failures.items():
            if isinstance(place, int) and not tally.ran(place) and (piece := self._splitter.owner(place)):
                piece.failure = "" if piece.node.type == "throw_statement" else piece.failure or failure
        for piece in pieces:
            if holder := self._splitter.holders.get(piece):
                piece.reached |= holder.reached
            elif _is_declaration(piece.node):
                piece.reached |= piece.parent.reached and self._entered(piece.node) if piece.parent else self.started
            piece.failure = piece.failure or self._import_failure(piece) or ("" if self.started else self._cause())
            piece.ran = piece.reached and not piece.failure and all(self._was_made(call, piece) for call in piece.calls)

    def _entered(self, node: Node) -> bool:
        """Whether the block that holds this declaration was entered, as its first other statement shows."""
        siblings = map(self._splitter.piece_of.get, self._splitter.parents[node].named_children)
        return next((one.reached for one in siblings if one and not _is_declaration(one.node)), True)

    def _cause(self) -> str:
        return next(iter(self._missing.values()), "")

    def _import_failure(self, piece: Piece) -> str:
        for call in piece.calls if self._missing else ():
            if call.children[0].type == "import":
                wanted = text_of(call.children[-1])
                return next((why for name, why in self._missing.items() if _may_name(wanted, name)), "")
        return ""

    def _was_made(self, call: Node, piece: Piece) -> bool:
        callee, arguments = call.children[0], call.child_by_field_name("arguments")
        if callee.type == "import":
            return True  # It has no breakpoint, so its piece must have been reached in some other way.
        if call.type == "new_expression" or (callee.type in _NAMES and call.child_count == 2):
            places = [call.start_byte, *([arguments.start_byte] if arguments and callee.type in _NAMES else [])]
        else:
            # V8 places a call at its last name, or at its bracket if that name is a keyword or there is none.
            name = callee.child_by_field_name("property") if call.child_count == 2 else None
            places = [node.start_byte for node in (name, arguments) if node]
        if not any(map(self._tally.ran, places)):
            return False
        if not self._is_reported_early(call) or call.start_byte in self._under_way:
            return True
        first, last = (bisect_left(self._exits, end) for end in (call.start_byte + 1, call.end_byte))
        # If an argument may have thrown, exited or waited for ever, the code after the call must show that it did not.
        return all(self._is_in_callback(place, call) for place in self._exits[first:last]) or self._completed(call)

    def _completed(self, node: Node) -> bool:
        piece_of = self._splitter.piece_of
        while parent := self._splitter.parents.get(node):
            if parent.type in FUNCTIONS:
                return any(end in self._function_ends for end in (parent.end_byte - 1, parent.end_byte))
            if parent.type == "try_statement" and node == parent.child_by_field_name("body"):
                handler = parent.child_by_field_name("handler")
                body = operands(handler.child_by_field_name("body")) if handler else []
                if handler and (not body or piece_of[handler].reached):
                    return False
            if parent.type in _BLOCKS:
                following = node.next_named_sibling
                while following and (following not in piece_of or _is_declaration(following)):
                    following = following.next_named_sibling
                if following:
                    return piece_of[following].reached
            node = parent
        return any(end >= len(self._splitter.source.data.rstrip()) - 1 for end in self._function_ends)


def _is_declaration(node: Node) -> bool:
    if node.type == "export_statement":
        inner = node.child_by_field_name("declaration") or node.child_by_field_name("value")
        return not inner or inner.type in FUNCTIONS or inner.type == "class" or _is_declaration(inner)
    if node.type == "variable_declaration":
        return not any(declarator.child_by_field_name("value") for declarator in operands(node))
    return node.type in _DECLARATIONS


def _may_name(arguments: str, missing: str) -> bool:
    """Whether `import(...)` with these arguments may be the one that asked for a missing package or file."""
    return arguments[1:2] not in "'\"" or posixpath.basename(missing) in arguments
