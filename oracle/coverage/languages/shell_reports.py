"""Matches what bash reported to the commands of a file.

Bash gives a line, which for a long command may be any of its lines, and the command's text, which it prints anew
from its own syntax tree. So both sides are reduced to what that printing leaves alone.
"""

import re
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from skill_oracle.oracle.coverage.languages.shell_syntax import Command, Script
from skill_oracle.oracle.coverage.languages.shell_words import raw
from skill_oracle.sandbox.lines.shell import LONGEST_TEXT, CommandKind
from skill_oracle.v1.trace_pb2 import CodeRun

_TOKEN = re.compile(r"\w+|[^\w\s;\\&<>|$'\"]")
# Bash adds descriptors to redirections and `-n` to tests, and leaves out `time`.
_ADDED = re.compile(r"(?<![\w$])\d(?=[<>])|(?<=>&)\s*1|-n\s|\\\n|^(time\s+(-p\s+)?|!\s+)+")
# Bash rewrites more than the layout of these.
_REWRITTEN = re.compile(r"\$ ?['(]|[`<>]\(|`|<<|\[\[|^(for|select) \w+$")
_MOST_CANDIDATES = 50


def mark_run(script: Script, runs: Sequence[CodeRun]) -> list[CodeRun]:
    """Set `ran` and `failure` on the script's commands. Return the reports that match none of them."""
    index = _Index(script.commands)
    traps: dict[bool, list[Command]] = {True: [], False: []}
    unmatched, position = [], -1
    for run in runs:
        if run.end_column == CommandKind.FUNCTION_ENTRY:
            continue
        if (found := index.find(run, position)) is not None:
            position, commands = found, [script.commands[found]]
            if commands[0].words.name == "trap" and commands[0] in index.traps:
                on_exit = any(raw(word) in ("EXIT", "0") for word in commands[0].words.arguments[1:])
                traps[on_exit] = (
                    commands if on_exit or traps[False] in ([], commands) else [*traps[False][:1], *commands]
                )
        elif run.end_column == CommandKind.REPEAT_IN_FUNCTION:
            commands = _counted(index.by_line.get((None, run.line), []), run.column)
        elif (run.end_column == CommandKind.REPEAT or run.line == 1) and len(set_ := traps[True] or traps[False]) == 1:
            # Bash counts the lines of a trap's text from 1, and does not say which trap it is running.
            commands = _counted(index.by_line.get((set_[0], run.line), []), run.column)
        else:
            commands = []
        if not commands:
            unmatched.append(run)
        for command in commands:
            command.ran |= not run.failure
            command.failure = run.failure or command.failure
    return unmatched


def _counted(commands: Sequence[Command], count: int) -> list[Command]:
    """Return those of a line's commands that surely ran in a trap, where only their number is known."""
    if not commands or len(commands) > _MOST_CANDIDATES:
        return []
    if count >= len(commands) and not any(one.kind == "header" for one in commands):
        return list(commands)
    branches = commands[0].scope.branches
    return [one for one in commands if one.scope.branches == branches][: len(commands) if count else 1]


def _tokens(text: str) -> list[str]:
    return _TOKEN.findall(_ADDED.sub("", text))


class _Index:
    """Finds commands by a line and their tokens."""

    def __init__(self, commands: Sequence[Command]) -> None:
        self.traps = {command.scope.trap for command in commands}
        # The commands of each line of a function, and of each line of a trap's text.
        self.by_line: dict[tuple[Command | None, int], list[Command]] = defaultdict(list)
        self._ranges = [one.scope.lines or (one.first_line, one.last_line) for one in commands]
        self._tokens = [_tokens(command.text) for command in commands]
        self._exact: dict[tuple[str, ...], list[int]] = defaultdict(list)
        self._loose: dict[tuple[str, ...], list[int]] = defaultdict(list)
        for position, command in enumerate(commands):
            scope, tokens = command.scope, self._tokens[position]
            if scope.trap:
                self.by_line[scope.trap, command.first_line - scope.start + 1].append(command)
                continue
            if scope.function:
                first, last = command.first_line, command.last_line
                for line in range(first, min(last, first + _MOST_CANDIDATES) + 1):
                    self.by_line[None, line].append(command)
            self._exact[tuple(sorted(tokens))].append(position)
            if command.kind == "header" and command.text.startswith("for (("):
                self._loose["(",].append(position)
            elif _REWRITTEN.search(command.text) or len(command.text) > LONGEST_TEXT // 2:
                self._loose[tuple(tokens[:1])].append(position)
        for positions in (*self._exact.values(), *self._loose.values()):
            positions.sort(key=self._ranges.__getitem__)

    def find(self, run: CodeRun, last: int) -> int | None:
        """Among equal commands on one line, the one after the last that ran is taken."""
        tokens = _tokens(run.text)
        if found := list(self._near(self._exact.get(tuple(sorted(tokens)), []), run.line)):
            return min(found, key=lambda position: (position <= last, position))
        if run.end_column != CommandKind.NEW_TEXT:
            return None
        counts = Counter(tokens)

        def distance(position: int) -> tuple[int, bool, int]:
            own = self._tokens[position]
            other = Counter(own[: len(tokens)] if len(run.text) >= LONGEST_TEXT else own[:LONGEST_TEXT])
            return (counts - other).total() + (other - counts).total(), position <= last, position

        return min(self._near(self._loose.get(tuple(tokens[:1]), []), run.line), key=distance, default=None)

    def _near(self, positions: Sequence[int], line: int) -> Iterator[int]:
        end = bisect_right(positions, line, key=lambda position: self._ranges[position][0])
        return (one for one in positions[max(0, end - _MOST_CANDIDATES) : end] if self._ranges[one][1] >= line)
