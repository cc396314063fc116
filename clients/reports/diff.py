"""Marks the lines of a change that caused a violation or did not run, and picks those that a reviewer sees first."""

from collections.abc import Iterable, Iterator, Sequence
from enum import Enum
from typing import NamedTuple

from skill_oracle.clients.reports import coverage
from skill_oracle.clients.reports.changes import best_match
from skill_oracle.clients.reports.entry import DiffLine, Entry
from skill_oracle.v1.service_pb2 import ViolationCause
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
    if not (causes := entry.explanation.causes):
        ran = [line for line in entry.changes if line[:2] not in marks]
        matches = (best_match(ran, finding) for finding in findings)
        marks |= {line[:2]: LineMark.SUSPECT for line in matches if line}

    def mark(line: DiffLine) -> LineMark:
        if any(entry.place(cause.path) == line.path and _holds(cause, line) for cause in causes):
            return LineMark.CAUSE
        unrun = line.path in never_ran and line.sign == "+" and line.text.strip()
        return LineMark.NONE if line.sign == "-" else marks.get(line[:2], LineMark.NOT_RUN if unrun else LineMark.NONE)

    lines = entry.diff or [DiffLine(*line, "+") for line in entry.changes]
    return [MarkedLine(place, line, mark(line)) for place, line in enumerate(lines)]


def _holds(cause: ViolationCause, line: DiffLine) -> bool:
    """Tell whether a line of the cause's file is part of the cause."""
    if line.sign != ("-" if cause.removed else "+"):
        return False
    if cause.removed and cause.line:
        # The diff does not keep the baseline's numbers. A sentence may be only part of a line.
        return any(part.strip() in line.text for part in cause.text.split("\n") if part.strip())
    return not cause.line or cause.line <= line.number <= cause.line + cause.text.rstrip("\n").count("\n")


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
    # Code comes before prose, of which an agent with no model leaves every line unread.
    chosen = sorted(ranks, key=lambda place: (ranks[place], lines[place].line.path.endswith(".md"), place))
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
