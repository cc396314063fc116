"""Holds the results of one run of the gate, and decides which of them make it fail."""

from collections.abc import Sequence
from dataclasses import dataclass

from skill_oracle.clients.gate.evaluate import Result, only_prose, printable
from skill_oracle.clients.gate.other_files import OtherFile
from skill_oracle.clients.gate.settings import NotExercisedSetting
from skill_oracle.clients.reports.entry import Entry
from skill_oracle.v1 import verdict_pb2 as pb

_REMEDIES = {
    "code": "Review it yourself, or move it into a skill whose commands or tests run it.",
    "prose": 'Review it yourself. With `not_exercised = "warn-prose"` under `[gate]`, prose only warns.',
    "unjudged": "",
}


@dataclass(frozen=True)
class GateResults:
    """The skills and the other files that differ from the base."""

    commit: str
    skills: Sequence[Result]
    files: Sequence[OtherFile]
    setting: NotExercisedSetting

    def fails(self, result: Result | OtherFile) -> bool:
        if isinstance(result, OtherFile):
            return result.kind != "unjudged" and not self._warns(result.kind == "prose")
        if result.status == "not_exercised" and result.entry.verdict:
            return not self._warns(only_prose(result.entry.verdict))
        return result.status not in ("accepted", "deleted")

    def _warns(self, is_prose: bool) -> bool:
        return self.setting == "warn" or (self.setting == "warn-prose" and is_prose)

    def entries(self) -> list[Entry]:
        """Return the entries for a report: one for each skill that was not deleted, and one for the other files."""
        others = Entry("files outside skills", other_files=[file_coverage(file) for file in self.files])
        return [result.entry for result in self.skills if result.status != "deleted"] + [others] * bool(self.files)


def file_status(file: OtherFile) -> str:
    return "not_judged" if file.kind == "unjudged" else "not_exercised"


def file_coverage(file: OtherFile) -> pb.FileCoverage:
    return pb.FileCoverage(
        path=printable(file.path),
        status=pb.COVERAGE_STATUS_UNSPECIFIED if file.kind == "unjudged" else pb.COVERAGE_STATUS_NOT_EXERCISED,
        reason=printable(file.reason),
        remedy=_REMEDIES[file.kind],
    )
