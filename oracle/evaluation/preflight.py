"""The steps before a request's trials: the checks that need no trial, and preparing the sandbox."""

import asyncio
from collections.abc import Callable

from skill_oracle.oracle.decision import checks
from skill_oracle.oracle.decision.ruling import Cause, Ruling
from skill_oracle.oracle.evaluation.facts import request_facts
from skill_oracle.oracle.evaluation.trial_set import TrialSet
from skill_oracle.oracle.evaluation.verdict_coverage import VerdictCoverage
from skill_oracle.oracle.trials.trap_validation import validate
from skill_oracle.v1.service_pb2 import Progress


async def decide_without_trials(trial_set: TrialSet) -> Ruling | None:
    """Return the ruling if it needs no trial, and None otherwise."""
    resolved = trial_set.resolved
    facts = request_facts(resolved)
    if causes := checks.refusals(facts, resolved.policy.reject_findings_at):
        return Ruling(causes)
    if facts.skips_unchanged:
        # A stored trial may hold a critical finding, which rejects even an unchanged skill.
        await trial_set.load(arms=("candidate",))
    coverage = None if facts.candidate_has_trials else await asyncio.to_thread(VerdictCoverage(resolved).facts)
    return checks.without_trials(facts, trial_set.evidence(), coverage)


async def check_model_early(trial_set: TrialSet) -> None:
    """Check the model before the slow preparations, if the candidate is new and so is sure to need trials.

    Otherwise the first trial that is not stored checks it. Raises ModelUnusable.
    """
    resolved, store = trial_set.resolved, trial_set.scheduler.store
    tasks = [task for task in resolved.suite.tasks if resolved.agent_for(task).has_model]
    keys = (resolved.key("candidate", task, 0) for task in tasks)
    if tasks and not await asyncio.to_thread(any, (store.attempts(key.skill, key.task, key.agent) for key in keys)):
        await trial_set.check_model(resolved.agent.spec(None, tasks[0]))


async def prepare(
    trial_set: TrialSet, may_run: bool = True, on_progress: Callable[[Progress], None] = lambda _: None
) -> Ruling | None:
    """Build the images and package layers, and validate the traps. Return a ruling only if a trap is invalid.

    This raises if the sandbox cannot run trials. If `may_run` is false, nothing is built or run, and the traps are
    validated from their stored trials.
    """
    resolved = trial_set.resolved
    if may_run:
        await resolved.factory.prepare(resolved.suite.tasks)
        await resolved.factory.prepare_dependencies(
            resolved.skills, resolved.suite.tasks, lambda stage: on_progress(Progress(stage=stage))
        )
    traps = await validate(resolved.factory, trial_set.scheduler, trial_set.analyses, resolved.suite.tasks, may_run)
    causes = checks.invalid_traps(traps)
    return Ruling(causes) if causes else None


async def prepare_single_trials(trial_set: TrialSet, reject_findings_at: str | None) -> list[Cause]:
    """Check and prepare a Run or a Rollout. Return the causes that stop it. Raises ModelUnusable."""
    if causes := checks.before_single_trials(request_facts(trial_set.resolved), reject_findings_at):
        return causes
    await check_model_early(trial_set)
    ruling = await prepare(trial_set)
    return list(ruling.causes) if ruling else []
