"""Finds the tokens that a formatter adds, drops or respells, in Python and JavaScript."""

import re
from collections.abc import Iterable, Iterator

from tree_sitter import Node

_LISTS = frozenset(
    "argument_list parameters list dictionary set tuple import_from_statement "
    "arguments formal_parameters array object object_pattern named_imports export_clause".split()
)
# These take a whole expression, so brackets around that group nothing.
_WHOLE = frozenset(
    "assignment augmented_assignment keyword_argument assert_statement elif_clause if_statement while_statement "
    "return_statement pair variable_declarator assignment_expression".split()
)
_DOUBLE_QUOTED = re.compile(rb'\w*"[^\']*')


def spellings(nodes: Iterable[Node]) -> dict[int, str]:
    """Return the text by which each such token is compared, by its offset. It is empty for one that is left out."""
    return {token.start_byte: text for node in nodes for token, text in _of(node)}


def _of(node: Node) -> Iterator[tuple[Node, str]]:
    kind = node.type
    if kind == "string" and _DOUBLE_QUOTED.fullmatch(node.text or b""):
        # A JavaScript string is one token.
        for token in (node.children[0], node.children[-1]) if node.children[0].is_named else (node,):
            yield token, (token.text or b"").decode(errors="replace").replace('"', "'")
    elif kind == "arrow_function" and (name := node.child_by_field_name("parameter")):
        yield name, f"( {(name.text or b'').decode(errors='replace')} )"
    elif kind in _LISTS:
        tokens = _children(node)
        # The comma makes a tuple of one, and in JavaScript a second one leaves a hole.
        is_long = len(tokens) > (4 if kind == "tuple" else 3)
        if is_long and tokens[-2].type == "," and tokens[-3].is_named and not tokens[-1].is_named:
            yield tokens[-2], ""
        if kind == "import_from_statement":
            yield from ((token, "") for token in tokens if token.type in ("(", ")"))
    elif kind in _WHOLE:
        for child in node.named_children:
            if child.type == "parenthesized_expression" and _children(child)[1].type != "sequence_expression":
                yield from ((child.children[0], ""), (child.children[-1], ""))


def _children(node: Node) -> list[Node]:
    return [child for child in node.children if not child.is_extra]
