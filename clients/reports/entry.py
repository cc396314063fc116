"""One skill in a report."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import PurePosixPath
from typing import NamedTuple

from skill_oracle.v1.service_pb2 import RunResponse
from skill_oracle.v1.verdict_pb2 import EvaluateResponse, FileCoverage


class ChangedLine(NamedTuple):
    # From the repository's root, or else from the current folder.
    path: str
    number: int
    text: str


@dataclass(frozen=True)
class Entry:
    """One skill's result, or the changed files that the gate found outside the skills."""

    # The skill's folder, in the form of ChangedLine.path.
    folder: str
    # None if there is no verdict, and `error` says why.
    verdict: EvaluateResponse | None = None
    error: str = ""
    # The lines that the candidate adds to or changes in its baseline.
    changes: Sequence[ChangedLine] = ()
    # In place of a verdict, for `run`.
    run: RunResponse | None = None
    # In place of a verdict, for files outside the skills. Their paths are from the repository's root.
    other_files: Sequence[FileCoverage] = ()
    # Where each of the skill's files is kept, if the gate followed links to find it.
    sources: Mapping[str, str] = field(default_factory=dict)

    @property
    def response(self) -> EvaluateResponse | RunResponse | None:
        return self.verdict or self.run

    @property
    def coverage(self) -> Sequence[FileCoverage]:
        return self.response.coverage if self.response else self.other_files

    def place(self, path: str) -> str:
        """A path of `coverage`, in the form of ChangedLine.path."""
        return path if self.other_files else self.sources.get(path) or str(PurePosixPath(self.folder, path))
