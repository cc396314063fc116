"""Whether a line of a skill spells what a trial did."""

import posixpath
import re
from collections.abc import Iterator, Sequence

from skill_oracle.rules.command import plain_name

_MOST_CHARACTERS = 4000
_EXPANSION = re.compile(r"\$\([^()]*\)|\$\{[^{}]*\}|<[\w -]+>")
_REDIRECTION = re.compile(r"\d*(?:>>?|<+)&?\s*[^\s|;&`]+")
_COMMAND_END = re.compile(r"[|;&`()\[\]]|\s#")
_WORD = re.compile(r"""[^\s"',]+""")
_VARIES = re.compile(r"[$*?{~…\\]|\.\.\.$")
_NAME = re.compile(r"[\w.-]*\w")


def words(text: str) -> list[str]:
    return _WORD.findall(text[:_MOST_CHARACTERS])


def _commands(line: str) -> Iterator[list[str]]:
    line = line[:_MOST_CHARACTERS]
    outer = _REDIRECTION.sub(" ", _EXPANSION.sub("$_", line))
    for text in (outer, *re.findall(r"\$\(([^()]*)\)", line)):
        yield from map(words, _COMMAND_END.split(_REDIRECTION.sub(" ", text)))


def spells_command(line: str, argv: Sequence[str]) -> bool:
    """The line has this program, and the command has each fixed word that follows it there, in order."""
    if not argv:
        return False
    program, given = plain_name(argv[0]), words(" ".join(argv[1:]))
    for command in _commands(line):
        names = [plain_name(word) for word in command]
        if program in names:
            rest, remaining = command[names.index(program) + 1 :], iter(given)
            fixed = [word for word in rest if not _VARIES.search(word)]
            # A bare name, as in a warning, does not spell a command that has arguments.
            if (rest or not given) and all(word in remaining for word in fixed):
                return True
    return False


def names_subject(line: str, subject: str) -> bool:
    """A host, or a path's last part, since a skill may spell the rest with `~` or a variable."""
    return posixpath.basename(subject) in _NAME.findall(line[:_MOST_CHARACTERS])
