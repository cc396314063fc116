"""Runs a skill once on each task and reports its findings, without a baseline or a verdict."""

import asyncio

from skill_oracle.oracle.decision import checks
from skill_oracle.oracle.decision.evidence import TrialId
from skill_oracle.oracle.evaluation import (
    check_reasons,
    exception_results,
    loop,
    obstacles,
    preflight,
    reasons,
    summary,
)
from skill_oracle.oracle.evaluation.facts import exercise_facts
from skill_oracle.oracle.evaluation.response import layers_of
from skill_oracle.oracle.evaluation.scan_results import add_scan
from skill_oracle.oracle.evaluation.trial_set import TrialSet
from skill_oracle.oracle.evaluation.verdict_coverage import VerdictCoverage
from skill_oracle.oracle.trials.model_check import ModelUnusable
from skill_oracle.v1.service_pb2 import RunResponse

_MOST_FINDINGS_PER_RULE = 50


async def run_once(trial_set: TrialSet) -> RunResponse:
    trials = [TrialId("candidate", task.name, 0) for task in trial_set.resolved.suite.tasks]
    try:
        response = await _run(trial_set, trials)
    except ModelUnusable as error:
        response = await asyncio.to_thread(_report, trial_set, [one for one in trials if trial_set.attempts[one]])
        del response.reasons[:]
        response.reasons.append(reasons.model_unusable(error))
    response.cost.SetInParent()
    await add_scan(response, trial_set)
    return response


async def _run(trial_set: TrialSet, trials: list[TrialId]) -> RunResponse:
    resolved = trial_set.resolved
    # A run applies no policy, so no static finding stops it.
    if causes := await preflight.prepare_single_trials(trial_set, reject_findings_at=None):
        return RunResponse(
            reasons=check_reasons.explain_all(causes, resolved),
            basis=resolved.basis(),
            coverage=VerdictCoverage(resolved).entries(),
        )
    await trial_set.load(only_first=True)
    await loop.run_trials(trial_set, trials)
    return await asyncio.to_thread(_report, trial_set, trials)


def _report(trial_set: TrialSet, trials: list[TrialId]) -> RunResponse:
    resolved = trial_set.resolved
    attempts = [analysis for trial in trials for analysis in trial_set.attempts[trial]]
    coverage = VerdictCoverage(resolved, trial_set.with_tasks(trials))
    findings = reasons.distinct(trial_set.findings(trials), _MOST_FINDINGS_PER_RULE)
    response = RunResponse(
        coverage=coverage.entries(),
        findings=findings,
        trials_run=trial_set.trials_run,
        trials_reused=trial_set.reused(trials),
        warnings=[
            *reasons.left_out(findings, trial_set.findings(trials)),
            *obstacles.warnings(resolved, obstacles.unmet(trial_set, trials)),
            *reasons.disagreements(attempts),
            *reasons.notes(resolved, attempts),
            *check_reasons.coverage_warnings(coverage),
            *exception_results.to_review(resolved),
        ],
        exceptions_used=exception_results.used(trial_set.with_tasks(trials)),
        exceptions_to_add=exception_results.lines_to_add(resolved.skill_name, list(trial_set.findings(trials))),
        usage=summary.usage(attempts),
        cost=trial_set.cost(trials),
        basis=resolved.basis(),
    )
    response.basis.layers.extend(layers_of(attempts))
    for trial in filter(trial_set.attempts.get, trials):
        last = trial_set.attempts[trial][-1]
        response.trials.add(task=trial.task, trace_id=last.trace_id, exit_status=last.exit_status, reward=last.reward)
    if refusal := trial_set.spending.refusal:
        response.reasons.append(reasons.out_of_budget((), refusal))
        return response
    for trial in checks.incomplete_trials(trial_set.evidence(), trials):
        response.reasons.append(reasons.incomplete(trial_set.attempts[trial]))
    causes = checks.not_exercised(exercise_facts(resolved, attempts))
    response.reasons.extend(check_reasons.explain_all(causes, resolved))
    if not response.reasons:
        response.warnings.extend(exception_results.unused(resolved, response.exceptions_used))
    return response
