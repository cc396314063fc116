"""Reads the words of one shell command from its syntax tree."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from tree_sitter import Node

from skill_oracle.oracle.coverage.languages.shell.parser import raw, tree

SUBSTITUTIONS = ("command_substitution", "process_substitution")
_REDIRECTS = ("file_redirect", "heredoc_redirect", "herestring_redirect")
# Layout inside these is part of their meaning.
_VERBATIM = {"string", "concatenation", "expansion", "simple_expansion", "heredoc_body", "subscript", "ERROR"}
_AFTER_HEREDOC = {"pipeline", "&&", "||"}
_TERMINAL = re.compile(r"[12]?(>&[12-]|&?>>?/dev/(null|stdout|stderr))")


@dataclass(frozen=True)
class CommandWords:
    """A simple command, taken apart."""

    # Empty if the command has none, or if it is only known when the command runs.
    name: str
    arguments: Sequence[Node]
    # The assignments before its name.
    prefixes: Sequence[Node]
    redirects: Sequence[Node]
    # The streams that it redirects to a file or another command.
    captured: frozenset[str]
    to_stderr: bool


def parts(node: Node | None) -> list[Node]:
    """Return a node's children, without comments and without the commands that follow `<<END` on its line."""
    children = [child for child in node.children if child.type != "comment"] if node else []
    if node and node.type == "heredoc_redirect":
        right = node.child_by_field_name("right")
        return [child for child in children if child.type not in _AFTER_HEREDOC and child != right]
    return children


def split_at_line_ends(node: Node) -> list[list[Node]]:
    """Split a command at its line ends.

    The parser takes a line of several assignments for the start of the next line's command.
    """
    if node.type not in ("command", "variable_assignments"):
        return [[node]]
    lines, text, end = [list[Node]()], node.text or b"", 0
    for child in parts(node):
        if b"\n" in text[end : child.start_byte - node.start_byte].replace(b"\\\n", b""):
            lines.append([])
        lines[-1].append(child)
        end = child.end_byte - node.start_byte
    return lines if len(lines) > 1 else [[node]]


def descendants(nodes: Sequence[Node]) -> Iterator[Node]:
    stack = list(reversed(nodes))
    while stack:
        yield (node := stack.pop())
        stack += reversed(parts(node))


def substitutions_in(nodes: Sequence[Node]) -> Iterator[tuple[Node, str, int]]:
    """Yield a command's outermost substitutions, and the text in which the parser does not look for backticks.

    With each come the start of the expansion that may skip it, and the number of lines above its syntax tree.
    """
    stack = [(node, "", 0) for node in reversed(nodes)]
    is_quoted = False
    while stack:
        node, condition, rows = found = stack.pop()
        if node.type in SUBSTITUTIONS or (node.type in ("word", "regex", "heredoc_content") and "`" in raw(node)):
            yield found
        elif node.type == "heredoc_start":
            is_quoted = any(mark in raw(node) for mark in "'\"\\")
        elif node.type == "heredoc_body" and not is_quoted:
            # The parser misses a substitution that follows a line's indentation, and all backticks before the first.
            body = re.sub(r"(?m)^[ \t]+", "", raw(node))
            again = descendants([tree(f": <<END_OF_BODY\n$_ {body}\nEND_OF_BODY".encode())])
            children = next((one.children for one in again if one.type == "heredoc_body"), [])
            stack += [(child, condition, rows + node.start_point.row - 1) for child in reversed(children)]
        elif node.type != "heredoc_body":
            if not condition and node.type in ("expansion", "test_command"):
                condition = raw(node)[:200]
            stack += [(child, condition, rows) for child in reversed(parts(node))]


def spelling(nodes: Sequence[Node]) -> str:
    """Return the tokens, one space apart."""
    tokens, stack = [], list(reversed(nodes))
    joined = False
    while stack:
        node = stack.pop()
        if node.child_count and node.type not in _VERBATIM:
            stack += reversed(parts(node))
        elif node.type not in ("comment", ";"):
            assigns = node.type in ("=", "+=")
            tokens.append(raw(node) if joined or assigns else f" {raw(node)}")
            joined = node.type == "file_descriptor"
    return "".join(tokens).strip(" ")


def literal(node: Node) -> str | None:
    """Return the value of a word, or None if it expands something."""
    match node.type:
        case "word" | "number":
            return re.sub(r"\\(.)", r"\1", raw(node))
        case "raw_string":
            return raw(node)[1:-1]
        case "string" if all(child.type == "string_content" for child in node.named_children):
            return re.sub(r'\\([$`"\\])', r"\1", raw(node)[1:-1])
        case "concatenation" | "command_name":
            values = [literal(child) for child in node.children]
            return None if None in values else "".join(value or "" for value in values)
    return None


def words_of(nodes: Sequence[Node]) -> CommandWords:
    name, arguments, prefixes, redirects = "", [], [], []
    captured, to_stderr = set(), False
    stack = list(reversed(nodes))
    while stack:
        node = stack.pop()
        if node.type == "command":
            stack += reversed(parts(node))
        elif node.type == "variable_assignment":
            prefixes.append(node)
        elif node.type == "command_name":
            name = literal(node) or ""
        elif node.type == "file_redirect":
            # The parser takes the arguments that follow a redirection for more of its targets.
            more = node.children_by_field_name("destination")[1:]
            stack += reversed(more)
            redirects.append(node)
            text = "".join(raw(part) for part in parts(node)[: -len(more) or None])
            to_stderr |= text in (">&2", "1>&2", ">/dev/stderr")
            if text == "2>&1":
                captured.add("2>&1")
            elif not (_TERMINAL.fullmatch(text) or re.match(r"0?<(?!>)", text)):
                captured |= {"1"} if text.startswith(">") else {"1", "2"}
        elif node.type in _REDIRECTS:
            redirects.append(node)
            stack += [*node.children_by_field_name("argument"), *node.children_by_field_name("redirect")][::-1]
        else:
            arguments.append(node)
    return CommandWords(name, arguments, prefixes, redirects, frozenset(captured), to_stderr)
