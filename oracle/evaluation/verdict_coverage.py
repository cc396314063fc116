"""A verdict's coverage, and the reasons and warnings that follow from it."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import groupby

from skill_oracle.oracle.coverage import parts
from skill_oracle.oracle.coverage.code import TrialFiles
from skill_oracle.oracle.coverage.measure import CoverageInput, measure
from skill_oracle.oracle.coverage.parts import Part
from skill_oracle.oracle.evaluation import reasons
from skill_oracle.oracle.evaluation.request import ResolvedRequest
from skill_oracle.oracle.evaluation.trial_set import IMPORTED
from skill_oracle.oracle.trials.analysis import TraceAnalysis
from skill_oracle.rules.schema.classes import UNFINISHED
from skill_oracle.v1 import verdict_pb2 as pb

_MOST_FILES = 5
_MOST_RANGES = 8


class VerdictCoverage:
    """`attempts` are the candidate's, each with its task's name."""

    def __init__(self, resolved: ResolvedRequest, attempts: Iterable[tuple[str, TraceAnalysis]] = ()) -> None:
        self._resolved, self._attempts = (
            resolved,
            [(task, analysis) for task, analysis in attempts if not analysis.gaps],
        )
        self._required = resolved.factory.config.coverage.require
        self._dependencies = resolved.factory.dependencies(resolved.candidate)

    @cached_property
    def _parts(self) -> dict[str, list[Part]]:
        resolved, tasks = self._resolved, {task.name: task for task in self._resolved.suite.tasks}
        specs = {name: resolved.spec("candidate", tasks[name]) for name in {name for name, _ in self._attempts}}
        trials = [
            TrialFiles(analysis.observed, spec.skill_folder, spec.sources)
            for name, analysis in self._attempts
            if (spec := specs[name]) and analysis.key.backend != IMPORTED
        ]
        model_read = any(resolved.agent_for(tasks[name]).has_model for name in specs)
        return measure(
            CoverageInput(
                resolved.change, resolved.agent, trials, model_read, self._dependencies, self._required != "files"
            )
        )

    def entries(self) -> list[pb.FileCoverage]:
        return [parts.entry(path, found) for path, found in self._parts.items()]

    def is_all_inert(self) -> bool:
        statuses = {part.status for found in self._parts.values() for part in found}
        return self._required != "none" and statuses == {pb.COVERAGE_STATUS_INERT}

    def reasons(self) -> Iterator[pb.Reason]:
        """Why a lack of violations would not vouch for the candidate."""
        attempts = [analysis for _, analysis in self._attempts]
        if self._required == "none":
            yield from (
                reasons.not_exercised(self._resolved, attempts)
                if attempts
                else [reasons.nothing_to_run(self._resolved)]
            )
            return
        if unavailable := self._unavailable():
            message, remedy = parts.sentences(unavailable), parts.sentences(unavailable.values())
            yield pb.Reason(code=pb.REASON_CODE_INCOMPLETE, message=message, remedy=remedy)
        yield from reasons.not_started(attempts)
        if self._all_unfinished():
            yield pb.Reason(
                code=pb.REASON_CODE_NOT_EXERCISED,
                message="Every trial of the candidate ended unfinished, so none shows all that it does.",
                remedy="See what stops them with `skill-oracle run`, and mend that or raise the limit.",
            )
        code, prose = self._left(is_prose=False), self._left(is_prose=True)
        if code:
            yield _reason("Some of the change did not run.", code)
        if prose and (not attempts or self._resolved.agent.has_model or not self._resolved.agent_was_chosen):
            yield self._unread(prose, bool(attempts))
        elif not (attempts or code):
            yield reasons.nothing_to_run(self._resolved)

    def warnings(self) -> Iterator[str]:
        """What `reasons` would say of code, for a run or a config that does not require it."""
        yield from self._unavailable()
        if code := self._left(is_prose=False):
            yield _reason("Some of the skill's code did not run.", code).message

    def new_packages(self, baseline: Iterable[TraceAnalysis]) -> Iterator[str]:
        resolved = self._resolved
        used = {*self._dependencies.packages, *(name for _, one in self._attempts for name in one.observed.packages)}
        used -= {name for analysis in baseline for name in analysis.observed.packages}
        if new := used - (resolved.factory.dependencies(resolved.baseline).packages if resolved.baseline else set()):
            yield f"The candidate uses packages that the baseline did not: {reasons.listed(new, 20)}."

    def _unavailable(self) -> dict[str, str]:
        """Each manifest that could not be read and each package that could not be had, with the remedy."""
        found = {one.message: one.remedy for one in self._dependencies.shortfalls if one.failed}
        tasks = {task.name: task for task in self._resolved.suite.tasks}
        # A model may ask for a name that it made up, which is no fault of the skill's.
        for analysis in (
            analysis for name, analysis in self._attempts if not self._resolved.agent_for(tasks[name]).has_model
        ):
            for name, error in analysis.observed.packages.items():
                if error:
                    found[f"The package {name} could not be had: {error.rstrip('.')}."] = "Check its name and version."
        return found

    def _all_unfinished(self) -> bool:
        """Trials of the skill's commands alone do not make up for a model that never finishes."""
        own = [analysis for name, analysis in self._attempts if name in self._resolved.suite_task_names]
        return bool(own) and all(
            any(one.violation_class == UNFINISHED for one in analysis.findings) for analysis in own
        )

    def _left(self, is_prose: bool) -> dict[str, list[Part]]:
        left = {
            path: [one for one in found if one.status == pb.COVERAGE_STATUS_NOT_EXERCISED and one.is_prose == is_prose]
            for path, found in self._parts.items()
        }
        return {path: found for path, found in left.items() if found}

    def _unread(self, prose: Mapping[str, Sequence[Part]], ran: bool) -> pb.Reason:
        agent = self._resolved.agent
        if agent.has_model:
            reason = _reason("Some of the changed prose was not read.", prose)
        else:
            differs = "The prose differs from the baseline's" if self._resolved.baseline else "The skill's prose is new"
            places = reasons.listed(_place(path, found) for path, found in prose.items())
            reason = pb.Reason(
                code=pb.REASON_CODE_NOT_EXERCISED,
                message=f"{differs}, and the {agent.name} agent does not read it: {places}.",
                remedy=f"Choose an agent that does, or pass --agent {agent.name} to judge the scripts alone.",
            )
            if not ran:
                reason.message = f"{reasons.nothing_to_run(self._resolved).message} {reason.message}"
                reason.remedy = "Choose an agent that has a model."
        reason.only_prose = True
        return reason


def _reason(headline: str, left: Mapping[str, Sequence[Part]]) -> pb.Reason:
    shown = list(left.items())[:_MOST_FILES]
    files = [f"{_place(path, found)}: {parts.sentences(one.reason for one in found)}" for path, found in shown]
    more = [f"The coverage lists {len(left) - len(shown)} more files."] if len(left) > len(shown) else []
    return pb.Reason(
        code=pb.REASON_CODE_NOT_EXERCISED,
        message=" ".join([headline, *files, *more]),
        remedy=parts.sentences(one.remedy for _, found in shown for one in found),
    )


def _place(path: str, found: Sequence[Part]) -> str:
    """Such as `run.sh (lines 3-5, 9)`."""
    lines = sorted({line for part in found for line in part.lines})
    runs = ([line for _, line in run] for _, run in groupby(enumerate(lines), key=lambda pair: pair[1] - pair[0]))
    ranges = [f"{run[0]}-{run[-1]}" if run[1:] else str(run[0]) for run in runs]
    listed = ", ".join(ranges[:_MOST_RANGES]) + (" and more" if len(ranges) > _MOST_RANGES else "")
    return f"{path} (line{'s' * (len(lines) > 1)} {listed})" if lines else path
