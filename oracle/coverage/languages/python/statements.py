"""The statements of Python code, and which of them ran.

`sandbox/world/coverage_hooks/python_reporter.py` describes the reports."""

from collections import Counter
from collections.abc import Iterable, Sequence
from importlib.util import decode_source

import tree_sitter_python
from tree_sitter import Language, Node

from skill_oracle.oracle.coverage.languages.python.exemptions import PythonExemptions
from skill_oracle.oracle.coverage.languages.statement import Statement, Unparsable
from skill_oracle.oracle.coverage.languages.syntax import ParsedSource, Piece, Splitter, operands, text_of
from skill_oracle.oracle.coverage.languages.tally import SPAWN, Tally, points
from skill_oracle.v1.trace_pb2 import CodeRun

_LANGUAGE = Language(tree_sitter_python.language())
_CLAUSES = {"elif_clause", "else_clause", "except_clause", "except_group_clause", "finally_clause"}
# Headers that do nothing themselves, unless they hold a call.
_PASSIVE = {*_CLAUSES, "try_statement", "case_clause"} - {"elif_clause"}
_DECLARATIONS = {"pass_statement", "global_statement", "nonlocal_statement"}
_CONSTANTS = {"string", "concatenated_string", "ellipsis", "integer", "float", "none", "true", "false"}
_COMPREHENSIONS = {"list_comprehension", "set_comprehension", "dictionary_comprehension", "generator_expression"}


def statements(source: bytes, runs: Sequence[CodeRun] = ()) -> list[Statement]:
    """Return a file's statements. `runs` are the reports about it, with one entry for each time that one was made."""
    try:
        data = decode_source(source).encode()
    except (SyntaxError, ValueError, LookupError) as error:
        raise Unparsable(1, f"Python cannot decode it ({error})") from None
    splitter = PythonSplitter(ParsedSource(_LANGUAGE, data))
    splitter.block(splitter.source.root, None)
    _apply(runs, splitter)
    started = any(run.text.startswith("@") for run in runs)
    if runs and not started:
        # The file was not watched, and the report says why.
        for piece in splitter.pieces:
            piece.failure = runs[0].failure
    return splitter.statements(started)


class PythonSplitter(Splitter):
    """Splits Python code into pieces."""

    CALLS = frozenset({"call"})
    TOKENS = frozenset({"string_content"})

    def __init__(self, source: ParsedSource) -> None:
        super().__init__(source)
        self._exemptions = PythonExemptions(source)
        self._branches: Counter[Piece] = Counter()
        self._lazy_annotations = any(
            node.type == "future_import_statement" and "annotations" in text_of(node) for node in source.root.children
        )

    def block(self, node: Node, parent: Piece | None) -> None:
        previous = None
        for child in operands(node):
            if not _compiles_to_nothing(child):
                previous = self._statement(child, parent, None if child.type == "case_clause" else previous)

    def _statement(self, node: Node, parent: Piece | None, previous: Piece | None) -> Piece:
        piece = self.open(node, parent, previous)
        definition = node.child_by_field_name("definition") or node
        if definition.type in ("function_definition", "class_definition"):
            piece.name = text_of(definition.child_by_field_name("name"))
        first_part = len(self.pieces)
        piece.exempt = self._exemptions.is_exempt(node) or self._is_for_type_checkers(node, parent)
        self.take(node, piece)
        piece.exempt |= node.type in _PASSIVE and not piece.calls
        if node.type.endswith("_statement") and node.children[-1].type not in ("block", *_CLAUSES):
            for part in self.pieces[first_part:]:
                message = node.type == "assert_statement" and part.node == operands(node)[-1] != operands(node)[0]
                part.exempt = (
                    (part.parent is not None and part.parent.exempt)
                    or self._exemptions.is_exempt(part.node)
                    or (message and self._exemptions.is_message(part.node))
                )
        return piece

    def _is_for_type_checkers(self, node: Node, parent: Piece | None) -> bool:
        if node.type == "expression_statement" and (inner := node.children[0]).type == "assignment":
            return not inner.child_by_field_name("right") and not self.holds_call(inner)
        return (
            parent is not None
            and parent.tokens in (["if", "TYPE_CHECKING", ":"], ["if", "typing", ".", "TYPE_CHECKING", ":"])
            and not self._exemptions.is_rebound(parent.tokens[1])
            and node.type in ("import_statement", "import_from_statement", "expression_statement")
            and not self.holds_call(node)
        )

    def visit(self, node: Node, piece: Piece) -> None:
        if node.type == "block":
            self.block(node, piece)
        elif node.type in _CLAUSES:
            self._statement(node, piece, None).guards = self._branches[piece]
            self._branches[piece] += node.type == "elif_clause"
        else:
            calls = len(piece.calls)
            self.take(node, piece)
            if node.type == "type" and self._lazy_annotations:
                del piece.calls[calls:]
            elif node.type == "call" and node.children[0].text == b"super" and not self._exemptions.is_rebound("super"):
                del piece.calls[calls]  # The compiler makes no call of it.

    def skippable(self, node: Node) -> Iterable[Node | None]:
        if node.type in ("boolean_operator", "assert_statement"):
            return operands(node)[1:]
        if node.type == "conditional_expression":
            return operands(node)[::2]
        if node.type == "comparison_operator":
            return operands(node)[2:]
        if node.type == "lambda":
            return [node.child_by_field_name("body")]
        if node.type in _COMPREHENSIONS:
            element, _, *later_clauses = operands(node)
            return [element, *later_clauses]
        return ()


def _compiles_to_nothing(node: Node) -> bool:
    if node.type != "expression_statement":
        return node.type in _DECLARATIONS
    strings = [one for child in operands(node) for one in (child, *child.named_children)]
    return all(child.type in _CONSTANTS for child in operands(node)) and not any(
        part.type == "interpolation" for string in strings for part in string.named_children
    )


def _apply(runs: Sequence[CodeRun], splitter: PythonSplitter) -> None:
    """Mark the pieces that ran: those that were reached, made all of their calls, and did not fail."""
    source, tally = splitter.source, Tally()
    calls = {call.end_byte: call for piece in splitter.pieces for call in piece.calls}
    for run in runs:
        for point in points(run):
            splitter.reach(offset := source.offset(*point))
            tally.reach(offset)
        start, call = source.offset(run.line, run.column), calls.get(source.offset(run.end_line, run.end_column))
        # Python starts a method call at the method's name if that is on a later line. What only ends where a call does,
        # such as a class, or a generator that is the call's one argument, is not that call.
        place = call if call and call.start_byte <= start < call.children[-1].start_byte else start
        if run.text == SPAWN:
            tally.spawn(place, run.failure)
            continue
        if run.text.startswith("@") and place is call:
            tally.reach(place)
        if run.failure and (place is call or not run.text.startswith("@")):
            tally.fail(place, run.failure)
    for failed, failure in tally.failures.items():
        if isinstance(failed, int) and not tally.ran(failed) and (piece := splitter.owner(failed)):
            # Raising an exception is the purpose of these two statements, so it is not a failure.
            piece.failure = "" if piece.node.type in ("raise_statement", "assert_statement") else failure
    for piece in splitter.pieces:
        missed = [call for call in piece.calls if not tally.ran(call)]
        piece.failure = next(filter(None, map(tally.failures.get, missed)), piece.failure)
        piece.ran = piece.reached and not missed and not piece.failure
