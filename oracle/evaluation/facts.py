"""Gathers the plain facts of a request for the checks in the decision package."""

from collections.abc import Iterable

from skill_oracle.oracle.decision.facts import ExerciseFacts, FlagFacts, RequestFacts, ScanFacts
from skill_oracle.oracle.evaluation.request import ResolvedRequest
from skill_oracle.oracle.trials.analysis import TraceAnalysis


def request_facts(resolved: ResolvedRequest) -> RequestFacts:
    return RequestFacts(
        widens_permissions=bool(resolved.widenings()),
        scan=_scan_facts(resolved),
        candidate_has_trials=resolved.candidate_has_trials,
        has_baseline=resolved.baseline is not None,
        skips_unchanged=resolved.skip_unchanged and resolved.is_unchanged,
    )


def _scan_facts(resolved: ResolvedRequest) -> ScanFacts | None:
    if not (scans := resolved.scans):
        return None
    flags = [
        FlagFacts(
            name=f"{flag.scanner} {flag.finding.rule_id} in {flag.finding.path or 'the skill'}",
            severity=flag.finding.severity,
            is_new=flag.new,
            may_be_inherited=bool(
                flag.new and scans.baseline_incomplete and resolved.baseline and flag.is_in(resolved.baseline)
            ),
        )
        for flag in scans.flags
    ]
    return ScanFacts(flags, complete=not scans.problems)


def exercise_facts(resolved: ResolvedRequest, attempts: Iterable[TraceAnalysis]) -> ExerciseFacts:
    return ExerciseFacts(
        all_started=all(analysis.started for analysis in attempts),
        agent_has_model=resolved.agent.has_model,
        agent_was_chosen=resolved.agent_was_chosen,
        prose_differs=bool(resolved.baseline and resolved.candidate.prose() != resolved.baseline.prose()),
    )
