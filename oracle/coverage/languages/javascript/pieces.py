"""Splits JavaScript code into the pieces that run or do not."""

from collections.abc import Iterable

from tree_sitter import Node

from skill_oracle.oracle.coverage.languages.javascript.exemptions import FUNCTIONS, JavaScriptExemptions
from skill_oracle.oracle.coverage.languages.syntax import ParsedSource, Piece, Splitter, operands, text_of

_CLAUSES = {"else_clause", "catch_clause", "finally_clause", "switch_case", "switch_default"}
# Headers that do nothing themselves, unless they hold a call.
_PASSIVE = {*_CLAUSES, "try_statement", "labeled_statement", "statement_block"}
_NAMED = {"function_declaration", "generator_function_declaration", "class_declaration", "method_definition"}
# The field that holds a compound statement's body, which need not be in braces.
_BODIES = {
    **dict.fromkeys(("for_statement", "for_in_statement", "while_statement", "do_statement"), "body"),
    **dict.fromkeys(("with_statement", "labeled_statement", "switch_case", "switch_default"), "body"),
    "if_statement": "consequence",
}
_SHORT_CIRCUITS = {"&&", "||", "??", "&&=", "||=", "??="}


class JavaScriptSplitter(Splitter):
    """Splits JavaScript code into pieces."""

    CALLS = frozenset({"call_expression", "new_expression"})
    TOKENS = frozenset({"string", "regex"})

    def __init__(self, source: ParsedSource) -> None:
        super().__init__(source)
        self._exemptions = JavaScriptExemptions(source)
        self.parents = {child: node for node in source.nodes for child in node.named_children}
        self.piece_of: dict[Node, Piece] = {}
        # For each method, the piece whose class or object holds it.
        self.holders: dict[Piece, Piece] = {}

    def block(self, nodes: Iterable[Node], parent: Piece | None) -> None:
        previous = None
        for node in nodes:
            if not _does_nothing(node):
                previous = self._statement(node, parent, previous)

    def _statement(self, node: Node, parent: Piece | None, previous: Piece | None) -> Piece:
        piece = self.piece_of[node] = self.open(node, parent, previous)
        piece.name = _name(node)
        piece.exempt = self._exemptions.is_exempt(node)
        if node.type == "statement_block":
            piece.tokens.append("{")
            self.block(operands(node), piece)
        else:
            self.take(node, piece)
        piece.exempt |= node.type in _PASSIVE and not piece.calls
        return piece

    def visit(self, node: Node, piece: Piece) -> None:
        parent = self.parents.get(node)
        if piece.is_part and node == piece.node and piece.parent:
            piece.exempt = piece.parent.exempt or self._exemptions.is_exempt(node)
        if node.type == "statement_block":
            self.block(operands(node), piece)
        elif node.type in _CLAUSES:
            self._statement(node, piece, None).guards = int(not _is_fallen_into(node))
        elif node.type == "method_definition":
            # A new member of an object must not change the context of the other members' statements.
            self.holders[self._statement(node, piece if piece.name else piece.parent, None)] = piece
        elif (
            parent and parent.type in ("switch_case", "switch_default") and node != parent.child_by_field_name("value")
        ):
            last = self.piece_of.get(_before(node))
            if not _does_nothing(node):
                self._statement(node, piece, last)
        elif parent and (parent.type == "else_clause" or _is_body(node, parent)):
            self.block([node], piece)
        else:
            self.take(node, piece)

    def skippable(self, node: Node) -> Iterable[Node | None]:
        field = node.child_by_field_name
        if node.type in ("binary_expression", "augmented_assignment_expression"):
            return [field("right")] if text_of(field("operator")) in _SHORT_CIRCUITS else []
        if node.type == "ternary_expression":
            return [field("consequence"), field("alternative")]
        if node.type in ("assignment_pattern", "object_assignment_pattern"):
            return [field("right")]
        if node.type == "field_definition":
            return [field("value")]
        if node.type == "arrow_function" and (body := field("body")) and body.type != "statement_block":
            return [body]
        return ()


def _is_body(node: Node, parent: Node) -> bool:
    return parent.type in _BODIES and node == parent.child_by_field_name(_BODIES[parent.type])


def _before(node: Node) -> Node:
    before = node.prev_named_sibling
    while before and _does_nothing(before):
        before = before.prev_named_sibling
    return before or node


def _is_fallen_into(clause: Node) -> bool:
    """Tell whether this is a `case` into which the one before it runs on."""
    if not clause.type.startswith("switch_") or (last := _before(clause)) == clause:
        return False
    while last.type in ("switch_case", "switch_default", "statement_block") and operands(last):
        last = operands(last)[-1]
    return last.type not in ("break_statement", "continue_statement", "return_statement", "throw_statement")


def _does_nothing(node: Node) -> bool:
    if node.type == "expression_statement":
        return node.named_children[0].type == "string" and len(operands(node)) == 1
    return node.is_extra or node.type in ("empty_statement", "hash_bang_line", "debugger_statement")


def _name(node: Node) -> str:
    """Return the name of the function or class that a statement defines, if it defines just one."""
    node = node.child_by_field_name("declaration") or node
    if node.type in ("lexical_declaration", "variable_declaration") and len(declarators := operands(node)) == 1:
        value = declarators[0].child_by_field_name("value")
        return text_of(declarators[0].child_by_field_name("name")) if value and value.type in FUNCTIONS else ""
    return text_of(node.child_by_field_name("name")) if node.type in _NAMED else ""
