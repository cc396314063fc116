"""Splits shell code into the commands that bash reports one by one."""

import hashlib
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from tree_sitter import Node

from skill_oracle.oracle.coverage.languages.shell.parser import check_closed, raw, tree
from skill_oracle.oracle.coverage.languages.shell.words import (
    SUBSTITUTIONS,
    CommandWords,
    literal,
    parts,
    spelling,
    split_at_line_ends,
    substitutions_in,
    words_of,
)
from skill_oracle.oracle.coverage.languages.statement import Unparsable

_DEEPEST = 100
_SIMPLE = {
    *("command", "declaration_command", "unset_command", "test_command"),
    *("variable_assignment", "variable_assignments"),
}
_COMPOUND = {
    *("program", "list", "pipeline", "negated_command", "redirected_statement", "subshell", "compound_statement"),
    *("do_group", "if_statement", "elif_clause", "else_clause", "while_statement", "for_statement"),
    *("c_style_for_statement", "case_statement", "case_item", "function_definition", "ERROR"),
}
_STRUCTURE = {
    *("if", "then", "elif", "else", "fi", "while", "until", "do", "done", "esac", ""),
    *("{", "}", "(", ")", "$(", "<(", ">(", ";", ";;", ";&", ";;&", "&", "&&", "||", "|", "|&", "!"),
}
# Where bash may start a new line when it prints a substitution.
_NEW_LINE = re.compile(r"\n|;;|\b(?:then|else|do|case)\b|\(\s*\)")
_BACKTICKS = re.compile(r"\\.|`((?:\\.|[^`\\])*)`", re.DOTALL)


@dataclass(frozen=True)
class ShellScope:
    """What surrounds a command."""

    context: str = ""
    depth: int = 0
    # The contexts of the branches, loops and subshells around it, within its function or trap.
    branches: tuple[str, ...] = ()
    function: str = ""
    # The streams that lead to a file or another command.
    captured: frozenset[str] = frozenset()
    # The lines that bash may give for it, where it does not count them as the file does.
    lines: tuple[int, int] | None = None
    # The line of the file on which the parsed text starts.
    start: int = 1
    trap: "ShellCommand | None" = None
    in_substitution: bool = False
    in_loop: bool = False
    damaged: bool = False

    def inside(self, header: str, *, branch: bool = True) -> "ShellScope":
        context = hashlib.sha256(f"{self.context} {header}".encode()).hexdigest()[:16]
        return replace(self, context=context, branches=(*self.branches, context) if branch else self.branches)


@dataclass(eq=False)
class ShellCommand:
    """A simple command, or the header of a `for` or `case`."""

    kind: Literal["simple", "header", "fragment"]
    nodes: Sequence[Node]
    words: CommandWords
    text: str
    scope: ShellScope
    previous: str
    first_line: int
    last_line: int
    ran: bool = False
    failure: str = ""
    # If it starts a statement, these are the commands of the statement before that one.
    follows: Sequence["ShellCommand"] = ()


@dataclass
class Script:
    """A file's commands, in the order in which bash would reach them, and the names of its functions."""

    commands: list[ShellCommand] = field(default_factory=list)
    functions: set[str] = field(default_factory=set)


def parse(source: bytes) -> Script:
    """Return the file's commands and functions. Raises Unparsable."""
    reader, root = _Reader(), tree(source)
    check_closed(root)
    reader.statement(root, ShellScope(), "")
    return reader.script


class _Reader:
    """Each method takes the text of the statement before its nodes, and returns that of their last one."""

    def __init__(self) -> None:
        self.script = Script()

    def block(self, nodes: Sequence[Node], scope: ShellScope, previous: str = "") -> str:
        loose: list[Node] = []
        earlier: list[ShellCommand] = []
        for node, following in zip(nodes, [*nodes[1:], None], strict=False):
            is_statement = node.type in _SIMPLE or (node.type in _COMPOUND and node.child_count > 0)
            if loose and (is_statement or node.start_point.row > loose[-1].end_point.row):
                previous, loose = self.fragment(loose, scope, previous), []
            if is_statement:
                in_background = following is not None and following.type == "&"
                start = len(self.script.commands)
                previous = self.statement(node, scope.inside("&") if in_background else scope, previous)
                if node.type != "function_definition" and (own := self.script.commands[start:]):
                    own[0].follows, earlier = earlier, own
            elif node.type != "comment":
                loose.append(node)
        return self.fragment(loose, scope, previous)

    def fragment(self, nodes: Sequence[Node], scope: ShellScope, previous: str) -> str:
        """Words that the parser could not place are kept, so that a change to them is still a change."""
        words = [index for index, node in enumerate(nodes) if raw(node) not in _STRUCTURE]
        nodes = nodes[words[0] : words[-1] + 1] if words else []
        return self.add("fragment", nodes, scope, previous).text if nodes else previous

    def statement(self, node: Node, scope: ShellScope, previous: str, redirects: Sequence[Node] = ()) -> str:
        if scope.depth > _DEEPEST:
            raise Unparsable(scope.start + node.start_point.row, f"it is nested more than {_DEEPEST} levels deep")
        scope = replace(scope, depth=scope.depth + 1, damaged=scope.damaged or node.is_error)
        children = node.children
        if node.type in _SIMPLE or (node.type == "compound_statement" and children[0].type == "(("):
            *earlier, last = split_at_line_ends(node)
            for nodes in earlier:
                previous = self.simple(nodes, scope, previous)
            return self.simple([*last, *redirects], scope, previous)
        if node.type == "redirected_statement":
            return self.redirected(node, scope, previous, redirects)
        if node.type in ("list", "pipeline", "negated_command"):
            return self.chain(node, scope, previous, redirects)
        if node.type == "function_definition":
            redirects = [*node.children_by_field_name("redirect"), *redirects]
        if redirects:
            scope = scope.inside(spelling(redirects), branch=False)
            # Bash has not yet moved on from the last command's line, which may be anywhere above.
            self.substitutions(redirects, replace(scope, lines=(1, scope.start + redirects[-1].end_point.row)))
            scope = replace(scope, captured=scope.captured | words_of(redirects).captured)
        return self.compound(node, scope, previous)

    def redirected(self, node: Node, scope: ShellScope, previous: str, outer: Sequence[Node]) -> str:
        body = node.child_by_field_name("body")
        redirects = [*(child for child in node.children if child != body), *outer]
        # The parser puts what follows `<<END` on its line inside the redirection.
        rest = [part for one in redirects if one.type == "heredoc_redirect" for part in one.children]
        rest = [part for part in rest if part not in parts(part.parent)] if not outer else []
        own = (
            replace(scope, captured=scope.captured | {"1"}) if rest and raw(rest[0])[0:2] not in ("&&", "||") else scope
        )
        text = self.statement(body, own, previous, redirects) if body else self.simple(redirects, own, previous)
        if not rest:
            return text
        lines = scope.lines or (scope.start + node.start_point.row, scope.start + node.end_point.row)
        return self.block(rest, replace(scope.inside(f"{text} {raw(rest[0])[:2]}"), lines=lines), text)

    def chain(self, node: Node, scope: ShellScope, previous: str, redirects: Sequence[Node]) -> str:
        """The parser gives the redirections of a chain's last command to the whole chain."""
        backwards: list[Node] = []
        while node.type == "list" and node.children[0].type == "list":
            backwards += reversed(node.children[1:])
            node = node.children[0]
        items = [item for item in (*node.children, *reversed(backwards)) if item.type != "comment"]
        link = scope
        for item, following in zip(items, [*items[1:], None], strict=True):
            if not item.is_named:
                branches = link.branches[: len(scope.branches)]
                link = replace(link, branches=branches).inside(f"{previous} {item.type}", branch=node.type == "list")
                continue
            piped = {"|": {"1"}, "|&": {"1", "2"}}.get(following.type if following else "", set())
            own = replace(link, captured=link.captured | piped)
            previous = self.statement(item, own, previous, () if following else redirects)
        # Guards tend to end alike, so a list is known by its conditions too.
        return {"negated_command": f"! {previous}", "list": f"{link.context} {previous}"}.get(node.type, previous)

    def compound(self, node: Node, scope: ShellScope, previous: str) -> str:
        children, body = node.children, node.child_by_field_name("body")
        match node.type:
            case "function_definition" if body:
                name = raw(node.child_by_field_name("name") or node)
                self.script.functions.add(name)
                self.statement(body, replace(scope.inside(f"{name} ()"), function=name, branches=(), in_loop=False), "")
                return previous
            case "if_statement" | "elif_clause" | "while_statement":
                end = next((i for i, child in enumerate(children) if child.type in ("then", "do_group")), len(children))
                header = spelling(children[:end])
                self.block(children[1:end], scope.inside(children[0].type, branch=False), previous)
                others = [child for child in children[end:] if child.type in ("elif_clause", "else_clause")]
                self.block([c for c in children[end:] if not c.type.endswith("_clause")], scope.inside(header))
                other = scope.inside(f"not {header}")
                for clause in others:
                    other = replace(other, branches=(*scope.branches, other.context))
                    other = other.inside(self.statement(clause, other, ""))
                return header
            case "for_statement" | "c_style_for_statement" | "case_statement":
                closers = ("do_group", "compound_statement", "case_item", "esac")
                end = next((i for i, child in enumerate(children) if child.type in closers), len(children))
                header = self.add("header", children[:end], scope, previous).text
                before = ""
                for child in children[end:]:
                    before = self.block([child], scope.inside(header), before)
                return header
            case "case_item":
                end = next((i for i, child in enumerate(children) if child.type == ")"), 0)
                pattern = spelling([child for child in children[:end] if child.type != "("])
                self.substitutions(children[:end], scope.inside("pattern"))
                # After `;&` or `;;&`, an arm also runs for the pattern before it.
                self.block(children[end:], scope.inside(f"{previous if previous.endswith('&') else ''} {pattern}"))
                return f"{pattern} {children[-1].type}"
            case "do_group":
                return self.block(children, replace(scope, in_loop=True), previous)
            case "subshell":
                return self.block(children, scope.inside("("), previous)
        return self.block(children, scope, previous)

    def simple(self, nodes: Sequence[Node], scope: ShellScope, previous: str) -> str:
        command = self.add("simple", nodes, scope, previous)
        name, arguments = command.words.name, [literal(word) for word in command.words.arguments]
        arguments = arguments[1:] if arguments[:1] == ["--"] else arguments
        codes = [argument for argument in arguments if argument is not None]
        code = None
        if name == "trap" and len(arguments) > 1 and arguments[0] and not arguments[0].startswith("-"):
            code = arguments[0]
        elif name == "eval" and codes == arguments:
            code = " ".join(codes)
        elif re.fullmatch(r"(.*/)?(ba)?sh", name):
            flags = (i for i, argument in enumerate(arguments[:-1]) if re.fullmatch(r"-[a-z]*c", argument or ""))
            code = next((arguments[i + 1] for i in flags), None)
        if code:
            inner = scope.inside(f"{name} {arguments[1:] if name == 'trap' else ''}")
            if name == "trap":
                inner = replace(inner, trap=command, branches=(), function="", in_loop=False)
            inner = replace(inner, captured=scope.captured | command.words.captured, in_substitution=False)
            self.embedded(code, command.first_line, command.last_line, inner)
        return command.text

    def embedded(self, code: str, first: int, last: int, scope: ShellScope) -> None:
        start, end = scope.lines or (first, last)
        self.statement(tree(code.encode()), replace(scope, start=first, lines=(start, end + code.count("\n"))), "")

    def add(
        self, kind: Literal["simple", "header", "fragment"], nodes: Sequence[Node], scope: ShellScope, previous: str
    ) -> ShellCommand:
        nodes = [node for node in nodes if node.type not in (";", "comment")] or nodes
        first = scope.start + nodes[0].start_point.row
        last = scope.start + nodes[-1].end_point.row - (nodes[-1].end_point.column == 0)
        command = ShellCommand(kind, nodes, words_of(nodes), spelling(nodes), scope, previous, first, max(first, last))
        self.script.commands.append(command)
        self.substitutions(nodes, scope)
        return command

    def substitutions(self, nodes: Sequence[Node], scope: ShellScope) -> None:
        for node, condition, rows in substitutions_in(nodes):
            # Bash prints a substitution anew, and counts its lines on from some line of the command around it.
            start, end = scope.lines or (scope.start + nodes[0].start_point.row, scope.start + nodes[-1].end_point.row)
            inner = replace(
                scope.inside(f"$( {condition}"),
                captured=scope.captured | {"1"},
                depth=scope.depth + 1,
                start=scope.start + rows,
                lines=(start, end + 3 * len(_NEW_LINE.findall(raw(node)))),
                in_substitution=True,
            )
            if node.type not in SUBSTITUTIONS or raw(node).lstrip(" $").startswith("`"):
                for code in filter(None, _BACKTICKS.findall(raw(node))):
                    self.embedded(re.sub(r"\\([$`\\])", r"\1", code), inner.start + node.start_point.row, end, inner)
            elif not re.fullmatch(r"\s*\$\(\s*<[^`(]*\)", raw(node)):
                self.block(node.children, inner)
