"""What the runbook needs to know of a piece of shell code before it runs it."""

import itertools
import posixpath
import re
import shlex
from collections.abc import Iterator

import tree_sitter_bash
from tree_sitter import Language, Node, Parser

_BASH = Language(tree_sitter_bash.language())


def parse(script: str) -> Node:
    """Return the syntax tree. Each character becomes one byte, so that a node's offsets are also the script's."""
    return Parser(_BASH).parse(re.sub(r"[^\x01-\x7f]", "x", script).encode()).root_node


def text_of(node: Node | None) -> str:
    return node.text.decode() if node and node.text else ""


def line_at(script: str, offset: int) -> int:
    return script.count("\n", 0, offset) + 1


def descendants(root: Node) -> Iterator[Node]:
    """Yield the node and all below it, in the order of the text."""
    waiting = [root]
    while waiting:
        yield (node := waiting.pop())
        waiting += reversed(node.children)


def ancestors(node: Node | None) -> Iterator[Node]:
    """Yield the node and its nearest ancestors. The number is limited, as finding a parent is slow in a deep tree."""
    for _ in range(8):
        if node:
            yield node
            node = node.parent


def commands(script: str) -> Iterator[list[str]]:
    """Yield the words of each simple command, without quotes, assignments or redirections."""
    for node in descendants(parse(script)):
        if node.type == "command" and (name := node.child_by_field_name("name")):
            words = (name, *node.children_by_field_name("argument"))
            yield [re.sub("[\"']", "", script[word.start_byte : word.end_byte]) for word in words]


def words_of(line: str) -> tuple[str, ...]:
    """Return a value that is equal for two command lines that differ only in quotes, spaces and comments."""
    try:
        return tuple(shlex.split(line.replace("\\\n", ""), comments=True))
    except ValueError:
        return (line,)


def program_of(node: Node | None) -> str:
    """Return the name of the innermost command that holds this node."""
    command = next((one for one in ancestors(node) if one.type == "command"), None)
    return posixpath.basename(text_of(command.child_by_field_name("name"))) if command else ""


def first_line_of_statement(script: str, root: Node, offset: int) -> int:
    """Return the last line before which the script can be cut without running the statement at `offset`."""
    cut = script.rfind("\n", 0, offset) + 1
    for statement in reversed(root.children):
        if statement.start_byte < cut < statement.end_byte:
            cut = script.rfind("\n", 0, statement.start_byte) + 1
    return line_at(script, cut)


def syntax_error(root: Node) -> Node | None:
    return next(filter(_is_invalid, descendants(root)), None)


def _is_invalid(node: Node) -> bool:
    # The grammar takes `print(1)` and a stray `fi` for commands, and bash does not.
    if node.type == "command":
        name, has_parentheses = program_of(node), any(child.type == "subshell" for child in node.children)
        return name in ("then", "else", "elif", "fi", "do", "done", "esac", "}") or (has_parentheses and name != "time")
    return node.is_error or node.is_missing


def lines_that_handle_cd(script: str) -> list[int]:
    """Return the lines on which the script tests whether `cd` worked, or on which `cd` needs no operand."""
    lines: dict[int, bool] = {}
    waiting = [(parse(script), False)]
    while waiting:
        node, tested = waiting.pop()
        if node.type == "command" and program_of(node) in ("cd", "pushd"):
            handled = tested or not node.child_by_field_name("argument")
            for line in range(line_at(script, node.start_byte), line_at(script, node.end_byte) + 1):
                lines[line] = lines.get(line, True) and handled
        is_condition = node.type in ("if_statement", "elif_clause", "while_statement", "negated_command")
        passes_on = tested and node.type in ("list", "redirected_statement")
        for child, following in itertools.zip_longest(node.children, node.children[1:]):
            is_condition &= child.type not in ("then", "do_group")
            waiting.append((child, is_condition or passes_on or bool(following and following.type == "||")))
    return sorted(line for line, handled in lines.items() if handled)


def assigned_variables(script: str) -> set[str]:
    return set(re.findall(r"(?<![\w-])([A-Za-z_]\w*)=", script))


def folder_variables_used(script: str) -> set[str]:
    """Return the variables that start a path, as in `$OUT/log`. Unset, they make it start at the root."""
    return set(re.findall(r'\$\{?([A-Za-z_]\w*)\}?"?/', script))
