"""Parses shell code with tree-sitter, and works around what its grammar reads differently from bash."""

import re

import tree_sitter_bash
from tree_sitter import Language, Node, Parser

from skill_oracle.oracle.coverage.languages.statement import Unparsable

_LANGUAGE = Language(tree_sitter_bash.language())
# Private-use characters, which the grammar takes for letters, stand for a `[` and a backslash while it parses.
_BRACKET, _BACKSLASH = "\ue000", "\ue001"
_REWRITES = [
    (re.compile(f"[{_BRACKET}{_BACKSLASH}]"), lambda found: ascii(found[0])[1:-1]),
    # It reads `[ ... ]` as an expression, in which the `/` of `[ -d / ]` divides.
    (re.compile(r"(?<![^\s;&|(`])\[(?=[ \t])"), lambda _: _BRACKET),
    # It joins a line such as `\rm x` to the line before.
    (re.compile(r"(?<=\n)\\(?=\w)"), lambda _: _BACKSLASH),
    # It does not know that `time` may stand before a compound command.
    (re.compile(r"(?m)(^[ \t]*|[;&] )time +(?=[{(]|(for|while|if) )"), lambda found: found[1]),
    # It ends a heredoc's delimiter only at a space.
    (re.compile(r"""(?<!<)<<-? ?['"]?\w+['"]?(?=[;&|>])"""), lambda found: f"{found[0]} "),
]
_OPENERS = {"if", "do", "case", "{", "(", "$(", '"'}
_CLOSERS = {"fi", "done", "esac", "}", ")", '"'}


def tree(source: bytes) -> Node:
    text = source.decode(errors="surrogateescape")
    for pattern, rewrite in _REWRITES:
        text = pattern.sub(rewrite, text)
    return Parser(_LANGUAGE).parse(f"{text}\n".encode(errors="surrogateescape")).root_node


def raw(node: Node) -> str:
    """Return a node's text."""
    return (node.text or b"").decode(errors="backslashreplace").replace(_BRACKET, "[").replace(_BACKSLASH, "\\")


def check_closed(root: Node) -> None:
    """Raise Unparsable if the file ends inside a quote or a block. Other errors may be the grammar's own."""
    node = root
    while node.has_error and node.children and not node.is_error:
        node = node.children[-1]
    is_open = node.is_error and (
        raw(node).lstrip().startswith("'") or any(child.type in _OPENERS for child in node.children)
    )
    if (is_open and "<<" not in raw(node)) or (node.is_missing and node.type in _CLOSERS):
        raise Unparsable(node.start_point.row + 1, "a quote or a block is not closed")
