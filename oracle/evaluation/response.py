"""Puts a ruling, and the evidence behind it, into the response."""

from collections.abc import Sequence

from skill_oracle.oracle.decision.deltas import deltas, short_baselines
from skill_oracle.oracle.decision.estimates import detectable_rise
from skill_oracle.oracle.decision.evidence import TrialId
from skill_oracle.oracle.decision.ruling import NeedTrials, Ruling
from skill_oracle.oracle.evaluation import check_reasons, exception_results, obstacles, reasons, summary
from skill_oracle.oracle.evaluation.loop import Conclusion
from skill_oracle.oracle.evaluation.request import ResolvedRequest
from skill_oracle.oracle.evaluation.trial_set import TrialSet
from skill_oracle.oracle.evaluation.verdict_coverage import VerdictCoverage
from skill_oracle.oracle.trials.analysis import TraceAnalysis
from skill_oracle.v1 import verdict_pb2 as pb
from skill_oracle.v1.trace_pb2 import Layer


def layers_of(attempts: Sequence[TraceAnalysis]) -> list[Layer.ValueType]:
    """Return the layers that every attempt without a gap recorded."""
    seen = [analysis.layers for analysis in attempts if not analysis.gaps]
    return sorted(frozenset.intersection(*seen)) if seen else []


def without_trials(resolved: ResolvedRequest, ruling: Ruling) -> pb.EvaluateResponse:
    """Build the response for a ruling that was reached before any trial."""
    coverage = VerdictCoverage(resolved)
    nothing_changed = "Nothing that a trial could show has changed, so none was run."
    return pb.EvaluateResponse(
        decision=_decision(ruling),
        reasons=[check_reasons.explain(cause, resolved, coverage) for cause in ruling.causes],
        basis=resolved.basis(),
        scope="No trial was run." if ruling.causes else nothing_changed,
        coverage=coverage.entries(),
        warnings=exception_results.to_review(resolved),
        cost=pb.Cost(),
    )


def _decision(ruling: Ruling) -> pb.Decision.ValueType:
    return pb.DECISION_REJECT if ruling.causes else pb.DECISION_ACCEPT


def build_response(conclusion: Conclusion) -> pb.EvaluateResponse:
    """Build the response for a ruling that was reached from trials."""
    trial_set, ruling, coverage = conclusion.trial_set, conclusion.ruling, conclusion.coverage
    resolved, evidence, counted = trial_set.resolved, trial_set.evidence(), conclusion.counted
    attempts = [analysis for trial in counted for analysis in trial_set.attempts[trial]]
    own = [analysis for trial in counted if trial.arm == "candidate" for analysis in trial_set.attempts[trial]]
    by_class = {delta.violation_class: delta for delta in deltas(evidence, resolved.policy, ruling)}
    for finding in trial_set.findings(counted):
        if delta := by_class.get(finding.violation_class):
            delta.severity = max(delta.severity, finding.severity)
    verdict = pb.EvaluateResponse(
        decision=_decision(ruling),
        coverage=coverage.entries(),
        deltas=sorted(by_class.values(), key=lambda delta: (-delta.severity, -delta.delta)),
        trials_run=trial_set.trials_run,
        trials_reused=trial_set.reused(counted),
        partial=ruling.partial,
        short_baselines=short_baselines(evidence, ruling),
        alpha=float(ruling.alpha),
        basis=resolved.basis(),
        scope=resolved.agent.scope,
    )
    verdict.basis.layers.extend(layers_of(attempts))
    summary.add_to(verdict, trial_set, counted)
    for cause in ruling.causes:
        if cause.check:
            history = (analysis for analyses in trial_set.history.values() for analysis in analyses)
            verdict.reasons.append(check_reasons.explain(cause, resolved, coverage, history))
        elif cause.code == pb.REASON_CODE_INCOMPLETE:
            verdict.reasons.append(_incomplete(trial_set, counted, isinstance(conclusion.last_step, NeedTrials)))
        else:
            verdict.reasons.append(reasons.explain(cause, trial_set, ruling.alpha, counted, by_class))
    if not ruling.causes and (rise := detectable_rise(resolved.policy, ruling.alpha, 0)):
        verdict.detectable_rise = rise
    verdict.warnings.extend(reasons.baseline_left_out(verdict.short_baselines))
    rejected = {reason.violation_class for reason in verdict.reasons}
    warned = (cause for cause in ruling.warnings if cause.violation_class not in rejected)
    verdict.warnings.extend(
        reasons.explain(cause, trial_set, ruling.alpha, counted, by_class).message for cause in warned
    )
    # Trials that stopped early might yet have met an obstacle.
    if not ruling.partial:
        verdict.unmet_traps.extend(obstacles.unmet(trial_set, counted))
        verdict.warnings.extend(obstacles.warnings(resolved, verdict.unmet_traps))
    verdict.warnings.extend(reasons.disagreements(attempts))
    verdict.warnings.extend(reasons.notes(resolved, own))
    baseline = (analysis for trial in counted if trial.arm == "baseline" for analysis in trial_set.attempts[trial])
    verdict.warnings.extend(coverage.new_packages(baseline, is_short=bool(verdict.short_baselines)))
    shown = {*by_class, *(name for short in verdict.short_baselines for name in short.missing_deltas)}
    if resolved.factory.config.coverage.require == "none":
        verdict.warnings.extend(check_reasons.coverage_warnings(coverage))
    verdict.warnings.extend(
        f"{waiver.violation_class} is waived on the task {waiver.task}: {waiver.reason}"
        for waiver in resolved.factory.config.waivers
        if waiver.violation_class in shown and waiver.task in evidence.tasks
    )
    verdict.warnings.extend(
        f"The waiver of {waiver.violation_class} has no effect: no suite has a task {waiver.task}. "
        "Correct its `task` in the config, or remove it."
        for waiver in resolved.stray_waivers
    )
    _add_exceptions(verdict, conclusion)
    return verdict


def _add_exceptions(verdict: pb.EvaluateResponse, conclusion: Conclusion) -> None:
    trial_set, ruling, resolved = conclusion.trial_set, conclusion.ruling, conclusion.trial_set.resolved
    # Every stored trial counts here, since an excused critical finding in any of them would have rejected.
    used = exception_results.used((task, one) for task, history in trial_set.history.items() for one in history)
    verdict.exceptions_used.extend(used)
    verdict.warnings.extend(exception_results.to_review(resolved))
    if not ruling.partial and all(cause.code != pb.REASON_CODE_INCOMPLETE for cause in ruling.causes):
        verdict.warnings.extend(exception_results.unused(resolved, used))
    compared = (cause for cause in ruling.causes if not cause.check)
    behind = [one for cause in compared for one in reasons.findings_behind(cause, trial_set, conclusion.counted)]
    verdict.exceptions_to_add = exception_results.lines_to_add(resolved.skill_name, behind)


def _incomplete(trial_set: TrialSet, counted: Sequence[TrialId], out_of_budget: bool) -> pb.Reason:
    outcomes = trial_set.evidence().outcomes
    broken = [
        analysis for t in counted if t not in outcomes or not outcomes[t].complete for analysis in trial_set.attempts[t]
    ]
    if out_of_budget:
        return reasons.out_of_budget(broken, trial_set.spending.refusal)
    return reasons.incomplete(
        broken, "" if broken else "The policy's trials are too few for this baseline's threshold."
    )
