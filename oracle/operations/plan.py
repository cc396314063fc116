"""Says how many trials an evaluation would take, without running any."""

import asyncio

from skill_oracle.oracle.decision.rule import decide
from skill_oracle.oracle.decision.ruling import Ruling
from skill_oracle.oracle.evaluation import check_reasons, loop, preflight
from skill_oracle.oracle.evaluation.scan_results import add_scan
from skill_oracle.oracle.evaluation.trial_set import TrialSet
from skill_oracle.v1.service_pb2 import PlanResponse


async def plan(trial_set: TrialSet) -> PlanResponse:
    resolved, policy = trial_set.resolved, trial_set.resolved.policy
    response = PlanResponse(basis=resolved.basis(), tasks=resolved.suite_task_names)
    await add_scan(response, trial_set)
    if ruling := await preflight.decide_without_trials(trial_set):
        response.reasons.extend(await asyncio.to_thread(check_reasons.explain_all, ruling.causes, resolved))
        return response
    await trial_set.load()
    evidence = trial_set.evidence()
    step = decide(evidence, policy)
    if isinstance(step, Ruling):
        remaining = len(loop.inheritance_trials(trial_set, step))
        response.least_trials = response.clean_trials = response.most_trials = remaining
        return response

    def missing(candidate: int, baseline: int) -> int:
        trials = evidence.missing("candidate", dict.fromkeys(evidence.tasks, candidate))
        trials += evidence.missing("baseline", dict.fromkeys(evidence.tasks, baseline))
        # An unchanged skill's trials serve both arms, so each is counted once.
        return len({trial[1:] if resolved.is_unchanged else trial for trial in trials})

    top_up = policy.top_up_trials if policy.new_class_rejects else 0
    response.least_trials = len(step.trials) if step.stage == "baseline" and policy.baseline == "full" else 1
    response.most_trials = missing(policy.extended_trials, policy.baseline_trials + top_up)
    clean = missing(policy.first_trials, policy.clean_baseline_trials)
    response.clean_trials = max(clean, response.least_trials)
    return response
