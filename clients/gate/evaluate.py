"""Asks the oracle about each changed skill."""

import dataclasses
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Literal

from skill_oracle.clients.client import Client
from skill_oracle.clients.decisions import accepted, could_not_judge
from skill_oracle.clients.gate.changes import Change, Comparison
from skill_oracle.clients.gate.versions import Version
from skill_oracle.clients.reports import costs
from skill_oracle.clients.reports.changes import added, diff_lines
from skill_oracle.clients.reports.entry import Entry
from skill_oracle.clients.reports.plans import Planned
from skill_oracle.clients.requests import EvaluateOptions
from skill_oracle.proto import bundle
from skill_oracle.proto.errors import BadInput, InvalidSkill, OracleError
from skill_oracle.v1.service_pb2 import Progress
from skill_oracle.v1.skill_pb2 import Skill
from skill_oracle.v1.verdict_pb2 import REASON_CODE_NOT_EXERCISED, EvaluateResponse

Status = Literal["accepted", "rejected", "not_exercised", "could_not_judge", "invalid", "deleted"]


@dataclass(frozen=True)
class Result:
    """The gate's outcome for one changed skill."""

    change: Change
    status: Status
    entry: Entry


@dataclass(frozen=True)
class Judge:
    """Packs each changed skill and its baseline, and asks the oracle for a verdict."""

    client: Client
    comparison: Comparison
    limits: bundle.SkillLimits
    options: EvaluateOptions
    approved: Collection[str]
    on_progress: Callable[[Progress], None]
    # Once the model is found unusable, the remaining skills are not judged, and get the cause.
    _stops: list[str] = dataclasses.field(default_factory=list, init=False)

    def result(self, change: Change) -> Result:
        folder = printable(change.folder)
        if not change.candidate:
            return Result(change, "deleted", Entry(folder))
        if self._stops:
            return Result(change, "could_not_judge", Entry(folder, error=self._stops[0]))
        try:
            entry = self._suited(change)._entry(folder, change.candidate, change.baseline)
        except OracleError as error:
            status: Status = "invalid" if isinstance(error, BadInput) else "could_not_judge"
            return Result(change, status, Entry(folder, error=printable(str(error))))
        assert entry.verdict
        self._stops.extend(reason.message for reason in entry.verdict.reasons if reason.needs_operator)
        return Result(change, _status(entry.verdict), entry)

    def planned(self, change: Change) -> Planned:
        """Ask what `result` would take, and run no trial."""
        folder = printable(change.folder)
        assert change.candidate
        try:
            stored, checked_out = self._forms(change.candidate)
            old, _ = self._baseline(change.baseline)
            pairs = [(stored, old)]
            if checked_out != stored:
                pairs.append((checked_out, self._baseline_checkout(change.baseline, old)))
            judge = self._suited(change)
            return Planned(folder, [self.client.plan(*pair, **judge._options(folder, pair[0])) for pair in pairs])
        except OracleError as error:
            return Planned(folder, error=printable(str(error)), is_bad_input=isinstance(error, BadInput))

    def _suited(self, change: Change) -> "Judge":
        no_model: EvaluateOptions = {"agent": "runbook", "suite": "default"}
        return dataclasses.replace(self, options=self.options | no_model) if change.needs_no_model else self

    def _forms(self, candidate: Version) -> tuple[Skill, Skill]:
        """Return the skill as git stores it, and as it is checked out."""
        stored = self._pack(candidate)
        on_disk = self.comparison.now.repository.checked_out(candidate.files)
        return stored, self._pack(dataclasses.replace(candidate, files=on_disk))

    def _baseline_checkout(self, baseline: Version | None, old: Skill | None) -> Skill | None:
        return self._pack(self.comparison.baseline_checkout(baseline)) if old and baseline else None

    def _baseline(self, baseline: Version | None) -> tuple[Skill | None, list[str]]:
        """Return the baseline as git stores it, or None with a warning if it is invalid."""
        old, warnings = None, []
        try:
            if baseline:
                old = self._pack(baseline)
                # Plan the baseline against itself, so that an invalid skill can only be the baseline.
                self.client.plan(old, old, **self.options)
        except BadInput as error:
            # Drop the baseline only if it cannot be packed, or the oracle says that its files are at fault. Any other
            # error fails the skill. That includes every error of an older oracle, which never sends InvalidSkill.
            if old and not isinstance(error, InvalidSkill):
                raise
            cause = error.cause if isinstance(error, InvalidSkill) else str(error)
            old, warnings = None, [f"Judged as a new skill, because the base's version is invalid: {cause}"]
        return old, warnings

    def _entry(self, folder: str, candidate: Version, baseline: Version | None) -> Entry:
        stored, checked_out = self._forms(candidate)
        old, warnings = self._baseline(baseline)
        verdict = self._ask(folder, stored, old)
        # Judge both forms if they differ, as some people install a skill from git's objects and others from a checkout.
        if checked_out != stored and _status(verdict) != "rejected":
            other = self._ask(folder, checked_out, self._baseline_checkout(baseline, old), verdict.trials_run)
            verdict = worse_form(verdict, other)
        verdict.warnings.extend(map(printable, warnings))
        sources = {name: printable(path) for name, path in candidate.sources.items()}
        diff = diff_lines(stored, old, folder, sources)
        return Entry(folder, verdict, changes=added(diff), diff=diff, sources=sources)

    def _pack(self, version: Version) -> Skill:
        return version.pack(self.comparison.now.repository, self.limits)

    def _options(self, folder: str, candidate: Skill, trials_run: int = 0) -> EvaluateOptions:
        digest = bundle.digest(candidate)
        own: EvaluateOptions = {"label": folder, "approve_permissions": digest if digest in self.approved else None}
        if (most := self.options.get("max_trials")) is not None:
            own["max_trials"] = max(0, most - trials_run)
        return self.options | own

    def _ask(self, folder: str, candidate: Skill, baseline: Skill | None, trials_run: int = 0) -> EvaluateResponse:
        options = self._options(folder, candidate, trials_run)
        return self.client.evaluate(candidate, baseline, on_progress=self.on_progress, **options)


def _status(verdict: EvaluateResponse) -> Status:
    if accepted(verdict):
        return "accepted"
    if not could_not_judge(verdict):
        return "rejected"
    codes = {reason.code for reason in verdict.reasons}
    return "not_exercised" if codes == {REASON_CODE_NOT_EXERCISED} else "could_not_judge"


def only_prose(verdict: EvaluateResponse) -> bool:
    return all(reason.only_prose for reason in verdict.reasons)


def worse_form(stored: EvaluateResponse, checked_out: EvaluateResponse) -> EvaluateResponse:
    """Return the worse of the two verdicts, with a warning added for each reason that only the other one has."""

    def rank(verdict: EvaluateResponse) -> tuple[int, bool]:
        order = ("accepted", "not_exercised", "could_not_judge", "rejected")
        return order.index(_status(verdict)), not only_prose(verdict)

    forms = [("stored", stored), ("checked-out", checked_out)]
    (name, worse), (other_name, other) = forms[::-1] if rank(checked_out) > rank(stored) else forms
    worse.warnings.append(
        f"Git converts files of this skill at checkout, so both forms were judged. This is the {name} form's verdict."
    )
    worse.cost.CopyFrom(costs.total([stored.cost, checked_out.cost]))
    said = {reason.message for reason in worse.reasons}
    worse.warnings.extend(f"The {other_name} form: {one.message}" for one in other.reasons if one.message not in said)
    return worse


def printable(text: str) -> str:
    """Replace the bytes of a name that are not UTF-8, which neither a request nor a report can hold."""
    return text.encode(errors="replace").decode()
