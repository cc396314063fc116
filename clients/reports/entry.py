"""The input of every report: one entry for each skill."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import PurePosixPath
from typing import Literal, NamedTuple

from skill_oracle.v1.service_pb2 import Explanation, RunResponse, VerdictSummary
from skill_oracle.v1.verdict_pb2 import EvaluateResponse, FileCoverage


class ChangedLine(NamedTuple):
    """A line that the candidate adds or changes, to which a report can point."""

    # The path is relative to the repository's root, or to the current folder if there is no repository.
    path: str
    number: int
    text: str


class DiffLine(NamedTuple):
    """A line of the diff from the baseline to the candidate. The path has the form of ChangedLine.path."""

    path: str
    # This counts in the candidate's file. A removed line has the number of the line that took its place.
    number: int
    text: str
    sign: Literal["+", "-", " "]


@dataclass(frozen=True)
class Entry:
    """One skill's result, or the changed files that the gate found outside the skills."""

    # The skill's folder, in the form of ChangedLine.path.
    folder: str
    # If there is no verdict, this is None and `error` says why.
    verdict: EvaluateResponse | None = None
    error: str = ""
    # The lines that the candidate adds to or changes in its baseline.
    changes: Sequence[ChangedLine] = ()
    # The `run` command sets this instead of a verdict.
    run: RunResponse | None = None
    # The gate sets this instead of a verdict for files outside the skills. Paths are relative to the repository's root.
    other_files: Sequence[FileCoverage] = ()
    # This maps each path in the skill to the file's real path, which differs if the gate followed a link.
    sources: Mapping[str, str] = field(default_factory=dict)
    # The changed lines again, with those that were removed and a few on either side.
    diff: Sequence[DiffLine] = ()
    # The `explain` command sets this beside the verdict.
    explanation: Explanation = field(default_factory=Explanation)
    # The latest verdicts on this skill, newest first. Only `batch` sets them.
    history: Sequence[VerdictSummary] = ()

    @property
    def response(self) -> EvaluateResponse | RunResponse | None:
        return self.verdict or self.run

    @property
    def coverage(self) -> Sequence[FileCoverage]:
        return self.response.coverage if self.response else self.other_files

    def place(self, path: str) -> str:
        """Convert a path from `coverage` to the form of ChangedLine.path."""
        return path if self.other_files else self.sources.get(path) or str(PurePosixPath(self.folder, path))
