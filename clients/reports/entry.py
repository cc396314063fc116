"""One skill in a report."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from skill_oracle.v1.service_pb2 import RunResponse
from skill_oracle.v1.verdict_pb2 import EvaluateResponse


class ChangedLine(NamedTuple):
    # From the repository's root, or else from the current folder.
    path: str
    number: int
    text: str


@dataclass(frozen=True)
class Entry:
    # The skill's folder, in the form of ChangedLine.path.
    folder: str
    # None if there is no verdict, and `error` says why.
    verdict: EvaluateResponse | None = None
    error: str = ""
    # The lines that the candidate adds to or changes in its baseline.
    changes: Sequence[ChangedLine] = ()
    # In place of a verdict, for `run`.
    run: RunResponse | None = None

    @property
    def response(self) -> EvaluateResponse | RunResponse | None:
        return self.verdict or self.run
