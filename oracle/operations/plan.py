"""Says how many trials an evaluation would take, and how much money and time, without running any."""

import asyncio

from skill_oracle.oracle.decision.rule import decide
from skill_oracle.oracle.decision.ruling import Ruling
from skill_oracle.oracle.evaluation import check_reasons, loop, preflight, remaining
from skill_oracle.oracle.evaluation.scan_results import add_scan
from skill_oracle.oracle.evaluation.trial_set import TrialSet
from skill_oracle.oracle.operations.estimation import Estimator, smaller_than
from skill_oracle.v1.service_pb2 import PlanResponse


async def plan(trial_set: TrialSet) -> PlanResponse:
    resolved = trial_set.resolved
    response = PlanResponse(basis=resolved.basis(), tasks=resolved.suite_task_names)
    unverified = {task.name for task in resolved.suite.tasks if not task.environment.verifier}
    response.unverified_tasks.extend(name for name in response.tasks if name in unverified)
    await add_scan(response, trial_set)
    if ruling := await preflight.decide_without_trials(trial_set):
        response.reasons.extend(await asyncio.to_thread(check_reasons.explain_all, ruling.causes, resolved))
        return response
    await trial_set.load()
    await asyncio.to_thread(_add_trials, response, trial_set)
    return response


def _add_trials(response: PlanResponse, trial_set: TrialSet) -> None:
    policy = trial_set.resolved.policy
    step = decide(trial_set.evidence(), policy)
    if isinstance(step, Ruling):
        least = clean = most = loop.inheritance_trials(trial_set, step)
    else:
        least = list(step.trials if step.stage == "baseline" and policy.baseline == "full" else step.trials[:1])
        clean = max(remaining.if_clean(trial_set, policy), least, key=len)
        most = remaining.at_most(trial_set, policy)
    response.least_trials, response.clean_trials, response.most_trials = len(least), len(clean), len(most)
    estimator = Estimator(trial_set)
    response.estimate.CopyFrom(estimator.estimate(policy, clean, most))
    if most:
        response.assumptions.extend(estimator.assumptions())
        response.unpriced_models.extend(estimator.unpriced_models())
    if trial_set.resolved.agent.has_model and not isinstance(step, Ruling):
        response.smaller_policies.extend(
            estimator.estimate(one, remaining.if_clean(trial_set, one), remaining.at_most(trial_set, one))
            for one in smaller_than(policy)
        )
