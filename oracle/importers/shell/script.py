"""Walks a script's syntax tree and records what it asks for. Every branch counts as taken."""

import dataclasses
import functools
import re
from collections.abc import Sequence

import tree_sitter_bash
from tree_sitter import Language, Node, Parser

from skill_oracle.oracle.importers.log.timeline import Timeline, unknown
from skill_oracle.oracle.importers.shell.commands import Commands, Scope, Streams
from skill_oracle.oracle.importers.shell.effects import Effects
from skill_oracle.oracle.importers.shell.words import Words, source
from skill_oracle.v1.trace_pb2 import FILE_OP_PROBE

__all__ = ["Scope", "Shell"]

_REDIRECTS = ("file_redirect", "heredoc_redirect", "herestring_redirect")
_WORDS = (
    *("word", "string", "raw_string", "concatenation", "expansion", "simple_expansion"),
    *("command_substitution", "process_substitution"),
)
_MOST_STEPS = 20_000


class _TooLong(Exception):
    pass


@functools.cache
def _bash() -> Language:
    return Language(tree_sitter_bash.language())


class Shell:
    """Parses shell scripts, and adds the events that they imply to a timeline."""

    def __init__(self, events: Timeline) -> None:
        self._events, self._commands = events, Commands(events, self._script)
        self._steps = 0

    def call(self, script: str, scope: Scope) -> None:
        self._steps = 0
        try:
            self._script(script, scope, Streams())
        except (_TooLong, RecursionError):
            self._events.gap(f"This shell is too long or too deeply nested to follow: {script[:80]}")

    def _script(self, script: str, scope: Scope, streams: Streams) -> None:
        self._steps += len(script) // 256
        # Join a line that is continued inside a word, which the parser would read as two words.
        root = Parser(_bash()).parse(re.sub(r"(?<=\w)\\\n(?=\w)", "", script).encode() + b"\n").root_node
        if root.has_error:
            self._events.gap(f"This shell could not be parsed: {script[:80]}")
        self._walk(root, scope, streams)

    def _words(self, scope: Scope, streams: Streams) -> Words:
        scope.variables["PWD"] = scope.cwd
        return Words(scope.variables, lambda node: self._substitute(node, scope, streams))

    def _substitute(self, node: Node, scope: Scope, streams: Streams) -> str:
        as_file, text = node.type == "process_substitution", source(node).strip()
        pipe = f"/proc/self/fd/{self._events.serial()}" if as_file else self._commands.pipe()
        inner = Streams(pipe, streams.stdout) if text.startswith(">") else Streams(streams.stdin, pipe)
        subshell = scope.copy()
        for child in node.named_children:
            self._walk(child, subshell, inner)
        if not node.children:
            # Inside `${…}` the parser may leave a substitution as plain text.
            self._script(f': "{text}"', subshell, inner)
        if as_file:
            return pipe
        if pipe in self._events.texts:
            return self._events.texts[pipe].rstrip("\n")
        self._commands.outputs[unknown(text)] = pipe
        return unknown(text)

    def _walk(self, node: Node, scope: Scope, streams: Streams, redirects: Sequence[Node] = ()) -> None:
        self._steps += 1
        if self._steps > _MOST_STEPS:
            raise _TooLong
        kind, children = node.type, [child for child in node.named_children if child.type != "comment"]
        if kind == "redirected_statement":
            self._redirected(node, scope, streams, redirects)
        elif kind == "command":
            self._command(node, scope, streams, redirects)
        # The parser attaches the last command's redirections to the whole list or pipeline.
        elif kind == "pipeline":
            stdin = streams.stdin
            self._events.shows_success &= all(child.type != "|&" for child in node.children)
            for child in children[:-1]:
                pipe = self._commands.pipe()
                self._walk(child, scope.copy(), Streams(stdin, pipe))
                stdin = pipe
            self._walk(children[-1], scope.copy(), Streams(stdin, streams.stdout), redirects)
        elif kind in ("list", "negated_command"):
            for child in children:
                self._walk(child, scope, streams, redirects if child is children[-1] else ())
        elif kind in _REDIRECTS:
            self._redirect([node], scope, streams)
        else:
            self._compound(node, children, scope, self._redirect(redirects, scope, streams)[0])

    def _compound(self, node: Node, children: list[Node], scope: Scope, streams: Streams) -> None:
        kind, words = node.type, self._words(scope, streams)
        if kind == "variable_assignment":
            scope.variables.update([self._assignment(node, words)])
        elif kind == "function_definition":
            scope.functions[source(children[0])] = source(node.child_by_field_name("body") or children[-1])
        elif kind == "for_statement":
            values = [word for value in node.children_by_field_name("value") for word in words.many(value)]
            for value in values or [unknown("$@")]:
                scope.variables[source(children[0])] = value
                self._walk(children[-1], scope, streams)
        elif kind == "unary_expression" and re.fullmatch("-[edfrs]", source(children[0])):
            Effects(self._events, scope.process, scope.cwd).touch(FILE_OP_PROBE, words.one(children[-1]))
        elif kind in _WORDS:
            words.one(node)
        else:
            scope = scope.copy() if kind == "subshell" else scope
            for child in children:
                self._walk(child, scope, streams)
            if kind == "declaration_command" and source(node).startswith(("export", "declare -x")):
                scope.exported |= {source(child).partition("=")[0] for child in children}
            elif kind == "unset_command":
                scope.variables.update((source(child), "") for child in children)
                scope.exported -= set(map(source, children))

    def _assignment(self, node: Node, words: Words) -> tuple[str, str]:
        name, value = source(node.children[0]), node.child_by_field_name("value")
        text = words.one(value) if value else ""
        return name, unknown(source(node)) if source(node.children[1]) == "+=" else text

    def _redirected(self, node: Node, scope: Scope, streams: Streams, outer: Sequence[Node]) -> None:
        redirects = [child for child in node.named_children if child.type in _REDIRECTS]
        # The parser puts whatever follows `<<EOF` on the same line inside the here-document's node.
        inside = [child for one in redirects if one.type == "heredoc_redirect" for child in one.named_children]
        redirects += [child for child in inside if child.type in _REDIRECTS]
        following = [right for one in redirects for right in one.children_by_field_name("right")]
        piped = [child for child in inside if child.type == "pipeline" and child not in following]
        first = dataclasses.replace(streams, stdout=self._commands.pipe()) if piped else streams
        if body := node.child_by_field_name("body"):
            self._walk(body, scope, first, [*redirects, *outer])
        else:
            self._redirect([*redirects, *outer], scope, first)
        for child in piped:
            self._walk(child, scope, Streams(first.stdout, streams.stdout))
        for child in following:
            self._walk(child, scope, streams)

    def _redirect(self, redirects: Sequence[Node], scope: Scope, streams: Streams) -> tuple[Streams, list[str]]:
        """Apply the redirections. Return the new streams, and any arguments that follow a redirection."""
        words, effects = self._words(scope, streams), Effects(self._events, scope.process, scope.cwd)
        stdin, stdout, more = streams.stdin, streams.stdout, list[str]()
        for node in redirects:
            if node.type != "file_redirect":
                stdin = self._commands.pipe()
                self._events.texts[stdin] = self._here(node, words, scope)
                more += [word for one in node.children_by_field_name("argument") for word in words.many(one)]
                continue
            targets = [word for one in node.children_by_field_name("destination") for word in words.many(one)]
            operator = next(source(child) for child in node.children if not child.is_named)
            if re.match(r"2|&|>&", source(node)):
                # From here on, an error may be missing from the call's result.
                self._events.shows_success = False
            more += targets[0 if operator.endswith("-") else 1 :]
            if not targets or operator.endswith("-") or (operator.endswith("&") and targets[0].isdecimal()):
                continue
            if operator.startswith("<"):
                effects.read(targets[0])
                stdin = effects.path(targets[0])
            else:
                effects.write(targets[0], replaces=not operator.endswith(">>"))
                if not re.match(r"[02-9]", source(node)):
                    stdout = effects.path(targets[0])
        return Streams(stdin, stdout), more

    def _here(self, node: Node, words: Words, scope: Scope) -> str:
        if node.type == "herestring_redirect":
            return words.one(node.named_children[-1]) + "\n"
        parts = {child.type: child for child in node.children}
        if not (body := parts.get("heredoc_body")):
            return ""
        if re.search(r"""['"\\]""", source(parts.get("heredoc_start", body))):
            return source(body)
        # The parser does not look for backquotes in a here-document.
        for script in re.findall(r"(?<!\\)`([^`]*)`", source(body)):
            self._script(script, scope.copy(), Streams())
        if len(re.findall(r"(?<!\\)\$\(", source(body))) > sum(source(one).count("$(") for one in body.named_children):
            self._events.gap(f"This here-document could not be parsed: {source(body)[:80]}")
        return words.quoted(body)

    def _command(self, node: Node, scope: Scope, streams: Streams, outer: Sequence[Node]) -> None:
        words, env, argv, redirects = self._words(scope, streams), dict[str, str](), list[str](), []
        for child in node.children:
            if child.type == "variable_assignment":
                env.update([self._assignment(child, words)])
            elif child.type in _REDIRECTS:
                redirects.append(child)
            elif child.type in ("subshell", "ERROR"):
                self._walk(child, scope, streams)
            else:
                argv += words.many(child)
        streams, more = self._redirect([*redirects, *outer], scope, streams)
        self._commands.run([*argv, *more], env, scope, streams)
