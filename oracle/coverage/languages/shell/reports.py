"""Matches what bash reported to the commands of a file.

Bash gives a line, which for a long command may be any of its lines, and the command's text, which it prints anew
from its own syntax tree. So both sides are reduced to what that printing leaves alone.
"""

import re
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Sequence

from skill_oracle.oracle.coverage.languages.shell.parser import raw
from skill_oracle.oracle.coverage.languages.shell.syntax import Script, ShellCommand
from skill_oracle.sandbox.world.coverage_hooks.shell import LONGEST_TEXT, CommandKind
from skill_oracle.v1.trace_pb2 import CodeRun

_TOKEN = re.compile(r"\w+|[^\w\s;\\&<>|$'\"]")
# Bash adds descriptors to redirections and `-n` to tests, and leaves out `time`.
_ADDED = re.compile(r"(?<![\w$])\d(?=[<>])|(?<=>&)\s*1|-n\s|\\\n|^(time\s+(-p\s+)?|!\s+)+")
# Bash rewrites more than the layout of these.
_REWRITTEN = re.compile(r"\$ ?['(]|[`<>]\(|`|<<|\[\[|^(for|select) \w+$")
# Bash drops comments, and replaces escapes with what they stand for.
_DROPPED = re.compile(r"\s#.*|\\\w+|\b(?:function|time)\b|\$\(|\)")
_MOST_CANDIDATES = 50


def mark_run(script: Script, runs: Sequence[CodeRun]) -> list[CodeRun]:
    """Set `ran` and `failure` on the script's commands. Return the reports that match none of them."""
    index, without_text = _Index(script.commands), []
    # Where equal commands share a line, each further place in that line's count stands for one more of them.
    columns: dict[tuple[ShellCommand, ...], dict[int, int]] = defaultdict(dict)
    for run in sorted(runs, key=lambda run: run.column):
        if run.end_column == CommandKind.FUNCTION_ENTRY:
            continue
        if equals := index.find(run):
            place = columns[equals].setdefault(run.column, len(columns[equals]))
            command = equals[min(place, len(equals) - 1)]
            # Each substitution counts in a process of its own, so those of `cp $(pwd)/a $(pwd)/b` report the same.
            alike = [one for one in equals if (one.scope, one.previous) == (command.scope, command.previous)]
            _mark(alike if command.scope.in_substitution else [command], run)
        else:
            without_text.append(run)
    trap, unmatched = _trap_that_ran(script.commands), []
    for run in without_text:
        commands = []
        if run.end_column == CommandKind.REPEAT_IN_FUNCTION:
            commands = index.by_line.get((None, run.line), [])
        elif trap and (run.end_column == CommandKind.REPEAT or run.line == 1):
            # Bash counts the lines of a trap's text from 1.
            commands = index.by_line.get((trap, run.line), [])
        _mark(_counted(commands, run.column), run)
        unmatched += [] if commands else [run]
    return unmatched


def _mark(commands: Sequence[ShellCommand], run: CodeRun) -> None:
    for command in commands:
        command.ran |= not run.failure
        command.failure = max(run.failure, command.failure)


def _trap_that_ran(commands: Sequence[ShellCommand]) -> ShellCommand | None:
    """Return the trap that ran, if that can be told.

    Bash does not say which trap it is running, so there must be a trap for EXIT, or only one trap.
    """
    traps = list(dict.fromkeys(one.scope.trap for one in commands if one.scope.trap and one.scope.trap.ran))
    on_exit = [trap for trap in traps if any(raw(word) in ("EXIT", "0") for word in trap.words.arguments[1:])]
    return on_exit[-1] if on_exit else traps[0] if len(traps) == 1 else None


def _counted(commands: Sequence[ShellCommand], count: int) -> Sequence[ShellCommand]:
    """Return the commands that a report from a trap proves to have run, by their count alone."""
    if not 0 < count <= len(commands) <= _MOST_CANDIDATES:
        return []
    last = commands[count - 1]
    is_straight = all(one.scope.branches == commands[0].scope.branches for one in commands[:count])
    if is_straight:
        return [last]
    # If as many ran as the line has, and none ran twice, then all of them ran.
    if count == len(commands) and not any(one.scope.in_loop for one in commands):
        return [one for one in commands if one is last or one.scope.branches != commands[0].scope.branches]
    return []


def _tokens(text: str) -> list[str]:
    return _TOKEN.findall(_ADDED.sub("", text))


def _may_be_missing(command: ShellCommand, run: CodeRun) -> int:
    """Return how many of a command's tokens its report may lack."""
    if command.kind == "header":
        return len(command.text)
    dropped = " ".join(_DROPPED.findall(command.text))
    return len(_tokens(dropped)) + (LONGEST_TEXT // 10 if len(run.text) >= LONGEST_TEXT else 0)


class _Index:
    """Finds commands by a line and their tokens."""

    def __init__(self, commands: Sequence[ShellCommand]) -> None:
        self._commands = commands
        # The commands of each line of a function, and of each line of a trap's text.
        self.by_line: dict[tuple[ShellCommand | None, int], list[ShellCommand]] = defaultdict(list)
        self._ranges = [one.scope.lines or (one.first_line, one.last_line) for one in commands]
        self._tokens = [_tokens(command.text) for command in commands]
        self._exact: dict[tuple[str, ...], list[int]] = defaultdict(list)
        self._loose: dict[tuple[str, ...], list[int]] = defaultdict(list)
        for position, command in enumerate(commands):
            scope, tokens = command.scope, self._tokens[position]
            if scope.trap:
                self.by_line[scope.trap, command.first_line - scope.trap.first_line + 1].append(command)
                continue
            if scope.function:
                first, last = command.first_line, command.last_line
                for line in range(first, min(last, first + _MOST_CANDIDATES) + 1):
                    self.by_line[None, line].append(command)
            self._exact[tuple(sorted(tokens))].append(position)
            if command.kind == "header" and command.text.startswith("for (("):
                self._loose["(",].append(position)
            elif scope.damaged or any(node.has_error for node in command.nodes):
                continue
            elif _REWRITTEN.search(command.text) or len(command.text) > LONGEST_TEXT // 2:
                self._loose[tuple(tokens[:1])].append(position)
        for positions in (*self._exact.values(), *self._loose.values()):
            positions.sort(key=self._ranges.__getitem__)

    def find(self, run: CodeRun) -> tuple[ShellCommand, ...]:
        """Return the commands that a report may be about, the likeliest first."""
        tokens = _tokens(run.text)
        found = self._near(self._exact.get(tuple(sorted(tokens)), []), run)
        if not found and run.end_column == CommandKind.NEW_TEXT:
            counts = Counter(tokens)
            distances = {}
            for position in self._near(self._loose.get(tuple(tokens[:1]), []), run):
                own = Counter(self._tokens[position][: len(tokens) if len(run.text) >= LONGEST_TEXT else LONGEST_TEXT])
                # If more is missing, the parser has joined another command to the one that was reported.
                if (missing := (own - counts).total()) <= _may_be_missing(self._commands[position], run):
                    distances[position] = missing + (counts - own).total()
            found = [position for position in distances if distances[position] == min(distances.values())]
        commands = [self._commands[position] for position in sorted(found)]
        commands = [one for one in commands if one.scope.in_substitution] or commands
        commands = [one for one in commands if one.first_line <= run.line <= one.last_line] or commands
        return tuple(sorted(commands, key=lambda command: len(command.scope.branches)))

    def _near(self, positions: Sequence[int], run: CodeRun) -> list[int]:
        end = bisect_right(positions, run.line, key=lambda position: self._ranges[position][0])
        return [
            position
            for position in positions[max(0, end - _MOST_CANDIDATES) : end]
            if self._ranges[position][1] >= run.line
            and (run.end_line or not self._commands[position].scope.in_substitution)
        ]
