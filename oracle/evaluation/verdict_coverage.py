"""Measures how much of a change the candidate's trials exercised."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property

from skill_oracle.oracle.coverage import parts
from skill_oracle.oracle.coverage.code import TrialFiles
from skill_oracle.oracle.coverage.measure import CoverageInput, measure
from skill_oracle.oracle.coverage.parts import Part
from skill_oracle.oracle.decision.facts import CoverageFacts
from skill_oracle.oracle.dependencies.report import DependencyReport
from skill_oracle.oracle.evaluation import reasons
from skill_oracle.oracle.evaluation.facts import exercise_facts
from skill_oracle.oracle.evaluation.request import ResolvedRequest
from skill_oracle.oracle.evaluation.stored_trials import IMPORTED
from skill_oracle.oracle.trials.analysis import TraceAnalysis
from skill_oracle.rules.schema.classes import UNFINISHED
from skill_oracle.v1 import verdict_pb2 as pb


class VerdictCoverage:
    """The coverage of one request's change. `attempts` are the candidate's, each with its task's name."""

    def __init__(
        self,
        resolved: ResolvedRequest,
        attempts: Iterable[tuple[str, TraceAnalysis]] = (),
        settled: Sequence[pb.FileCoverage] | None = None,
    ) -> None:
        """With `settled`, nothing is measured or required, and those entries stand for the coverage."""
        self._resolved, self._settled = resolved, settled
        self._attempts = [(task, analysis) for task, analysis in attempts if not analysis.gaps]
        self._required = resolved.factory.config.coverage.require if settled is None else "none"
        self.has_attempts = bool(self._attempts)

    @cached_property
    def _dependencies(self) -> DependencyReport:
        return self._resolved.factory.dependencies(self._resolved.candidate)

    @cached_property
    def _parts(self) -> dict[str, list[Part]]:
        if self._settled is not None:
            return {}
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
        return [*(self._settled or ()), *(parts.entry(path, found) for path, found in self._parts.items())]

    def facts(self) -> CoverageFacts:
        statuses = {part.status for found in self._parts.values() for part in found}
        return CoverageFacts(
            exercise=exercise_facts(self._resolved, (analysis for _, analysis in self._attempts)),
            required=self._required != "none",
            has_attempts=self.has_attempts,
            dependency_unavailable=bool(self.unavailable()),
            all_unfinished=self._all_unfinished(),
            has_code_not_run=bool(self.not_exercised(is_prose=False)),
            has_prose_not_read=bool(self.not_exercised(is_prose=True)),
            all_inert=statuses == {pb.COVERAGE_STATUS_INERT},
        )

    def new_packages(self, baseline: Iterable[TraceAnalysis], is_short: bool) -> Iterator[str]:
        """`is_short` says that baseline trials were left out, which might have installed the same packages."""
        resolved = self._resolved
        used = {*self._dependencies.packages, *(name for _, one in self._attempts for name in one.observed.packages)}
        used -= {name for analysis in baseline for name in analysis.observed.packages}
        if new := used - (resolved.factory.dependencies(resolved.baseline).packages if resolved.baseline else set()):
            did_not = "was not seen to use, though not all of its trials ran" if is_short else "did not"
            yield f"The candidate uses packages that the baseline {did_not}: {reasons.listed(new, 20)}."

    def unavailable(self) -> dict[str, str]:
        """Return a message and a remedy for each unreadable manifest and each package that could not be installed."""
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
        """Only the suite's own tasks count, so a finished COMMANDS_TASK does not excuse a model that never finishes."""
        own = [analysis for name, analysis in self._attempts if name in self._resolved.suite_task_names]
        return bool(own) and all(
            any(one.violation_class == UNFINISHED for one in analysis.findings) for analysis in own
        )

    def not_exercised(self, is_prose: bool) -> dict[str, list[Part]]:
        """Return, by path, the prose that no model read or the code that no trial ran."""
        left = {
            path: [one for one in found if one.status == pb.COVERAGE_STATUS_NOT_EXERCISED and one.is_prose == is_prose]
            for path, found in self._parts.items()
        }
        return {path: found for path, found in left.items() if found}
