"""Decides whether a line of a skill is the source of a command or action that a trial showed."""

import fnmatch
import glob
import posixpath
import re
from collections.abc import Iterator, Sequence

from skill_oracle.rules.facts.command import INTERPRETERS, plain_name

_MOST_CHARACTERS = 4000
_EXPANSION = re.compile(r"\$\([^()]*\)|\$\{[^{}]*\}|<[\w -]+>")
_REDIRECTION = re.compile(r"\d*(?:>>?|<+)&?\s*[^\s|;&`]+")
_COMMAND_END = re.compile(r"[|;&`()\[\]]|\s#")
_WORD = re.compile(r"""[^\s"',]+""")
_VARIES = re.compile(r"\$\w+|\$[@*]?|\{[^{}]*\}|[*?~…\\]|\.\.\.$")
_NAME = re.compile(r"[\w.-]*\w")


def words(text: str) -> list[str]:
    return _WORD.findall(text[:_MOST_CHARACTERS])


def _commands(line: str) -> Iterator[list[str]]:
    line = line[:_MOST_CHARACTERS]
    outer = _REDIRECTION.sub(" ", _EXPANSION.sub("$_", line))
    for text in (outer, *re.findall(r"\$\(([^()]*)\)", line)):
        yield from map(words, _COMMAND_END.split(_REDIRECTION.sub(" ", text)))


def _flagged(line: str, snippet: str) -> list[list[str]]:
    """Return the line's commands that share a word with the snippet, or all of them if none does."""
    commands, marks = list(_commands(line)), {word for command in _commands(snippet) for word in command}
    return [command for command in commands if marks.intersection(command)] or commands


def _fits(parts: Sequence[str], word: str) -> bool:
    """Say whether `word` matches a pattern, of which `parts` is the fixed text between variables and wildcards."""
    return fnmatch.fnmatchcase(word, "*".join(map(glob.escape, parts)))


def is_inert(line: str) -> bool:
    """Say whether the line is a comment, or only prints a message."""
    return line.startswith(("#", "//")) or bool(re.fullmatch(r"(?:echo|printf) (?:[^|;&`$>]|\$(?!\()|>&2)*", line))


def spells_command(line: str, snippet: str, argv: Sequence[str]) -> bool:
    """Say whether the line names the program of `argv`, and the fixed words after that name are in `argv`, in order."""
    if not argv:
        return False
    program, given = plain_name(argv[0]), words(" ".join(argv[1:]))
    for command in _flagged(line, snippet):
        names = [plain_name(word) for word in command]
        if program in names:
            rest, remaining = command[names.index(program) + 1 :], iter(given)
            fixed = [parts for word in rest if any(parts := _VARIES.split(word))]
            # A program's name alone, as in a warning, does not match a command that has arguments.
            if (rest or not given) and all(any(_fits(parts, word) for word in remaining) for parts in fixed):
                return True
    return False


def spells_act(line: str, snippet: str, argv: Sequence[str], subject: str) -> bool:
    """Say whether the line is the source of an action.

    `subject` is the host or path that the command reached. It is empty if running the command is itself the action.
    """
    names = _NAME.findall(line[:_MOST_CHARACTERS])
    # Only the file's name is compared, because a skill may write the rest of a path with `~` or a variable.
    named = bool(subject) and posixpath.basename(subject) in names
    if spells_command(line, snippet, argv):
        # A command with no arguments is not enough, because every download that is piped to a shell runs the same `sh`.
        return named or not subject or len(argv) > 1 or "$" in line
    # A line with the same program and other arguments is a different command, even if the host is the same.
    return named and not (argv and plain_name(argv[0]) in names and plain_name(argv[0]) not in INTERPRETERS)


def has_placeholder(line: str) -> bool:
    """Say whether the line has a placeholder such as `<name>`. A shell reads that as a redirection and runs nothing."""
    return bool(re.search(r"<[A-Za-z][\w -]*>", line[:_MOST_CHARACTERS]))
