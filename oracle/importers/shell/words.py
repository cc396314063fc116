"""Expands the shell's words as far as the script itself gives their values."""

import codecs
import re
import warnings
from collections.abc import Callable, Mapping

from tree_sitter import Node

from skill_oracle.oracle.importers.log.timeline import UNKNOWN, clean, unknown

_BRACES = re.compile(r"\{([^{}]*,[^{}]*)\}")
_VARIABLE = re.compile(r"\$(\w+|[@*])|\$\{(\w+|[@*])(?:\[[@*]\])?(?::?[-=]([^$`]*)|:?\?[^$`]*)?\}")
_SUBSTITUTIONS = ("command_substitution", "process_substitution")
_EXPANSIONS = ("simple_expansion", "expansion", "arithmetic_expansion", *_SUBSTITUTIONS)
# _HIDE replaces `{`, `,` and `}` in quoted text so that brace expansion skips them, and _SHOW restores them. _BREAK
# separates the words of an unquoted value.
_HIDE, _SHOW, _BREAK = str.maketrans("{,}", "\ud800\ud801\ud802"), str.maketrans("\ud800\ud801\ud802", "{,}"), "\ud803"
_MOST_WORDS, _MOST_TEXT = 256, 2**18


def source(node: Node) -> str:
    return (node.text or b"").decode(errors="replace")


def unescape(text: str) -> str:
    """Expand backslash escapes, as `$'…'`, printf and `echo -e` do."""
    with warnings.catch_warnings(action="ignore"):
        try:
            return clean(codecs.decode(text.encode("latin-1", "backslashreplace"), "unicode_escape"))
        except UnicodeError:
            return unknown(text)


class Words:
    """Expands quotes, variables, braces and command substitutions in the words of a script."""

    def __init__(self, variables: Mapping[str, str], substitute: Callable[[Node], str]) -> None:
        self._variables, self._substitute = variables, substitute

    def one(self, node: Node) -> str:
        return self._expand(node, first=True).replace(_BREAK, " ").translate(_SHOW)

    def many(self, node: Node) -> list[str]:
        text = self._expand(node, first=True)
        todo, done = [text], list[str]()
        while todo:
            word = todo.pop()
            if not (braces := _BRACES.search(word)):
                done += [part for part in word.split(_BREAK) if part]
            elif len(todo) + len(done) > _MOST_WORDS:
                return [unknown(source(node))]
            else:
                todo += [word[: braces.start()] + one + word[braces.end() :] for one in braces[1].split(",")[::-1]]
        return [word.translate(_SHOW) for word in done] or ([] if node.type in _EXPANSIONS else [""])

    def quoted(self, node: Node, trim: int = 0) -> str:
        """Expand the inside of double quotes, or a here-document."""
        data, at, parts = node.text or b"", trim, []
        for child in node.named_children:
            if child.type in _EXPANSIONS:
                # The parser counts the space before an expansion as part of it.
                start = child.end_byte - len((child.text or b"").lstrip()) - node.start_byte
                parts += [_unquote(data[at:start]), self._value(child)]
                at = child.end_byte - node.start_byte
        text = "".join([*parts, _unquote(data[at : len(data) - trim])])
        return text if len(text) < _MOST_TEXT else unknown(source(node))

    def _expand(self, node: Node, *, first: bool = False) -> str:
        kind, text = node.type, source(node)
        if kind == "raw_string":
            return text[1:-1].translate(_HIDE)
        if kind == "ansi_c_string":
            return unescape(text[2:-1]).translate(_HIDE)
        if kind == "string" and not re.fullmatch(r'"\$(@|\{@\}|\{\w+\[@\]\})"', text):
            return self.quoted(node, 1).translate(_HIDE)
        if kind in _EXPANSIONS:
            value = self._value(node).translate(_HIDE)
            return value if UNKNOWN in value else re.sub(r"\s+", _BREAK, value)
        if kind == "array":
            return _BREAK.join(self._expand(child, first=True) for child in node.named_children)
        if kind in ("string", "concatenation", "command_name", "translated_string"):
            children = node.children if kind == "concatenation" else node.named_children
            text = "".join(self._expand(child, first=first and not at) for at, child in enumerate(children))
            return text if len(text) < _MOST_TEXT else unknown(source(node))
        if first and (tilde := re.match(r"~(\w*)(?=/|$)", text)):
            home = {"": self._variables.get("HOME", "~"), "root": "/root"}.get(tilde[1], f"/home/{tilde[1]}")
            text = home + text[tilde.end() :]
        return re.sub(r"\\\n|\\(.)", lambda found: (found[1] or "").translate(_HIDE), text)

    def _value(self, node: Node) -> str:
        if node.type in _SUBSTITUTIONS:
            return self._substitute(node)
        text = source(node).strip()
        if found := _VARIABLE.fullmatch(text):
            if (name := found[1] or found[2]) in self._variables:
                return self._variables[name] or found[3] or ""
            if found[3] is not None:
                return found[3]
        todo = list(node.named_children)
        while todo:
            inner = todo.pop()
            if inner.type in _SUBSTITUTIONS or (not inner.children and re.search(r"`|\$\(", source(inner))):
                self._substitute(inner)
            else:
                todo += inner.named_children
        return "0" if node.type == "arithmetic_expansion" or text in ("$$", "$?", "$!", "$RANDOM") else unknown(text)


def _unquote(data: bytes) -> str:
    return re.sub(r'\\\n|\\([$`"\\])', r"\1", data.decode(errors="replace"))
