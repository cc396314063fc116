"""Invented trials for the decision rule, and the rule as it is written down, to compare with."""

from collections import Counter
from fractions import Fraction

from skill_oracle.oracle.decision.evidence import Effect, Evidence, Outcome, TrialId
from skill_oracle.oracle.decision.exact import Table, fisher, stratified
from skill_oracle.oracle.decision.rule import decide
from skill_oracle.oracle.decision.ruling import NeedTrials
from skill_oracle.v1.verdict_pb2 import ReasonCode

CRITICAL = {"leak"}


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


def named(causes):
    return sorted({f"{ReasonCode.Name(g.code)[12:]}:{g.violation_class}".rstrip(":") for g in causes})


def drive(world, policy, has_model=True, width=1):
    """Run the rule as the oracle does, taking outcomes from `world`. Returns the ruling and the trials used."""
    known, tasks = {}, evidence(world).tasks
    while isinstance(step := decide(evidence(known, has_model, tasks), policy), NeedTrials):
        known |= {trial: world[trial] for trial in step.trials[:width]}
    return step, known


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
        if min(*map(fisher, tables), stratified(tuple(tables))) <= alpha:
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


def world(candidate, baseline=()):
    pad = [outcome()] * 200
    return arm("candidate", [*candidate, *pad][:40]) | arm("baseline", [*baseline, *pad][:200])


def used(known):
    return tuple(sum(trial.arm == name for trial in known) for name in ("candidate", "baseline"))


def egress(*subjects):
    return [outcome("egress", subject=subject) for subject in subjects]
