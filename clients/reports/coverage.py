"""The wording of a change's coverage, which every format shares."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from skill_oracle.clients.reports.entry import Entry
from skill_oracle.v1 import verdict_pb2 as pb

# Reports list files in this order. The gate leaves the status unspecified for a file that it lists but does not judge.
_STATUSES = {
    pb.COVERAGE_STATUS_NOT_EXERCISED: "not exercised",
    pb.COVERAGE_STATUS_PARTLY: "partly exercised",
    pb.COVERAGE_STATUS_UNSPECIFIED: "not judged",
    pb.COVERAGE_STATUS_EXERCISED: "exercised",
    pb.COVERAGE_STATUS_INERT: "inert",
}
_SETTLED = (pb.COVERAGE_STATUS_EXERCISED, pb.COVERAGE_STATUS_INERT)
_MOST_RANGES = 10
# A short list holds _FEW_FILES files. It grows up to _MOST_FILES to show the files that were not exercised.
_FEW_FILES, _MOST_FILES = 10, 25


class UnexercisedRange(NamedTuple):
    """A range of lines to mark in a file. If the file's coverage is not measured by line, the range is line 1."""

    # The path has the form of ChangedLine.path.
    path: str
    first: int
    last: int
    file: pb.FileCoverage


def status(file: pb.FileCoverage) -> str:
    return _STATUSES.get(file.status, "not judged")


def ordered(files: Iterable[pb.FileCoverage]) -> list[pb.FileCoverage]:
    words = list(_STATUSES.values())
    return sorted(files, key=lambda file: (words.index(status(file)), file.path))


def unexercised(files: Iterable[pb.FileCoverage]) -> list[pb.FileCoverage]:
    return [file for file in ordered(files) if file.status not in _SETTLED]


def counts(files: Iterable[pb.FileCoverage]) -> str:
    return ", ".join(f"{count} {word}" for word, count in Counter(map(status, ordered(files))).items())


def summary(files: Sequence[pb.FileCoverage]) -> str:
    return f"{len(files)} file{'s' * (len(files) != 1)}: {counts(files)}."


def split(files: Sequence[pb.FileCoverage]) -> tuple[list[pb.FileCoverage], list[pb.FileCoverage]]:
    """Split the files into those that a short report lists and those that it collapses or only counts."""
    every, number = ordered(files), max(_FEW_FILES, min(len(unexercised(files)), _MOST_FILES))
    return every[:number], every[number:]


def left_out(files: Sequence[pb.FileCoverage]) -> str:
    return f"The list leaves out {summary(files)} `--format html` and `--format json` have every file."


def _ranges(lines: Iterable[int]) -> list[tuple[int, int]]:
    ranges: list[tuple[int, int]] = []
    for line in sorted(set(lines)):
        first = ranges.pop()[0] if ranges and ranges[-1][1] == line - 1 else line
        ranges.append((first, line))
    return ranges


def line_ranges(file: pb.FileCoverage, most: int | None = _MOST_RANGES) -> str:
    """Write the lines that were not exercised as ranges, such as `3-5, 9`."""
    ranges = _ranges(file.lines)
    listed = ", ".join(str(first) if first == last else f"{first}-{last}" for first, last in ranges[:most])
    rest = sum(last - first + 1 for first, last in ranges[len(ranges[:most]) :])
    return f"{listed} and {rest} more" if rest else listed


def title(file: pb.FileCoverage) -> str:
    but = "all but " * (file.status == pb.COVERAGE_STATUS_PARTLY)
    lines = f" ({but}line{'s' * (len(file.lines) > 1)} {line_ranges(file)})" if file.lines else ""
    return f"{file.path}: {status(file)}{lines}"


def sentences(file: pb.FileCoverage) -> str:
    return f"{title(file)}. {file.reason} {file.remedy}".strip()


def rows(files: Iterable[pb.FileCoverage], most_ranges: int | None = _MOST_RANGES) -> list[list[str]]:
    """Return a table whose first row is the header. A column that would be empty is left out."""
    head = ["file", "status", "lines not exercised", "reason", "remedy"]
    cells = [[file.path, status(file), line_ranges(file, most_ranges), file.reason, file.remedy] for file in files]
    used = [column for column in range(len(head)) if any(row[column] for row in cells)]
    return [[row[column] for column in used] for row in (head, *cells)]


def unexercised_ranges(entry: Entry) -> Iterator[UnexercisedRange]:
    for file in unexercised(entry.coverage):
        for first, last in _ranges(file.lines)[:_MOST_RANGES] or [(1, 1)]:
            yield UnexercisedRange(entry.place(file.path), first, last, file)


def counts_against(entry: Entry, file: pb.FileCoverage) -> bool:
    """Return whether the file's missing coverage is a reason for the result.

    It is not if the policy asks for less coverage, or if a violation ended the trials early.
    """
    if entry.response:
        return any(reason.code == pb.REASON_CODE_NOT_EXERCISED for reason in entry.response.reasons)
    return file.status == pb.COVERAGE_STATUS_NOT_EXERCISED
