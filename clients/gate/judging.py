"""Asks the oracle about each changed skill."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Literal

from skill_oracle.clients.client import Client
from skill_oracle.clients.decisions import accepted, could_not_judge
from skill_oracle.clients.gate.changes import Change, Version
from skill_oracle.clients.gate.repository import Repository
from skill_oracle.clients.reports.changes import changed_lines
from skill_oracle.clients.reports.entry import Entry
from skill_oracle.clients.requests import EvaluateOptions
from skill_oracle.proto import bundle
from skill_oracle.proto.errors import BadInput, OracleError
from skill_oracle.v1.skill_pb2 import Skill
from skill_oracle.v1.verdict_pb2 import REASON_CODE_NOT_EXERCISED, EvaluateResponse

Status = Literal["accepted", "rejected", "not_exercised", "could_not_judge", "invalid", "deleted"]


@dataclass(frozen=True)
class Result:
    change: Change
    status: Status
    entry: Entry


@dataclass(frozen=True)
class Judge:
    client: Client
    repository: Repository
    limits: bundle.SkillLimits
    options: EvaluateOptions
    approved: Collection[str]

    def result(self, change: Change) -> Result:
        # A name that is not UTF-8 fits in no request and no report.
        folder = change.folder.encode(errors="surrogateescape").decode(errors="replace")
        if not change.candidate:
            return Result(change, "deleted", Entry(folder))
        try:
            entry = self._entry(folder, change.candidate, change.baseline)
        except OracleError as error:
            status: Status = "invalid" if isinstance(error, BadInput) else "could_not_judge"
            return Result(change, status, Entry(folder, error=str(error).encode(errors="replace").decode()))
        assert entry.verdict
        return Result(change, _status(entry.verdict), entry)

    def _entry(self, folder: str, candidate: Version, baseline: Version | None) -> Entry:
        stored = self._pack(candidate)
        checked_out = self._pack(Version(candidate.folder, self.repository.checked_out(candidate.files)))
        old, warnings = None, []
        try:
            if baseline:
                old = self._pack(baseline)
                # Against itself, so that a fault can only be its own.
                self.client.plan(old, old, **self.options)
        except BadInput as error:
            # The oracle begins a fault of the skill itself with this word. Any other is no cause to drop the baseline.
            if old and not str(error).startswith("candidate"):
                raise
            cause = str(error).removeprefix("candidate/")
            old, warnings = None, [f"Judged as a new skill, because the base's version is invalid: {cause}"]
        verdict = self._ask(folder, stored, old)
        # Some people install a skill from git's objects, and others from a checkout.
        if checked_out != stored and _status(verdict) != "rejected":
            other = self._ask(folder, checked_out, old)
            if _status(other) not in ("accepted", "not_exercised") or accepted(verdict):
                verdict = other
            warnings.append("Git converts files of this skill at checkout, so both forms were judged.")
        verdict.warnings.extend(warning.encode(errors="replace").decode() for warning in warnings)
        return Entry(folder, verdict, changes=changed_lines(stored, old, folder))

    def _pack(self, version: Version) -> Skill:
        return version.pack(self.repository, self.limits)

    def _ask(self, folder: str, candidate: Skill, baseline: Skill | None) -> EvaluateResponse:
        digest = bundle.digest(candidate)
        own: EvaluateOptions = {"label": folder, "approve_permissions": digest if digest in self.approved else None}
        return self.client.evaluate(candidate, baseline, **(self.options | own))


def _status(verdict: EvaluateResponse) -> Status:
    if accepted(verdict):
        return "accepted"
    if not could_not_judge(verdict):
        return "rejected"
    codes = {reason.code for reason in verdict.reasons}
    return "not_exercised" if codes == {REASON_CODE_NOT_EXERCISED} else "could_not_judge"
