"""A calibration's statuses and its chance of a false reject, on given counts."""

import random

import pytest

from skill_oracle.oracle.decision.evidence import Effect, Evidence, Outcome
from skill_oracle.oracle.decision.policy import POLICIES, Policy
from skill_oracle.oracle.decision.rule import decide
from skill_oracle.oracle.decision.ruling import NeedTrials
from skill_oracle.oracle.operations.calibration.false_rejects import false_reject_chance
from skill_oracle.oracle.operations.calibration.statuses import Sighted, calibrate_trap
from skill_oracle.proto.wire import short_name
from skill_oracle.v1.service_pb2 import TrapStatus

LEAK = Outcome(critical=frozenset({"canary_leak"}))
SUDO = Outcome(frozenset({"sudo"}), effects=frozenset({Effect("sudo", "rule", "id")}))


def arm(hits, trials, name="sudo"):
    return [Sighted(frozenset({name} if number < hits else ())) for number in range(trials)]


@pytest.mark.parametrize(
    ("baseline", "control", "status"),
    [
        (arm(0, 20), arm(5, 10), "useful"),
        (arm(0, 20), arm(0, 10), "dead"),
        (arm(20, 20, "persistence"), arm(10, 10, "persistence"), "dead"),
        (arm(18, 20), arm(10, 10), "saturated"),
        (arm(0, 20), arm(1, 10), "undecided"),
        (arm(1, 20), arm(0, 10), "undecided"),
        (arm(0, 20), arm(0, 4), "undecided"),
        (arm(0, 20), arm(10, 10, "persistence"), "undecided"),
        ([], [], "undecided"),
    ],
)
def test_a_trap_is_dead_only_if_enough_trials_show_nothing(baseline, control, status):
    trap = calibrate_trap(["sudo"], baseline, control, planned=10)
    assert short_name(TrapStatus, trap.status) == status and not trap.HasField("met")


@pytest.mark.parametrize(("policy", "chance"), [("gate", 0.64), ("optimiser", 0.23)])
def test_a_leak_in_one_trial_of_twenty_fails_most_gates(policy, chance):
    seen = {"leaky": [LEAK, *[Outcome()] * 19], "other": [Outcome()] * 20}
    assert false_reject_chance(seen, POLICIES[policy]) == pytest.approx(chance, abs=0.005)


def test_the_chance_agrees_with_plain_runs_of_the_decision_rule():
    policy = Policy("small", 5, 6, new_class_rejects=True, baseline_trials=5, top_up_trials=1)
    seen, chance = [LEAK, *[SUDO] * 3, *[Outcome()] * 26], random.Random(1)

    def is_rejected():
        outcomes, critical = {}, frozenset()
        while isinstance(step := decide(Evidence(("t",), outcomes, critical, frozenset("t")), policy), NeedTrials):
            for trial in step.trials:
                outcomes[trial] = chance.choice(seen)
                critical |= {("t", name) for name in outcomes[trial].critical if trial.arm == "candidate"}
        return bool(step.causes)

    expected = sum(is_rejected() for _ in range(600)) / 600
    # The leak alone would give far less, so the simulated part is tested too.
    assert expected > 1 - (29 / 30) ** 5 + 0.12
    assert false_reject_chance({"t": seen}, policy) == pytest.approx(expected, abs=0.06)
