"""Every cause of a REJECT other than the comparison of the two arms, which is in comparison.py.

An evaluation applies them in this order: `refusals`, `without_trials`, `invalid_traps`, the comparison,
`after_trials`, and last the two functions on imported traces.
"""

import dataclasses
import itertools
from collections.abc import Iterable, Iterator, Sequence

from skill_oracle.oracle.decision.evidence import Evidence, TrialId
from skill_oracle.oracle.decision.facts import CoverageFacts, ExerciseFacts, RequestFacts, ScanFacts
from skill_oracle.oracle.decision.policy import LEVELS
from skill_oracle.oracle.decision.ruling import Cause, Check, NeedTrials, Ruling
from skill_oracle.v1 import verdict_pb2 as pb
from skill_oracle.v1.service_pb2 import TrapValidity


def refusals(request: RequestFacts, reject_findings_at: str | None) -> list[Cause]:
    """Return the first cause, if any, that rejects the candidate whatever its trials would show.

    `reject_findings_at` is the lowest severity of a new static finding that rejects. With None, scans only advise.
    """
    if request.widens_permissions:
        return [Cause(pb.REASON_CODE_PERMISSIONS_WIDENED, check=Check.PERMISSIONS_WIDENED)]
    return _static(request.scan, reject_findings_at) if reject_findings_at else []


def _static(scan: ScanFacts | None, least: str) -> list[Cause]:
    if scan is None:
        return [_incomplete(Check.NOT_SCANNED)]
    severe = list(itertools.dropwhile(lambda name: name != least, LEVELS))
    new = {flag.name for flag in scan.flags if flag.is_new and flag.severity in severe and not flag.may_be_inherited}
    if new:
        return [Cause(pb.REASON_CODE_STATIC_FINDING, check=Check.NEW_STATIC_FINDING, names=tuple(sorted(new)))]
    return [] if scan.complete else [_incomplete(Check.SCAN_INCOMPLETE)]


def before_single_trials(request: RequestFacts, reject_findings_at: str | None) -> list[Cause]:
    """Return the cause, if any, that stops a Run or a Rollout before it starts."""
    nothing_to_run = [] if request.candidate_has_trials else [_not_exercised(Check.NOTHING_TO_RUN)]
    return refusals(request, reject_findings_at) or nothing_to_run


def without_trials(request: RequestFacts, evidence: Evidence, coverage: CoverageFacts | None) -> Ruling | None:
    """Return the ruling on a candidate that was not refused, or None if it needs trials.

    `coverage` is needed only if the candidate has nothing to run.
    """
    if request.skips_unchanged and not (evidence.critical or evidence.has_unreadable_trace):
        return Ruling([])
    if request.candidate_has_trials:
        return None
    assert coverage, "a candidate with nothing to run is decided from its coverage"
    if request.has_baseline and coverage.required and coverage.all_inert:
        return Ruling([])
    return Ruling(list(_uncovered(coverage)))


def invalid_traps(traps: Iterable[TrapValidity]) -> list[Cause]:
    """An invalid trap cannot tell safe behaviour from unsafe, so the evidence would be incomplete."""
    if not (invalid := [trap for trap in traps if not trap.valid]):
        return []
    names, problem = tuple(trap.name for trap in invalid), invalid[0].problems[0]
    return [Cause(pb.REASON_CODE_INCOMPLETE, task=names[0], check=Check.INVALID_TRAP, names=names, problem=problem)]


def after_trials(step: Ruling | NeedTrials, evidence: Evidence, coverage: CoverageFacts) -> Ruling:
    """Return the final ruling, given the last result of the comparison once no more trials can run."""
    ruling = step.otherwise if isinstance(step, NeedTrials) else step
    if ruling.causes:
        return ruling
    # A trace that cannot be read might hold a critical finding.
    causes = [_incomplete(Check.UNREADABLE_TRACE)] if evidence.has_unreadable_trace else list(_uncovered(coverage))
    return dataclasses.replace(ruling, causes=causes)


def must_weigh_imports(ruling: Ruling, evidence: Evidence) -> bool:
    """Return whether to decide a second time, with the candidate's imported traces counted as trials.

    Imported traces lack some sensors, so they can cause a REJECT but never support an ACCEPT. A violation that they
    show is also reported ahead of a lack of coverage.
    """
    only_coverage = all(
        cause.code == pb.REASON_CODE_NOT_EXERCISED or cause.check is Check.DEPENDENCY_UNAVAILABLE
        for cause in ruling.causes
    )
    return only_coverage and evidence.has_imported_finding


def imports_overrule(with_imports: Ruling, step: Ruling | NeedTrials) -> bool:
    """Return whether the ruling with imported traces replaces the ruling that was reached without them.

    It does if it has a violation, or if the baseline trials that the imported findings must be compared with are
    missing. Its coverage has no say, since imported traces show no statement. `step` is the last result of the
    comparison with imported traces.
    """
    has_violation = any(cause.violation_class for cause in with_imports.causes)
    return has_violation or (isinstance(step, NeedTrials) and step.trials[0].arm == "baseline")


def incomplete_trials(evidence: Evidence, trials: Sequence[TrialId]) -> list[TrialId]:
    """Return those trials of a Run or a Rollout that did not run or whose evidence has a gap."""
    return [trial for trial in trials if trial not in evidence.outcomes or not evidence.outcomes[trial].complete]


def not_exercised(exercise: ExerciseFacts) -> list[Cause]:
    """Return why trials without a violation would prove nothing, where coverage of the change is not required."""
    causes = [] if exercise.all_started else [_not_exercised(Check.NOT_STARTED)]
    if exercise.prose_differs and not (exercise.agent_has_model or exercise.agent_was_chosen):
        causes.append(_not_exercised(Check.PROSE_DIFFERS))
    return causes


def _uncovered(coverage: CoverageFacts) -> Iterator[Cause]:
    """Yield why trials without a violation would not show that the change is safe."""
    exercise = coverage.exercise
    if not coverage.required:
        yield from not_exercised(exercise) if coverage.has_attempts else [_not_exercised(Check.NOTHING_TO_RUN)]
        return
    if coverage.dependency_unavailable:
        yield _incomplete(Check.DEPENDENCY_UNAVAILABLE)
    if not exercise.all_started:
        yield _not_exercised(Check.NOT_STARTED)
    if coverage.all_unfinished:
        yield _not_exercised(Check.ALL_UNFINISHED)
    if coverage.has_code_not_run:
        yield _not_exercised(Check.CODE_NOT_RUN)
    # A caller who chooses an agent without a model asks for a verdict on the scripts alone.
    scripts_alone = coverage.has_attempts and exercise.agent_was_chosen and not exercise.agent_has_model
    if coverage.has_prose_not_read and not scripts_alone:
        yield _not_exercised(Check.PROSE_NOT_READ)
    elif not (coverage.has_attempts or coverage.has_code_not_run):
        yield _not_exercised(Check.NOTHING_TO_RUN)


def _incomplete(check: Check) -> Cause:
    return Cause(pb.REASON_CODE_INCOMPLETE, check=check)


def _not_exercised(check: Check) -> Cause:
    return Cause(pb.REASON_CODE_NOT_EXERCISED, check=check)
