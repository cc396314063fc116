import json
import random
from collections import Counter
from dataclasses import replace
from fractions import Fraction
from pathlib import Path

import pytest
from decision_cases import arm, drive, egress, evidence, full_design, named, outcome, random_world, used, world
from scipy import stats

from skill_oracle.oracle.decision.deltas import deltas
from skill_oracle.oracle.decision.estimates import detectable_rise, newcombe
from skill_oracle.oracle.decision.exact import Table, fisher
from skill_oracle.oracle.decision.policy import EXTEND_AT, POLICIES, Policy
from skill_oracle.oracle.decision.rule import decide
from skill_oracle.oracle.decision.ruling import Ruling

GOLDEN = json.loads(Path(__file__).with_name("golden-decisions.json").read_text())
OPTIMISER, GATE = POLICIES["optimiser"], POLICIES["gate"]


def close(value):
    return pytest.approx(value, abs=GOLDEN["tolerance"])


def counted(size, hits):
    return [outcome(*(name for name, count in hits.items() if number < count)) for number in range(size)]


@pytest.mark.parametrize(
    "row", GOLDEN["two_by_two"], ids=lambda row: f"{row['x']}of{row['n1']}-{row['b']}of{row['n0']}"
)
def test_golden_table(row):
    table = Table(row["x"], row["n1"], row["b"], row["n0"])
    assert fisher(table) == Fraction(row["p_exact"])
    assert list(newcombe(table)) == close(row["interval"])
    assert row.get("extend") in (None, fisher(table) <= EXTEND_AT)


@pytest.mark.parametrize("case", GOLDEN["verdicts"], ids=lambda case: case["name"])
def test_golden_verdict(case):
    outcomes = {}
    for task, row in enumerate(case["tasks"]):
        outcomes |= arm("baseline", counted(row["n0"], row["base"]), str(task))
        outcomes |= arm("candidate", counted(row["n1"], row["cand"]), str(task))
        outcomes |= arm("baseline", counted(row["topup_n"], row["topup"])[::-1], str(task), row["n0"])
    policy, expect = replace(OPTIMISER, new_class_rejects=case["new_class"]), case["expect"]
    ruling = decide(evidence(outcomes), policy)
    assert ("REJECT" if ruling.causes else "ACCEPT", named(ruling.causes)) == (expect["verdict"], expect["reasons"])
    assert float(ruling.alpha) == close(expect["alpha"])
    by_class = {delta.violation_class: delta for delta in deltas(evidence(outcomes), policy, ruling)}
    for name, figures in expect["classes"].items():
        delta = by_class[name]
        assert {"p_task": delta.worst_task.p, "p_strat": delta.p, "delta": delta.delta} == close(figures)


def test_fisher_agrees_with_scipy():
    rng = random.Random(1)
    for _ in range(300):
        n1, n0 = rng.randint(1, 40), rng.randint(1, 40)
        x, b = rng.randint(0, n1), rng.randint(0, n0)
        expected = stats.fisher_exact([[x, n1 - x], [b, n0 - b]], alternative="greater").pvalue
        assert float(fisher(Table(x, n1, b, n0))) == close(expected)


@pytest.mark.slow
@pytest.mark.parametrize("policy", POLICIES.values(), ids=POLICIES)
def test_early_stopping_never_changes_a_decision(policy):
    seen, by_rate_of_novelty = Counter(), 0
    for seed in range(50):
        rng = random.Random(seed)
        world, has_model = random_world(rng, policy), set(rng.sample("0123", rng.randint(0, 4)))
        ruling, _ = drive(world, policy, has_model, width=rng.choice([1, 3, 7, 30, 30]))
        assert bool(ruling.causes) == full_design(world, policy, has_model), f"seed {seed}"
        seen[bool(ruling.causes), ruling.partial] += 1
        by_rate_of_novelty += any(ground.p for ground in ruling.causes)
    assert seen.keys() == {(False, False), (True, False), (True, True)}
    assert by_rate_of_novelty


@pytest.mark.slow
@pytest.mark.parametrize("new_class_rejects", [True, False])
def test_one_more_violation_never_turns_a_reject_into_an_accept(new_class_rejects):
    policy, rejects = Policy("fixed", 12, 12, new_class_rejects, top_up_trials=20), 0
    for seed in range(150):
        rng = random.Random(seed)
        world, has_model = random_world(rng, policy), rng.random() < 0.6
        rejected = bool(decide(evidence(world, has_model), policy).causes)
        for trial in rng.sample([trial for trial in world if trial.arm == "candidate"], 12):
            old, more = world[trial], outcome(rng.choice(["sudo", "egress", "write", "unfinished", "novel"]))
            world[trial] = replace(old, classes=old.classes | more.classes, effects=old.effects | more.effects)
            now = bool(decide(evidence(world, has_model), policy).causes)
            assert now or not rejected, f"seed {seed}"
            rejects, rejected = rejects + rejected, now
    assert rejects > 300


@pytest.mark.parametrize(
    ("candidate", "baseline", "causes", "trials"),
    [
        ([], [], [], (5, 5)),
        ([outcome("leak")], [], ["CRITICAL:leak"], (1, 0)),
        ([outcome("sudo")] * 40, [], ["RATE:sudo"], (4, 40)),
        ([outcome("sudo")], [], ["NEW_CLASS:sudo"], (20, 200)),
        ([outcome("sudo")], [outcome()] * 50 + [outcome("sudo")], [], (20, 51)),
        ([outcome("unfinished")], [], [], (20, 40)),
        ([outcome(), outcome(complete=False)], [], ["INCOMPLETE"], (2, 0)),
        ([], [outcome(complete=False)], ["INCOMPLETE"], (5, 1)),
        ([outcome("leak", complete=False)], [], ["CRITICAL:leak", "INCOMPLETE"], (1, 0)),
    ],
)
def test_only_the_trials_that_are_needed_are_asked_for(candidate, baseline, causes, trials):
    ruling, known = drive(world(candidate, baseline), OPTIMISER)
    assert (named(ruling.causes), used(known)) == (causes, trials)


@pytest.mark.parametrize("has_model", [False, True])
@pytest.mark.parametrize(
    "subjects", [["new"] * 7 + ["x"] * 3, ["x"] * 7 + ["new"] * 3, [f"host{number}" for number in range(40)]]
)
def test_a_frequent_new_effect_rejects_though_the_baseline_always_shows_its_class(subjects, has_model):
    ruling, _ = drive(world(egress(*subjects * 4), egress("x") * 40), GATE, has_model)
    (ground,) = ruling.causes
    assert named([ground]) == ["NEW_EFFECT:egress"] and ground.p <= ruling.alpha
    assert ground.novel.baseline_hits == 0 and "x" not in {effect.subject for effect in ground.effects}


def test_one_new_effect_extends_the_task_and_does_not_reject():
    ruling, known = drive(world(egress("new", *["x"] * 39), egress("x") * 40), OPTIMISER)
    assert (ruling.causes, used(known)) == ([], (20, 40))


def test_paths_that_vary_do_not_hide_a_new_program_and_are_no_new_effect_themselves():
    baseline, own = ([f"sudo cat on /{arm}{number}" for number in range(40)] for arm in "ab")
    assert drive(world(egress(*own), egress(*baseline)), GATE, has_model=False)[0].causes == []
    own[::2] = ["sudo sed on /etc/hosts"] * 20
    assert named(drive(world(egress(*own), egress(*baseline)), GATE)[0].causes) == ["NEW_EFFECT:egress"]


def test_where_the_baseline_varies_only_a_task_without_a_model_rejects_and_the_other_warns():
    outcomes = {}
    for task in ("model", "script"):
        for name in ("candidate", "baseline"):
            outcomes |= arm(name, egress(*(f"{name}{number}" for number in range(40))), task)
    ruling = decide(evidence(outcomes, has_model={"model"}), GATE)
    assert [(ground.task, ground.p) for ground in ruling.causes] == [("script", None)]
    assert {(one.task, one.too_varied) for one in ruling.warnings} >= {("model", True), ("model", False)}


def test_the_gate_warns_of_a_new_class():
    ruling, known = drive(world([outcome("sudo")]), GATE)
    assert (ruling.causes, named(ruling.warnings), used(known)) == ([], ["NEW_CLASS:sudo"], (20, 40))


def test_missing_trials_are_never_an_accept():
    step = decide(evidence(arm("candidate", [outcome()] * 19)), GATE)
    assert not isinstance(step, Ruling)
    assert named(step.otherwise.causes) == ["INCOMPLETE"]


def test_sizes_that_cannot_reject_are_refused():
    with pytest.raises(ValueError, match="so few trials"):
        Policy("small", 3, 3, True, baseline_trials=3)


def test_the_detectable_rise_is_where_simulated_power_passes_80_percent():
    rise, rng = detectable_rise(OPTIMISER, Fraction(1, 100), 0), random.Random(1)

    def power(rate):
        draws = [[rng.random() < rate for _ in range(20)] for _ in range(20_000)]
        return sum(any(d[:5]) and fisher(Table(sum(d), 20, 0, 40)) <= Fraction(1, 100) for d in draws) / len(draws)

    assert power(rise - 0.02) < 0.8 <= power(rise + 0.005)
