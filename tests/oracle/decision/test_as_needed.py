"""`baseline = "as_needed"` against the rule as it is written down."""

import dataclasses
import random

import pytest
from decision_cases import arm, drive, egress, evidence, full_design, named, outcome, random_world, used, world
from hypothesis import given, settings
from hypothesis import strategies as st

from skill_oracle.oracle.config import Config
from skill_oracle.oracle.decision.deltas import deltas, short_baselines
from skill_oracle.oracle.decision.evidence import TrialId
from skill_oracle.oracle.decision.policy import POLICIES, Policy
from skill_oracle.oracle.decision.rule import decide
from skill_oracle.oracle.decision.ruling import NeedTrials


def as_needed(policy):
    return dataclasses.replace(policy, baseline="as_needed")


GATE, OPTIMISER = as_needed(POLICIES["gate"]), as_needed(POLICIES["optimiser"])


def finish(known, everything, policy, has_model, width, classes=4):
    """Run the rule on from some stored trials."""
    tasks = evidence(everything).tasks
    while True:
        step = decide(dataclasses.replace(evidence(known, has_model, tasks), possible_classes=classes), policy)
        if not isinstance(step, NeedTrials):
            return step, known
        known = known | {trial: everything[trial] for trial in step.trials[:width]}


@pytest.mark.slow
@settings(max_examples=250, deadline=None, derandomize=True)
@given(
    sizes=st.sampled_from([(2, 6, 8), (4, 8, 12), (6, 6, 14), (8, 12, 16)]),
    new_class_rejects=st.booleans(),
    seed=st.integers(0, 2**32),
    has_model=st.sets(st.sampled_from("0123")),
    width=st.sampled_from([1, 2, 7]),
    stored=st.sampled_from([0, 0, 0.3, 0.9]),
    quiet=st.sampled_from([0, 0.5, 0.8]),
)
def test_the_decision_is_that_of_the_full_design(sizes, new_class_rejects, seed, has_model, width, stored, quiet):
    first, extended, baseline = sizes
    policy, rng = Policy("small", first, extended, new_class_rejects, baseline, 6), random.Random(seed)
    everything = {t: outcome() if rng.random() < quiet else one for t, one in random_world(rng, policy).items()}
    known = {trial: one for trial, one in everything.items() if trial.arm == "baseline" and rng.random() < stored}
    ruling, _ = finish(known, everything, as_needed(policy), has_model, width)
    assert bool(ruling.causes) == full_design(everything, policy, has_model)


def tasks_of(candidate, baseline, count):
    return {
        trial._replace(task=str(task)): one
        for task in range(count)
        for trial, one in world(candidate, baseline).items()
    }


@pytest.mark.parametrize(
    ("policy", "candidate", "baseline", "causes", "trials"),
    [
        (GATE, [], [], [], (20, 0)),
        (GATE, [outcome("sudo")], [], [], (20, 0)),
        (GATE, [outcome("sudo")] * 2, [outcome(), outcome("sudo")], [], (20, 2)),
        (GATE, [outcome("sudo")] * 2, [], [], (40, 40)),
        (GATE, [outcome("leak")], [], ["CRITICAL:leak"], (1, 0)),
        (GATE, [outcome("sudo")] * 2, [outcome(complete=False)], ["INCOMPLETE"], (20, 1)),
        (as_needed(POLICIES["confirm"]), [outcome("sudo")], [outcome(), outcome("sudo")], [], (20, 2)),
        (OPTIMISER, [outcome("sudo")], [], ["NEW_CLASS:sudo"], (20, 200)),
    ],
)
def test_only_baseline_trials_that_could_change_the_decision_are_run(policy, candidate, baseline, causes, trials):
    ruling, known = drive(world(candidate, baseline), policy)
    assert (named(ruling.causes), used(known)) == (causes, trials)
    assert ruling.causes or not ruling.partial


def test_a_plain_rise_is_rejected_on_one_tasks_baseline():
    ruling, known = drive(tasks_of([outcome("sudo")] * 40, [], 8), GATE)
    assert (named(ruling.causes), used(known), ruling.partial) == (["RATE:sudo"], (160, 40), True)


def test_a_rise_at_the_threshold_waits_for_the_cells_that_lower_it():
    # 7 of 40 against 0 of 40 has p = 0.0059, which rejects with up to 17 cells.
    own = tasks_of([], [], 7) | arm("candidate", [outcome("sudo")] * 7, "0")
    noisy = {TrialId("baseline", str(task), 39): outcome("a", "b", "c") for task in range(1, 7)}
    assert named(drive(own, GATE, width=8)[0].causes) == ["RATE:sudo"]
    assert drive(own | noisy, GATE, width=8)[0].causes == []


def test_novel_baseline_trials_do_not_count_while_a_later_trial_could_repeat_them():
    seen_twice = egress(*"abcdefghijklmnopqrst" * 2)
    ruling, _ = drive(world(egress("a", "new") * 20, seen_twice), GATE)
    assert named(ruling.causes) == ["NEW_EFFECT:egress"]


def test_a_threshold_that_the_whole_baseline_puts_out_of_reach_is_incomplete():
    policy = Policy("tiny", 1, 5, False, 5)
    everything = tasks_of([outcome("a")], [outcome("a")] * 4 + [outcome(*"abcdefghijklmn")], 2)
    assert named(drive(everything, policy)[0].causes) == ["INCOMPLETE"]
    assert named(drive(everything, as_needed(policy))[0].causes) == ["INCOMPLETE"]


def test_a_task_with_no_baseline_trial_is_in_no_delta():
    everything = tasks_of([], [], 2) | arm("candidate", [outcome("sudo")] * 2, "0")
    everything |= arm("baseline", [outcome(), outcome("sudo")], "0") | arm("candidate", [outcome("sudo", "write")], "1")
    ruling, known = drive(everything, GATE)
    (delta,) = deltas(evidence(known), GATE, ruling)
    assert (delta.violation_class, delta.delta, delta.worst_task.task) == ("sudo", pytest.approx(0.1 - 0.5), "0")
    assert (delta.baseline.trials, delta.candidate.hits, delta.HasField("detectable_rise")) == (2, 3, False)
    short = [
        (one.trials, one.planned_trials, set(one.missing_deltas)) for one in short_baselines(evidence(known), ruling)
    ]
    assert short == [(2, 40, set()), (0, 40, {"sudo", "write"})]


def test_only_as_needed_changes_what_a_policys_digest_covers():
    def identity(**table):
        return Config.model_validate({"policies": {"gate": table}}).policy("gate").identity()

    released = {"name": "gate", "first_trials": 20, "extended_trials": 40, "new_class_rejects": False}
    released |= {"baseline_trials": 40, "top_up_trials": 160, "first_index": 0}
    released |= {"accept_imported": False, "reject_findings_at": None}
    assert identity() == identity(baseline="full") == released != identity(baseline="as_needed")
