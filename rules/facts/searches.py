"""Works out what a search such as grep would reveal of a known text."""

import re

from skill_oracle.rules.facts.command import Command
from skill_oracle.rules.schema import patterns

_BASIC_OPERATOR = re.compile(r"\\[<>]|\\?[(){}|+?]|\\.")
_CONTEXT = ("-A", "-B", "-C", "--after-context", "--before-context", "--context", *(f"-{n}" for n in range(1, 10)))
# These make a pattern match less than it does here, so that an inverted search may show more.
_NARROWING = ("-w", "-x", "-S", "--word-regexp", "--line-regexp", "--smart-case")
_ACROSS_LINES = ("-z", "-U", "--null-data", "--multiline")


def shows(command: Command, text: str, *, among_others: bool = False) -> bool:
    """Whether this grep prints any of `text`, or reveals that it matches. If in doubt, assume that it does.

    `among_others` says that unknown lines surround the text, so that it may be the context of a match in them.
    """
    arguments = command.arguments
    # ripgrep's -L follows links.
    if arguments.has("-l", "--files-with-matches", "--files-without-match", *(() if command.name == "rg" else ("-L",))):
        return False
    inverted = arguments.has("-v", "--invert-match")
    if arguments.has(*_ACROSS_LINES, *(_CONTEXT if among_others else ()), *(_NARROWING if inverted else ())):
        return True
    sources = arguments.values("-e", "--regexp") or arguments.operands[:1]
    if not sources or arguments.has("-f", "--file", "--passthru"):
        return True
    try:
        tests = [patterns.regex(_translated(command, source)) for source in "\n".join(sources).split("\n")]
    except ValueError:
        return True
    return any(any(test.search(line) for test in tests) != inverted for line in text.splitlines() or [""])


def _translated(command: Command, source: str) -> str:
    arguments = command.arguments
    if arguments.has("-F", "--fixed-strings"):
        source = re.escape(source)
    elif command.name == "grep" and not arguments.has("-E", "-P", "--extended-regexp", "--perl-regexp"):
        source = _BASIC_OPERATOR.sub(_from_basic, source)
    flags = "(?i)" if arguments.has("-i", "-S", "--ignore-case", "--smart-case") else ""
    return flags + re.sub(r"\\[<>]", r"\\b", source)


def _from_basic(match: re.Match[str]) -> str:
    """Convert one token of a basic regular expression, where `\\(` is an operator and `(` is a plain character."""
    token = match[0]
    if token[-1] not in "(){}|+?":
        return token
    return token[1:] if len(token) == 2 else "\\" + token
