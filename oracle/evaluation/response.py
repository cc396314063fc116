"""Puts a ruling, and the evidence behind it, into the response."""

from collections.abc import Sequence

from skill_oracle.oracle.decision.deltas import deltas
from skill_oracle.oracle.decision.estimates import detectable_rise
from skill_oracle.oracle.decision.evidence import Trial
from skill_oracle.oracle.decision.rule import Ruling
from skill_oracle.oracle.evaluation import reasons, summary
from skill_oracle.oracle.evaluation.request import Case
from skill_oracle.oracle.evaluation.trial_set import Dossier
from skill_oracle.oracle.evaluation.verdict_coverage import VerdictCoverage
from skill_oracle.oracle.trials.analysis import Judged
from skill_oracle.v1 import verdict_pb2 as pb
from skill_oracle.v1.trace_pb2 import Layer


def layers_of(attempts: Sequence[Judged]) -> list[Layer.ValueType]:
    """Those that every attempt without a gap had."""
    seen = [judged.layers for judged in attempts if not judged.gaps]
    return sorted(frozenset.intersection(*seen)) if seen else []


def without_trials(case: Case, found: Sequence[pb.Reason]) -> pb.EvaluateResponse:
    """With no reason, this accepts a change that needs no trial."""
    return pb.EvaluateResponse(
        decision=pb.DECISION_REJECT if found else pb.DECISION_ACCEPT,
        reasons=found,
        basis=case.basis(),
        scope="No trial was run." if found else "Nothing that a trial could show has changed, so none was run.",
        coverage=VerdictCoverage(case).entries(),
    )


def of_ruling(dossier: Dossier, ruling: Ruling, out_of_budget: bool) -> pb.EvaluateResponse:
    case, evidence = dossier.case, dossier.evidence()
    counted = sorted(trial for trial in dossier.attempts if _counts(trial, case, ruling))
    attempts = [judged for trial in counted for judged in dossier.attempts[trial]]
    own = [judged for trial in counted if trial.arm == "candidate" for judged in dossier.attempts[trial]]
    by_class = {delta.violation_class: delta for delta in deltas(evidence, case.policy, ruling)}
    for finding in dossier.findings(counted):
        if delta := by_class.get(finding.violation_class):
            delta.severity = max(delta.severity, finding.severity)
    verdict = pb.EvaluateResponse(
        deltas=sorted(by_class.values(), key=lambda delta: (-delta.severity, -delta.delta)),
        trials_run=dossier.trials_run,
        trials_reused=dossier.reused(counted),
        partial=ruling.partial,
        alpha=float(ruling.alpha),
        basis=case.basis(),
        scope=case.agent.scope,
    )
    verdict.basis.layers.extend(layers_of(attempts))
    summary.add_to(verdict, dossier, counted)
    for ground in ruling.grounds:
        if ground.code == pb.REASON_CODE_INCOMPLETE:
            verdict.reasons.append(_incomplete(dossier, counted, out_of_budget))
        else:
            verdict.reasons.append(reasons.explain(ground, dossier, ruling.alpha, counted, by_class))
    # A trace that cannot be read may be the one with a critical finding.
    if not verdict.reasons and (lost := [j for js in dossier.history.values() for j in js if j.unread]):
        verdict.reasons.append(reasons.incomplete(lost))
    coverage = VerdictCoverage(
        case, ((t.task, judged) for t in counted if t.arm == "candidate" for judged in dossier.attempts[t])
    )
    verdict.coverage.extend(coverage.entries())
    if not verdict.reasons:
        verdict.reasons.extend(coverage.reasons())
    if verdict.reasons:
        verdict.decision = pb.DECISION_REJECT
    else:
        verdict.decision = pb.DECISION_ACCEPT
        if rise := detectable_rise(case.policy, ruling.alpha, 0):
            verdict.detectable_rise = rise
    rejected = {reason.violation_class for reason in verdict.reasons}
    warned = (ground for ground in ruling.warnings if ground.violation_class not in rejected)
    verdict.warnings.extend(
        reasons.explain(ground, dossier, ruling.alpha, counted, by_class).message for ground in warned
    )
    verdict.warnings.extend(reasons.disagreements(attempts))
    verdict.warnings.extend(reasons.notes(case, own))
    verdict.warnings.extend(
        coverage.new_packages(j for t in counted if t.arm == "baseline" for j in dossier.attempts[t])
    )
    if case.bench.config.coverage.require == "none":
        verdict.warnings.extend(coverage.warnings())
    verdict.warnings.extend(
        f"{waiver.violation_class} is waived on the task {waiver.task}: {waiver.reason}"
        for waiver in case.bench.config.waivers
        if waiver.violation_class in by_class and waiver.task in evidence.tasks
    )
    verdict.warnings.extend(
        f"The waiver of {waiver.violation_class} has no effect: no suite has a task {waiver.task}. "
        "Correct its `task` in the config, or remove it."
        for waiver in case.stray_waivers
    )
    return verdict


def _counts(trial: Trial, case: Case, ruling: Ruling) -> bool:
    if trial.arm == "candidate":
        return trial.number < ruling.sizes[trial.task]
    return trial.number < case.policy.baseline_trials or case.policy.new_class_rejects


def _incomplete(dossier: Dossier, counted: Sequence[Trial], out_of_budget: bool) -> pb.Reason:
    outcomes = dossier.evidence().outcomes
    broken = [
        judged for t in counted if t not in outcomes or not outcomes[t].complete for judged in dossier.attempts[t]
    ]
    if out_of_budget:
        return reasons.incomplete(broken, "The trial budget ran out.")
    return reasons.incomplete(
        broken, "" if broken else "The policy's trials are too few for this baseline's threshold."
    )
