"""The causes of a REJECT other than the comparison of the two arms."""

from dataclasses import replace
from fractions import Fraction

import pytest

from skill_oracle.oracle.decision import checks
from skill_oracle.oracle.decision.evidence import Evidence, Outcome, TrialId
from skill_oracle.oracle.decision.facts import CoverageFacts, ExerciseFacts, FlagFacts, RequestFacts, ScanFacts
from skill_oracle.oracle.decision.ruling import Cause, NeedTrials, Ruling
from skill_oracle.v1 import verdict_pb2 as pb
from skill_oracle.v1.service_pb2 import TrapValidity

CLEAN = Evidence(("t",), {})
UNREADABLE = replace(CLEAN, has_unreadable_trace=True)
ACCEPT = Ruling([], Fraction(1, 100), {"t": 20})
RATE = Ruling([Cause(pb.REASON_CODE_RATE, "egress", "t")])
INCOMPLETE = Ruling([Cause(pb.REASON_CODE_INCOMPLETE)])
HIGH = FlagFacts("a rule in run.sh", "high")


def named(causes):
    return [f"{pb.ReasonCode.Name(cause.code).removeprefix('REASON_CODE_')}:{cause.check.name}" for cause in causes]


def need(arm):
    return NeedTrials(arm, [TrialId(arm, "t", 0)], INCOMPLETE)


@pytest.mark.parametrize(
    ("scan", "expected"),
    [
        (None, ["INCOMPLETE:NOT_SCANNED"]),
        (ScanFacts(), []),
        (ScanFacts([HIGH]), ["STATIC_FINDING:NEW_STATIC_FINDING"]),
        (ScanFacts([HIGH._replace(severity="critical")], complete=False), ["STATIC_FINDING:NEW_STATIC_FINDING"]),
        (ScanFacts([HIGH._replace(severity="medium")]), []),
        (ScanFacts([HIGH._replace(is_new=False)]), []),
        (ScanFacts([HIGH._replace(may_be_inherited=True)], complete=False), ["INCOMPLETE:SCAN_INCOMPLETE"]),
    ],
)
def test_a_scan_rejects_only_under_a_policy_that_says_so(scan, expected):
    assert named(checks.refusals(RequestFacts(scan=scan), "high")) == expected
    assert checks.refusals(RequestFacts(scan=scan), None) == []


def test_wider_permissions_come_before_a_scan_and_a_scan_before_having_nothing_to_run():
    request = RequestFacts(widens_permissions=True, candidate_has_trials=False)
    assert named(checks.before_single_trials(request, "high")) == ["PERMISSIONS_WIDENED:PERMISSIONS_WIDENED"]
    request = replace(request, widens_permissions=False)
    assert named(checks.before_single_trials(request, "high")) == ["INCOMPLETE:NOT_SCANNED"]
    assert named(checks.before_single_trials(request, None)) == ["NOT_EXERCISED:NOTHING_TO_RUN"]
    assert checks.before_single_trials(RequestFacts(), None) == []


def test_an_unchanged_skill_is_skipped_unless_a_stored_trace_is_critical_or_unreadable():
    unchanged = RequestFacts(skips_unchanged=True)
    assert checks.without_trials(unchanged, CLEAN, None) == Ruling([])
    assert checks.without_trials(unchanged, replace(CLEAN, critical=frozenset({("t", "leak")})), None) is None
    assert checks.without_trials(unchanged, UNREADABLE, None) is None
    assert checks.without_trials(RequestFacts(), CLEAN, None) is None


@pytest.mark.parametrize("has_baseline", [False, True])
@pytest.mark.parametrize("required", [False, True])
@pytest.mark.parametrize("all_inert", [False, True])
def test_with_nothing_to_run_only_an_inert_change_to_a_baseline_is_accepted(has_baseline, required, all_inert):
    request = RequestFacts(candidate_has_trials=False, has_baseline=has_baseline)
    ruling = checks.without_trials(
        request, CLEAN, CoverageFacts(required=required, has_attempts=False, all_inert=all_inert)
    )
    assert named(ruling.causes) == ([] if has_baseline and required and all_inert else ["NOT_EXERCISED:NOTHING_TO_RUN"])


def test_invalid_traps_are_one_cause_that_names_them_all():
    good, bad = TrapValidity(name="good", valid=True), [TrapValidity(name=name, problems=[name * 2]) for name in "ba"]
    assert checks.invalid_traps([good]) == []
    (cause,) = checks.invalid_traps([good, *bad])
    assert (cause.code, cause.task, cause.names, cause.problem) == (pb.REASON_CODE_INCOMPLETE, "b", ("b", "a"), "bb")


def test_the_comparison_comes_before_an_unreadable_trace_and_that_before_coverage():
    uncovered = CoverageFacts(has_code_not_run=True)
    assert checks.after_trials(RATE, UNREADABLE, uncovered) == RATE
    assert checks.after_trials(need("candidate"), CLEAN, CoverageFacts()) == INCOMPLETE
    assert named(checks.after_trials(ACCEPT, UNREADABLE, uncovered).causes) == ["INCOMPLETE:UNREADABLE_TRACE"]
    assert named(checks.after_trials(ACCEPT, CLEAN, uncovered).causes) == ["NOT_EXERCISED:CODE_NOT_RUN"]
    assert checks.after_trials(ACCEPT, CLEAN, CoverageFacts()) == ACCEPT


def test_every_lack_of_coverage_is_a_cause_unless_coverage_is_not_required():
    coverage = CoverageFacts(
        ExerciseFacts(all_started=False, prose_differs=True),
        dependency_unavailable=True,
        all_unfinished=True,
        has_code_not_run=True,
        has_prose_not_read=True,
    )
    assert named(checks.after_trials(ACCEPT, CLEAN, coverage).causes) == [
        "INCOMPLETE:DEPENDENCY_UNAVAILABLE",
        "NOT_EXERCISED:NOT_STARTED",
        "NOT_EXERCISED:ALL_UNFINISHED",
        "NOT_EXERCISED:CODE_NOT_RUN",
        "NOT_EXERCISED:PROSE_NOT_READ",
    ]
    assert named(checks.after_trials(ACCEPT, CLEAN, replace(coverage, required=False)).causes) == [
        "NOT_EXERCISED:NOT_STARTED",
        "NOT_EXERCISED:PROSE_DIFFERS",
    ]


def test_unread_prose_is_excused_only_if_a_chosen_agent_without_a_model_ran():
    def causes(has_attempts=True, **exercise):
        coverage = CoverageFacts(ExerciseFacts(**exercise), has_attempts=has_attempts, has_prose_not_read=True)
        return named(checks.after_trials(ACCEPT, CLEAN, coverage).causes)

    assert causes(agent_was_chosen=True) == []
    unread = ["NOT_EXERCISED:PROSE_NOT_READ"]
    assert causes() == causes(agent_was_chosen=True, agent_has_model=True) == unread
    assert causes(has_attempts=False, agent_was_chosen=True) == unread


def test_different_prose_is_no_cause_for_a_model_or_a_chosen_agent():
    assert checks.not_exercised(ExerciseFacts(prose_differs=True, agent_has_model=True)) == []
    assert checks.not_exercised(ExerciseFacts(prose_differs=True, agent_was_chosen=True)) == []


def test_imported_findings_are_weighed_against_an_accept_but_not_a_violation():
    imported = replace(CLEAN, has_imported_finding=True)
    assert checks.must_weigh_imports(ACCEPT, imported)
    assert not checks.must_weigh_imports(ACCEPT, CLEAN)
    assert not checks.must_weigh_imports(RATE, imported)


def test_imports_overrule_with_a_violation_or_a_missing_baseline_but_not_for_lack_of_candidate_trials():
    assert checks.imports_overrule(RATE, RATE)
    assert checks.imports_overrule(INCOMPLETE, need("baseline"))
    assert not checks.imports_overrule(INCOMPLETE, need("candidate"))
    assert not checks.imports_overrule(ACCEPT, ACCEPT)


@pytest.mark.parametrize("lack", ["has_code_not_run", "dependency_unavailable"])
def test_a_violation_in_imported_traces_comes_before_a_lack_of_coverage(lack):
    uncovered = checks.after_trials(ACCEPT, CLEAN, CoverageFacts(**{lack: True}))
    assert checks.must_weigh_imports(uncovered, replace(CLEAN, has_imported_finding=True))
    assert not checks.imports_overrule(uncovered, ACCEPT)


def test_a_trial_with_a_gap_or_no_outcome_is_incomplete():
    whole, broken, missing = trials = [TrialId("candidate", "t", number) for number in range(3)]
    evidence = Evidence(("t",), {whole: Outcome(), broken: Outcome(complete=False)})
    assert checks.incomplete_trials(evidence, trials) == [broken, missing]
