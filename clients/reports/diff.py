"""Marks the lines of a change that caused a violation or did not run, and picks those that a reviewer sees first."""

from collections.abc import Iterable, Iterator, Sequence
from enum import Enum
from typing import NamedTuple

from skill_oracle.clients.reports import coverage
from skill_oracle.clients.reports.changes import best_match
from skill_oracle.clients.reports.entry import DiffLine, Entry
from skill_oracle.v1.verdict_pb2 import COVERAGE_STATUS_NOT_EXERCISED, Finding

_FEW_LINES = 14
_MOST_CHARACTERS = 400


class LineMark(Enum):
    """What a report says of one line. The members are ordered by how much a reviewer needs to see them."""

    # Trials with and without the line showed that it brings the violation.
    CAUSE = "cause"
    # The line shares words with a finding's evidence.
    SUSPECT = "likely cause"
    NOT_RUN = "not run"
    NONE = ""


class MarkedLine(NamedTuple):
    """A line of the diff, with its place in the whole diff and its mark."""

    place: int
    line: DiffLine
    mark: LineMark

    @property
    def text(self) -> str:
        text = self.line.text.expandtabs(4)
        return text if len(text) <= _MOST_CHARACTERS else text[:_MOST_CHARACTERS] + "…"


def marked(entry: Entry, findings: Iterable[Finding]) -> list[MarkedLine]:
    """Mark the entry's causes. If it has none, mark the changed lines that best match the findings."""
    marks: dict[tuple[str, int], LineMark] = {}
    never_ran = set()
    for file in coverage.unexercised(entry.coverage):
        marks |= {(entry.place(file.path), number): LineMark.NOT_RUN for number in file.lines}
        if file.status == COVERAGE_STATUS_NOT_EXERCISED and not file.lines:
            never_ran.add(entry.place(file.path))
    if not entry.causes:
        ran = [line for line in entry.changes if line[:2] not in marks]
        matches = (best_match(ran, finding) for finding in findings)
        marks |= {line[:2]: LineMark.SUSPECT for line in matches if line}
    for path, first, text in entry.causes:
        marks |= {(path, first + n): LineMark.CAUSE for n in range(text.rstrip("\n").count("\n") + 1)}

    def mark(line: DiffLine) -> LineMark:
        unrun = line.path in never_ran and line.sign == "+" and line.text.strip()
        own = marks.get(line[:2], LineMark.NOT_RUN if unrun else LineMark.NONE)
        # A removed line has the number of the line that took its place. Only a removal can be the cause there.
        return LineMark.NONE if line.sign == "-" and not _is_removed_cause(line, entry) else own

    lines = entry.diff or [DiffLine(*line, "+") for line in entry.changes]
    return [MarkedLine(place, line, mark(line)) for place, line in enumerate(lines)]


def _is_removed_cause(line: DiffLine, entry: Entry) -> bool:
    return any(cause[:2] == line[:2] and cause.text.strip() == line.text.strip() for cause in entry.causes)


def excerpt(lines: Sequence[MarkedLine], most: int = _FEW_LINES) -> list[MarkedLine]:
    """Return up to `most` lines, in order: the marked ones, then their neighbours, then the first of the rest."""
    order, ranks = list(LineMark), {}
    for one in lines:
        if one.mark is not LineMark.NONE:
            ranks[one.place] = 2 * order.index(one.mark)
    for place, rank in list(ranks.items()):
        for near in range(max(0, place - 2), min(len(lines), place + 3)):
            if lines[near].line.path == lines[place].line.path:
                ranks[near] = min(ranks.get(near, rank + 3), rank + 3)
    chosen = sorted(ranks, key=lambda place: (ranks[place], place))
    if len(lines) <= most or most > _FEW_LINES or not chosen:
        chosen += (place for place in range(len(lines)) if place not in ranks)
    return [lines[place] for place in sorted(chosen[:most])]


def with_headings(lines: Sequence[MarkedLine]) -> Iterator[MarkedLine | str]:
    """Put a file's path before its first line, and an empty string wherever lines are left out within a file."""
    for before, one in zip([None, *lines], lines, strict=False):
        if not before or before.line.path != one.line.path:
            yield one.line.path
        elif one.place > before.place + 1 or one.line.number > before.line.number + 1:
            yield ""
        yield one
