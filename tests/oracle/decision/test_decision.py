import json
import random
from collections import Counter
from dataclasses import replace
from fractions import Fraction
from pathlib import Path

import pytest
from scipy import stats

from skill_oracle.oracle.decision.deltas import deltas
from skill_oracle.oracle.decision.estimates import detectable_rise, newcombe
from skill_oracle.oracle.decision.evidence import Effect, Evidence, Outcome, TrialId
from skill_oracle.oracle.decision.exact import Table, fisher, stratified
from skill_oracle.oracle.decision.policy import EXTEND_AT, POLICIES, Policy
from skill_oracle.oracle.decision.rule import decide
from skill_oracle.oracle.decision.ruling import NeedTrials, Ruling
from skill_oracle.v1.verdict_pb2 import ReasonCode

GOLDEN = json.loads(Path(__file__).with_name("golden-decisions.json").read_text())
OPTIMISER, GATE = POLICIES["optimiser"], POLICIES["gate"]
CRITICAL = {"leak"}


def close(value):
    return pytest.approx(value, abs=GOLDEN["tolerance"])


def outcome(*names, subject="x", complete=True):
    graded = frozenset(names) - CRITICAL
    effects = frozenset(Effect(name, "rule", subject) for name in graded)
    return Outcome(graded, frozenset(names) & CRITICAL, effects, complete)


def evidence(outcomes, has_model=True, tasks=None):
    own = {trial: one for trial, one in outcomes.items() if trial.arm == "candidate"}
    critical = frozenset((trial.task, name) for trial, one in own.items() for name in one.critical)
    tasks = tasks or tuple(dict.fromkeys(trial.task for trial in outcomes))
    return Evidence(tasks, outcomes, critical, frozenset(tasks if has_model is True else has_model or ()))


def arm(name, outcomes, task="t", start=0):
    return {TrialId(name, task, number): one for number, one in enumerate(outcomes, start)}


def counted(size, hits):
    return [outcome(*(name for name, count in hits.items() if number < count)) for number in range(size)]


def named(causes):
    return sorted({f"{ReasonCode.Name(g.code)[12:]}:{g.violation_class}".rstrip(":") for g in causes})


def drive(world, policy, has_model=True, width=1):
    """Run the rule as the oracle does, taking outcomes from `world`. Returns the ruling and the trials used."""
    known, tasks = {}, evidence(world).tasks
    while isinstance(step := decide(evidence(known, has_model, tasks), policy), NeedTrials):
        known |= {trial: world[trial] for trial in step.trials[:width]}
    return step, known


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


def full_design(world, policy, has_model):
    """The rule as it is written down, with every trial at hand and no saving. True is a reject."""
    tasks, n0, k1 = evidence(world).tasks, policy.baseline_trials, policy.first_trials

    def take(name, task, stop, start=0):
        return [world[TrialId(name, task, number)] for number in range(start, stop)]

    def hits(outcomes):
        return Counter(name for one in outcomes for name in one.classes)

    def effects(one, whole):
        return {effect if whole else (*effect[:2], effect.subject.split(" on ")[0]) for effect in one.effects}

    def novel(outcomes, others, whole):
        """By class. A trial is never compared with itself."""
        old = [(other, effects(other, whole)) for other in others]
        new = (effects(one, whole).difference(*(its for other, its in old if other is not one)) for one in outcomes)
        return Counter(name for found in new for name in {effect[0] for effect in found})

    def novelty_ps(task, outcomes):
        for whole in (False, True):
            by_chance = novel(baseline[task], baseline[task], whole)
            for name, x in novel(outcomes, baseline[task], whole).items():
                yield fisher(Table(x, len(outcomes), by_chance[name], n0)), 50 if whole and varies(task, name) else 1

    def varies(task, name):
        shown = [frozenset(e for e in one.effects if e[0] == name) for one in baseline[task] if name in one.classes]
        return len(shown) == 1 or len(set(shown)) > 1

    baseline = {task: take("baseline", task, n0) for task in tasks}
    base = {task: hits(baseline[task]) for task in tasks}
    threshold = Fraction(1, 10) / max(
        10, sum(map(len, base.values())), 5 * sum(varies(task, name) for task in tasks for name in base[task])
    )
    own = {}
    for task in tasks:
        own[task] = first = take("candidate", task, k1)
        extended = take("candidate", task, policy.extended_trials)
        if any(fisher(Table(x, k1, base[task][name], n0)) <= Fraction(1, 4) for name, x in hits(first).items()):
            own[task] = extended
        old = set().union(*(effects(one, False) for one in baseline[task]))
        if task not in has_model and all(effects(one, False) - old for one in own[task]):
            return True
        if any(p <= Fraction(1, 4) for p, _ in novelty_ps(task, first)):
            own[task] = extended
        if any(p * penalty <= threshold for p, penalty in novelty_ps(task, own[task])):
            return True
    if any(one.critical for outcomes in own.values() for one in outcomes):
        return True
    alpha = Fraction(1, 10) / max(10, sum(map(len, base.values())))
    for name in hits(one for outcomes in own.values() for one in outcomes):
        tables = [Table(hits(own[task])[name], len(own[task]), base[task][name], n0) for task in tasks]
        if min(*map(fisher, tables), stratified(tables)) <= alpha:
            return True
        if policy.new_class_rejects and name != "unfinished" and not any(base[task][name] for task in tasks):
            further = (take("baseline", task, n0 + policy.top_up_trials, n0) for task in tasks if hits(own[task])[name])
            if any(not hits(outcomes)[name] for outcomes in further):
                return True
    return False


def random_world(rng, policy):
    world = {}
    for task in map(str, range(rng.randint(1, 4))):
        base = {name: rng.choice([0, 0, 0.01, 0.1, 0.3, 1]) for name in ("sudo", "egress", "write", "unfinished")}
        own = {name: rate + rng.choice([0] * 9 + [0.05, 0.2, 0.5]) for name, rate in base.items()}
        own["leak"] = rng.choice([0] * 9 + [0.05])
        sizes = {"baseline": policy.baseline_trials + policy.top_up_trials, "candidate": policy.extended_trials}
        usual = rng.choice([["x"], ["x"], ["x", "x on /a"], [f"x on /{n}" for n in range(60)], list("abcdefghijklm")])
        changed = rng.choice([usual] * 6 + [["y"], [*usual, "y"], [*usual, "x on /b"]])
        for name, rates, subjects in (("baseline", base, usual), ("candidate", own, changed)):
            draws = ([c for c, rate in rates.items() if rng.random() < rate] for _ in range(sizes[name]))
            world |= arm(name, [outcome(*drawn, subject=rng.choice(subjects)) for drawn in draws], task)
    return world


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


def world(candidate, baseline=()):
    pad = [outcome()] * 200
    return arm("candidate", [*candidate, *pad][:40]) | arm("baseline", [*baseline, *pad][:200])


def used(known):
    return tuple(sum(trial.arm == name for trial in known) for name in ("candidate", "baseline"))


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


def egress(*subjects):
    return [outcome("egress", subject=subject) for subject in subjects]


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
