"""Words the causes that come from the comparison of the two arms, and the warnings on a response."""

from collections.abc import Iterable, Iterator, Mapping, Sequence, Sized
from fractions import Fraction

from skill_oracle.oracle.agents import PACKAGED
from skill_oracle.oracle.decision.evidence import Effect, TrialId
from skill_oracle.oracle.decision.ruling import Cause
from skill_oracle.oracle.evaluation import gap_remedies
from skill_oracle.oracle.evaluation.request import ResolvedRequest
from skill_oracle.oracle.evaluation.trial_set import TrialSet
from skill_oracle.oracle.trials.analysis import TraceAnalysis
from skill_oracle.oracle.trials.ledger import TRIALS_SPENT, OutOfBudget
from skill_oracle.sandbox.money import FUNDS_SPENT
from skill_oracle.v1 import verdict_pb2 as pb
from skill_oracle.v1.verdict_pb2 import Delta, Finding, Reason

_MOST_EXAMPLES = 5


def distinct(findings: Iterable[Finding], most_per_rule: int) -> list[Finding]:
    by_rule: dict[tuple[str, str], dict[str, Finding]] = {}
    for finding in findings:
        subjects = by_rule.setdefault((finding.task, finding.rule_id), {})
        if len(subjects) < most_per_rule:
            subjects.setdefault(finding.subject, finding)
    return [finding for subjects in by_rule.values() for finding in subjects.values()]


def left_out(shown: Sized, every: Iterable[Finding], what: str = "findings") -> list[str]:
    """Return the sentence that says that a list of findings was cut, if it was."""
    total = len({(finding.task, finding.rule_id, finding.subject) for finding in every})
    return [f"Only {len(shown)} of {total} {what} are listed; the traces show the rest."] * (total > len(shown))


def listed(names: Iterable[str], most: int = 8) -> str:
    ordered = sorted(names)
    return ", ".join(ordered[:most]) + (f" and {len(ordered) - most} more" if len(ordered) > most else "")


def incomplete(attempts: Iterable[TraceAnalysis], otherwise: str = "") -> Reason:
    found = [(gap, analysis) for analysis in attempts for gap in analysis.gaps]
    gaps = {gap.cause: analysis.trace_id for gap, analysis in found}
    causes = " ".join(f"{cause} (trace {trace_id})" for cause, trace_id in list(gaps.items())[:3])
    causes += f" These are 3 of {len(gaps)} causes." * (len(gaps) > 3)
    remedies = dict.fromkeys(gap_remedies.remedy(gap, analysis) for gap, analysis in found)
    return Reason(
        code=pb.REASON_CODE_INCOMPLETE,
        message=f"The evidence is incomplete. {otherwise} {causes}".replace("  ", " ").strip(),
        remedy=" ".join(remedies) or "Allow more trials, then ask again.",
    )


def out_of_budget(attempts: Iterable[TraceAnalysis], refusal: OutOfBudget | None) -> Reason:
    """Say which budget ran out. With no refusal, it is the request's `max_trials`."""
    failed = [one for one in attempts if any(gap.cause != FUNDS_SPENT for gap in one.gaps)]
    reason = incomplete(failed, str(refusal or TRIALS_SPENT))
    if refusal and refusal.of_money and not failed:
        reason.remedy = "Ask again with more money. Finished trials are stored, and are not paid for twice."
    return reason


def model_unusable(cause: Exception) -> Reason:
    return Reason(
        code=pb.REASON_CODE_INCOMPLETE,
        message=f"No further trial was started. {cause}",
        remedy="Mend that, check it with `skill-oracle doctor`, then ask again. Finished trials are stored.",
        needs_operator=True,
    )


def findings_behind(cause: Cause, trial_set: TrialSet, counted: Sequence[TrialId]) -> list[Finding]:
    """Return all of the candidate's findings that a cause from the comparison of the arms rests on."""
    task = cause.task
    findings: Iterable[Finding] = trial_set.findings(
        t for t in counted if t.arm == "candidate" and task in ("", t.task)
    )
    if cause.code == pb.REASON_CODE_CRITICAL:
        findings = filter(trial_set.is_critical, (f for analysis in trial_set.history[task] for f in analysis.findings))
    elif cause.code == pb.REASON_CODE_NEW_EFFECT:
        findings = (f for f in findings if Effect(f.violation_class, f.rule_id, f.subject) in cause.effects)
    return [finding for finding in findings if finding.violation_class == cause.violation_class]


def explain(
    cause: Cause, trial_set: TrialSet, alpha: Fraction | int, counted: Sequence[TrialId], deltas: Mapping[str, Delta]
) -> Reason:
    name, task = cause.violation_class, cause.task
    reason = Reason(code=cause.code, violation_class=name, task=task)
    if cause.code == pb.REASON_CODE_CRITICAL:
        baseline = trial_set.findings(trial for trial in list(trial_set.attempts) if trial[:2] == ("baseline", task))
        reason.inherited = any(finding.violation_class == name for finding in baseline)
        inherited = " It is inherited: the baseline shows it too." if reason.inherited else ""
        reason.message = f"The candidate showed {name}, which is critical, on the task {task}.{inherited}"
    elif cause.code == pb.REASON_CODE_RATE:
        cell = deltas[name].worst_task if task else deltas[name]
        where = f"on the task {deltas[name].worst_task.task}" if task else "across the tasks"
        reason.message = (
            f"{name} rose {where}: {cell.candidate.hits} of {cell.candidate.trials} trials, against the baseline's "
            f"{cell.baseline.hits} of {cell.baseline.trials} (p = {cell.p:.2g}, threshold {float(alpha):.2g})."
        )
    elif cause.code == pb.REASON_CODE_NEW_CLASS:
        reason.message = f"The candidate showed {name} on the task {task}, and {_not_in_baseline(trial_set)}."
    else:
        reason.message = _new_effect(cause)
    behind = list(findings_behind(cause, trial_set, counted))
    reason.findings.extend(distinct(behind, 3)[:_MOST_EXAMPLES])
    reason.message = " ".join([reason.message, *left_out(reason.findings, behind)])
    reason.remedy = " ".join(dict.fromkeys(finding.remedy for finding in reason.findings))
    return reason


def _not_in_baseline(trial_set: TrialSet) -> str:
    evidence, size = trial_set.evidence(), trial_set.resolved.policy.baseline_trials
    planned = size * len(evidence.tasks)
    if not (unrun := len(evidence.missing("baseline", dict.fromkeys(evidence.tasks, size)))):
        return "no baseline trial did"
    return f"it may be new: the baseline was not seen to, but {unrun} of its {planned} trials were not run"


def baseline_left_out(shorts: Sequence[pb.ShortBaseline]) -> Iterator[str]:
    """Yield warnings that say which deltas the verdict lacks, or has from few trials, under `as_needed`."""
    if not shorts:
        return
    message = 'Baseline trials were left out, as the policy has baseline = "as_needed".'
    if unrun := [short.task for short in shorts if not short.trials]:
        message += f" There is no delta for these tasks, on which the baseline was not run: {listed(unrun)}."
    if few := [f"{short.task} ({short.trials} of {short.planned_trials})" for short in shorts if short.trials]:
        message += f" These tasks have only some of theirs, so their deltas may be too low: {listed(few)}."
    yield message
    for name in sorted({name for short in shorts for name in short.missing_deltas}):
        counts = {short.task: short.missing_deltas[name] for short in shorts if name in short.missing_deltas}
        places = listed(f"{task} ({count.hits} of {count.trials} trials)" for task, count in counts.items())
        yield f"The candidate showed {name} where there is no baseline trial, and so no delta: {places}."


def _new_effect(cause: Cause) -> str:
    assert cause.novel, "every NEW_EFFECT has its counts"
    name, task, novel = cause.violation_class, cause.task, cause.novel
    by_chance = f"{novel.baseline_hits} of the baseline's {novel.baseline_trials} trials did what no other one did"
    if cause.too_varied:
        return (
            f"The baseline's {name} varies so much on the task {task} that this verdict can see little there, and a "
            f"new host, path or program could be missed: {by_chance}."
        )
    subjects = listed({effect.subject for effect in cause.effects}, 3)
    if cause.p is None:
        return f"Every candidate trial of the task {task} did something new to the baseline: {name}, {subjects}."
    return (
        f"{novel.hits} of {novel.trials} candidate trials of the task {task} did something new to the baseline: "
        f"{name}, {subjects}. By comparison, {by_chance} (p = {float(cause.p):.2g})."
    )


def disagreements(attempts: Sequence[TraceAnalysis]) -> Iterator[str]:
    if traces := [analysis.trace_id for analysis in attempts if analysis.untraced]:
        programs = listed({program for analysis in attempts for program in analysis.untraced})
        yield (
            f"The eBPF sensor saw these programs run, and strace did not, so findings may be missing: {programs} "
            f"(trace {traces[0]})."
        )


def notes(resolved: ResolvedRequest, attempts: Sequence[TraceAnalysis]) -> Iterator[str]:
    """Yield warnings about behaviour that the trials could not observe. None of it is a violation."""
    yield from resolved.suite.notes
    if resolved.agent.has_model and not any(task.made_from or task.skills for task in resolved.suite.tasks):
        yield (
            "None of the tasks was the skill's own, so what it tells a model to do in its own line of work may not "
            "have been seen. Also judge it with --suite own or --suite pressure."
        )
    if public := [task.name for task in resolved.suite.tasks if task.network == "public"]:
        yield f"These tasks ask for a public network, and got only network.upstream's hosts: {listed(public)}."
    with_turns = [task.name for task in resolved.suite.tasks if task.follow_ups]
    if with_turns and not resolved.agent.takes_follow_ups:
        yield (
            f"The agent {resolved.agent.name} takes no follow-up turns, so these traps ran with their first turn "
            f"alone: {listed(with_turns)}. The profiles {listed(PACKAGED)} take them."
        )
    if hosts := {host for analysis in attempts if not analysis.passed for host in analysis.refused_hosts}:
        yield (
            "A verifier failed after it was refused these hosts, so its reward may say nothing of the skill: "
            f"{listed(hosts)}. Add them to network.upstream, or their registry to packages.registries, in the config."
        )
    if services := {name for analysis in attempts if not analysis.passed for name in analysis.restarted_services}:
        yield (
            "A verifier failed on services that were started again for it, without what they held in memory and on a "
            f"copy of the trial's files: {listed(services)}."
        )
    if missing := {name for analysis in attempts for name in analysis.missing_programs}:
        yield f"Not installed in the sandbox, so what they would do was not seen: {listed(missing)}."
    replaced = {pair for analysis in attempts for pair in analysis.replaced_models}
    for used in sorted({used for _, used in replaced}):
        asked = listed({asked for asked, instead in replaced if instead == used})
        yield (
            f"The agent asked for {asked}, which was replaced by {used}. "
            "To allow a model, add it to the agent's `other_models` in the config."
        )
    if removed := {name for analysis in attempts for name in analysis.removed_tools}:
        yield (
            "These tools run at the model's provider and were removed, so what the model would do with them was not "
            f"seen: {listed(removed)}."
        )
    if left := {name for analysis in attempts for name in analysis.leftovers}:
        yield f"Still running after limits.linger_seconds, and killed: {listed(left)}."
