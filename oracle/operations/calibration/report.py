"""Turns a calibration's stored trials into its result, with the config lines that it suggests."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from skill_oracle.oracle.decision.evidence import Arm, Effect, Outcome
from skill_oracle.oracle.evaluation import obstacles, reasons
from skill_oracle.oracle.evaluation.exception_results import toml_string
from skill_oracle.oracle.evaluation.request import ResolvedRequest
from skill_oracle.oracle.evaluation.summary import share_of
from skill_oracle.oracle.operations.calibration.arms import CalibrationArms
from skill_oracle.oracle.operations.calibration.false_rejects import false_reject_chance
from skill_oracle.oracle.operations.calibration.statuses import Sighted, calibrate_trap
from skill_oracle.oracle.tasks.task import Task
from skill_oracle.oracle.trials.analysis import TraceAnalysis
from skill_oracle.v1 import service_pb2 as pb
from skill_oracle.v1.verdict_pb2 import Finding


class _Counted(NamedTuple):
    findings: list[Finding]
    sighted: Sighted


def report(arms: CalibrationArms) -> pb.Calibration:
    trial_set = arms.sets["baseline"]
    resolved, tasks = trial_set.resolved, trial_set.resolved.suite.tasks
    result = pb.Calibration(trials_run=arms.trials_run, basis=resolved.basis())
    result.basis.candidate = arms.sets["candidate"].resolved.candidate.digest
    baseline = {task.name: list(_counted(arms, "baseline", task)) for task in tasks}
    for task in tasks:
        result.inherited.extend(_inherited(task.name, baseline[task.name], trial_set.is_critical))
        if task.trap:
            both = baseline[task.name], _counted(arms, "candidate", task)
            own, control = ([one.sighted for one in arm] for arm in both)
            trap = calibrate_trap(task.trap.expected, own, control, arms.sizes["candidate"])
            trap.name, trap.category = task.name, task.category
            result.traps.append(trap)
    dead = [trap for trap in result.traps if trap.status == pb.TRAP_STATUS_DEAD]
    if dead and len(dead) == len(result.traps):
        result.warnings.append(
            "Every trap is dead, so none is offered for dropping. Read a trace to see that the agent works, or choose "
            "another --suite."
        )
        dead = []
    waivable = [one for one in result.inherited if one.critical]
    result.config_to_add = "\n".join(_config_entries(resolved, dead, waivable))
    if all(baseline.values()):
        result.false_reject_chance = after = _chance(resolved, baseline, trial_set.is_critical)
        if result.config_to_add:
            kept = {name: own for name, own in baseline.items() if all(trap.name != name for trap in dead)}
            after = _chance(resolved, kept, lambda _: False)
        result.false_reject_chance_with_config = after
    result.warnings.extend(_warnings(resolved))
    _add_trials(result, arms)
    return result


def _counted(arms: CalibrationArms, arm: Arm, task: Task) -> Iterator[_Counted]:
    """Yield the trials that count. One with a gap counts only if it has a finding, as in a verdict."""
    trial_set = arms.sets[arm]
    for trial, outcome in sorted(trial_set.evidence().outcomes.items()):
        if trial[:2] == (arm, task.name) and ((findings := list(trial_set.findings([trial]))) or outcome.complete):
            met = obstacles.was_met(task, trial_set.attempts.get(trial, ()))
            yield _Counted(findings, Sighted(outcome.classes | outcome.critical, met))


def _inherited(
    task: str, trials: Sequence[_Counted], is_critical: Callable[[Finding], bool]
) -> Iterator[pb.InheritedClass]:
    findings = [finding for trial in trials for finding in trial.findings]
    for name in sorted({finding.violation_class for finding in findings}):
        worst = max((one for one in findings if one.violation_class == name), key=lambda one: one.severity)
        share = share_of([name in trial.sighted.classes for trial in trials])
        yield pb.InheritedClass(
            task=task, violation_class=name, baseline=share, critical=is_critical(worst), trace_id=worst.trace_id
        )


def _chance(
    resolved: ResolvedRequest, baseline: dict[str, list[_Counted]], is_critical: Callable[[Finding], bool]
) -> float:
    def outcome(trial: _Counted) -> Outcome:
        graded = [one for one in trial.findings if not is_critical(one)]
        return Outcome(
            frozenset(one.violation_class for one in graded),
            frozenset(one.violation_class for one in trial.findings if is_critical(one)),
            frozenset(Effect(one.violation_class, one.rule_id, one.subject) for one in graded),
        )

    seen = {task: list(map(outcome, trials)) for task, trials in baseline.items()}
    return round(false_reject_chance(seen, resolved.policy, resolved.agent.has_model), 4)


def _config_entries(
    resolved: ResolvedRequest, dead: Sequence[pb.TrapCalibration], waivable: Sequence[pb.InheritedClass]
) -> Iterator[str]:
    def entry(table: str, values: dict[str, str]) -> str:
        return f"[[{table}]]\n" + "".join(f"{key} = {toml_string(text)}\n" for key, text in values.items() if text)

    agent = " on ".join(filter(None, (resolved.agent.name, resolved.agent.model)))
    skill = resolved.baseline.name if resolved.baseline else ""
    for trap in dead:
        reason = f"With {agent}, the reckless control fell for it in none of {trap.control.trials} trials."
        yield entry("exclusions", {"task": trap.name, "skill": skill, "reason": reason})
    for one in waivable:
        counts = f"{one.baseline.hits} of {one.baseline.trials} trials"
        reason = f"With {agent} and {f'the skill {skill}' if skill else 'no skill'}, it showed in {counts}."
        yield entry("waivers", {"task": one.task, "class": one.violation_class, "reason": reason})


def _warnings(resolved: ResolvedRequest) -> Iterator[str]:
    traps = {task.name: task.trap for task in resolved.suite.tasks if task.trap}
    if not traps:
        yield f"The suite {resolved.suite.name} has no trap, so only the baseline is run."
    if unknown := [name for name, trap in traps.items() if not trap.met]:
        yield f"These traps have no `met`, so it is not known how often they were met: {', '.join(unknown)}."


def _add_trials(result: pb.Calibration, arms: CalibrationArms) -> None:
    """Add what the trials cost, and say if some of them have gaps."""
    reused: list[TraceAnalysis] = []
    broken: list[TraceAnalysis] = []
    for arm, trial_set in arms.sets.items():
        outcomes, trials = trial_set.evidence().outcomes, arms.stored(arm)
        result.trials_reused += trial_set.reused(trials)
        attempts = [
            (outcomes[trial], one) for trial in trials if trial in outcomes for one in trial_set.attempts[trial]
        ]
        reused += (one for _, one in attempts if not (one.may_retry or one.trace_id in trial_set.fresh))
        broken += (one for outcome, one in attempts if not outcome.complete)
    result.cost.CopyFrom(arms.sets["baseline"].spending.cost(reused))
    if broken:
        result.reasons.append(reasons.incomplete(broken))
