"""Runs the trials that a case needs, and no others."""

import asyncio
from collections.abc import Callable, Sequence

from skill_oracle.oracle.decision.evidence import Arm, TrialId
from skill_oracle.oracle.decision.rule import NeedTrials, Ruling, decide
from skill_oracle.oracle.evaluation import reasons, summary
from skill_oracle.oracle.evaluation.request import ResolvedRequest
from skill_oracle.oracle.evaluation.response import build_response, layers_of, without_trials
from skill_oracle.oracle.evaluation.scan_results import link
from skill_oracle.oracle.evaluation.trial_set import ARMS, IMPORTED, TrialSet
from skill_oracle.oracle.evaluation.verdict_coverage import VerdictCoverage
from skill_oracle.oracle.trials.trap_validation import validate
from skill_oracle.v1.service_pb2 import PlanResponse, Progress, RunResponse
from skill_oracle.v1.verdict_pb2 import (
    DECISION_ACCEPT,
    REASON_CODE_CRITICAL,
    REASON_CODE_INCOMPLETE,
    EvaluateResponse,
    Reason,
)

_MOST_FINDINGS_PER_RULE = 50


def precheck(trial_set: TrialSet, with_policy: bool = True) -> Reason | None:
    """What rejects the candidate before any trial."""
    resolved = trial_set.resolved
    return _refusal(resolved, with_policy) or (
        None if resolved.candidate_has_trials else reasons.nothing_to_run(resolved)
    )


def _refusal(resolved: ResolvedRequest, with_policy: bool = True) -> Reason | None:
    if resolved.widenings():
        return reasons.widened(resolved)
    return reasons.static(resolved) if with_policy else None


async def _settled_without_trials(trial_set: TrialSet) -> list[Reason] | None:
    """The verdict's reasons, if it needs no trial. None at all make it an ACCEPT."""
    resolved = trial_set.resolved
    if reason := _refusal(resolved):
        return [reason]
    if resolved.skip_unchanged and resolved.baseline and resolved.baseline.digest == resolved.candidate.digest:
        await trial_set.load(arms=("candidate",))
        if not (
            trial_set.evidence().critical or any(one.unread for some in trial_set.history.values() for one in some)
        ):
            return []
    if resolved.candidate_has_trials:
        return None
    coverage = VerdictCoverage(resolved)
    is_inert = await asyncio.to_thread(coverage.is_all_inert)
    return [] if resolved.baseline and is_inert else list(coverage.reasons())


async def make_ready(
    trial_set: TrialSet, may_run: bool = True, on_progress: Callable[[Progress], None] = lambda _: None
) -> Reason | None:
    """Raises if no trial could run. An invalid trap is found here, before any trial is spent on the skills."""
    resolved = trial_set.resolved
    if may_run:
        await resolved.factory.prepare(resolved.suite.tasks)
        await resolved.factory.prepare_dependencies(
            resolved.skills, resolved.suite.tasks, lambda stage: on_progress(Progress(stage=stage))
        )
    traps = await validate(resolved.factory, trial_set.scheduler, trial_set.analyses, resolved.suite.tasks, may_run)
    invalid = [trap for trap in traps if not trap.valid]
    return reasons.invalid_traps(invalid) if invalid else None


async def evaluate(
    trial_set: TrialSet,
    budget: int | None,
    on_progress: Callable[[Progress], None] = lambda _: None,
    may_run: bool = True,
) -> EvaluateResponse:
    """Unless it `may_run`, not even a trap's own trials are run, and no sandbox is needed."""
    result = await _evaluate(trial_set, budget, on_progress, may_run)
    await _add_scan(result, trial_set)
    return result


async def _add_scan(response: EvaluateResponse | RunResponse | PlanResponse, trial_set: TrialSet) -> None:
    attempts = [(task, analysis) for task, history in trial_set.history.items() for analysis in history]
    if trial_set.resolved.scans and (
        scan := await asyncio.to_thread(link, trial_set.resolved, trial_set.scheduler.store, attempts)
    ):
        response.scan.CopyFrom(scan)
        if not isinstance(response, PlanResponse):
            response.warnings.extend(scan.problems)


async def _evaluate(
    trial_set: TrialSet, budget: int | None, on_progress: Callable[[Progress], None], may_run: bool
) -> EvaluateResponse:
    if (found := await _settled_without_trials(trial_set)) is not None:
        return await asyncio.to_thread(without_trials, trial_set.resolved, found)
    on_progress(Progress(stage="sandbox"))
    if reason := await make_ready(trial_set, may_run, on_progress):
        return await asyncio.to_thread(without_trials, trial_set.resolved, [reason])
    result = await run_until_decided(trial_set, ARMS, budget, on_progress)
    imported = (
        analysis for history in trial_set.history.values() for analysis in history if analysis.key.backend == IMPORTED
    )
    if result.decision != DECISION_ACCEPT or not any(analysis.findings for analysis in imported):
        return result
    # What imported traces show may reject, though they could not have accepted.
    second = TrialSet(trial_set.resolved, trial_set.scheduler, trial_set.analyses, imported=["candidate"])
    second.trials_run, second.fresh = trial_set.trials_run, trial_set.fresh
    with_imports = await run_until_decided(second, ["baseline"], budget, on_progress)
    trial_set.trials_run = result.trials_run = second.trials_run
    step = decide(second.evidence(), trial_set.resolved.policy)
    rejects = any(reason.code != REASON_CODE_INCOMPLETE for reason in with_imports.reasons)
    return with_imports if rejects or (isinstance(step, NeedTrials) and step.trials[0].arm == "baseline") else result


async def run_until_decided(
    trial_set: TrialSet, arms: Sequence[Arm], budget: int | None, on_progress: Callable[[Progress], None]
) -> EvaluateResponse:
    """Trials are run only in `arms`."""
    await trial_set.load()
    running: dict[asyncio.Task[None], TrialId] = {}
    try:
        while True:
            step = decide(trial_set.evidence(), trial_set.resolved.policy)
            stage, wanted = (
                (step.stage, step.trials) if isinstance(step, NeedTrials) else ("baseline", _for_label(trial_set, step))
            )
            room = trial_set.scheduler.jobs - len(running)
            if budget is not None:
                room = min(room, budget - trial_set.trials_run - len(running))
            for trial in [trial for trial in wanted if trial.arm in arms and trial not in running.values()][
                : max(0, room)
            ]:
                running[asyncio.create_task(trial_set.run(trial))] = trial
            if running:
                on_progress(
                    Progress(
                        stage=stage, trials_run=trial_set.trials_run, trials_pending=max(len(wanted), len(running))
                    )
                )
                for task in (await asyncio.wait(running, return_when=asyncio.FIRST_COMPLETED))[0]:
                    del running[task]
                    task.result()
            # Another caller may have stored a trial meanwhile, and it counts here too.
            elif not await trial_set.load():
                ruling = step.otherwise if isinstance(step, NeedTrials) else step
                return await asyncio.to_thread(build_response, trial_set, ruling, isinstance(step, NeedTrials))
    finally:
        for task in running:
            task.cancel()
        await asyncio.gather(*running, return_exceptions=True)


def _for_label(trial_set: TrialSet, ruling: Ruling) -> list[TrialId]:
    """A critical class needs no baseline to reject, but it takes one trial to tell if it is inherited."""
    tasks = [cause.task for cause in ruling.causes if cause.code == REASON_CODE_CRITICAL]
    return trial_set.evidence().missing("baseline", dict.fromkeys(tasks, 1))


async def plan(trial_set: TrialSet) -> PlanResponse:
    resolved, policy = trial_set.resolved, trial_set.resolved.policy
    response = PlanResponse(basis=resolved.basis(), tasks=resolved.suite_task_names)
    await _add_scan(response, trial_set)
    if (found := await _settled_without_trials(trial_set)) is not None:
        response.reasons.extend(found)
        return response
    await trial_set.load()
    evidence = trial_set.evidence()
    step = decide(evidence, policy)
    if isinstance(step, Ruling):
        response.least_trials = response.clean_trials = response.most_trials = len(_for_label(trial_set, step))
        return response

    def missing(candidate: int, baseline: int) -> int:
        trials = evidence.missing("candidate", dict.fromkeys(evidence.tasks, candidate))
        trials += evidence.missing("baseline", dict.fromkeys(evidence.tasks, baseline))
        same = resolved.baseline and resolved.baseline.digest == resolved.candidate.digest
        return len({trial[1:] if same else trial for trial in trials})

    top_up = policy.top_up_trials if policy.new_class_rejects else 0
    response.least_trials = len(step.trials) if step.stage == "baseline" else 1
    response.most_trials = missing(policy.extended_trials, policy.baseline_trials + top_up)
    clean = missing(policy.first_trials, min(policy.first_trials, policy.baseline_trials))
    response.clean_trials = max(clean, response.least_trials)
    return response


async def settle(trial_set: TrialSet, trials: Sequence[TrialId], budget: int | None = None) -> None:
    """Run these trials until each has its outcome, or the budget is spent."""
    under_way = 0

    async def one(trial: TrialId) -> None:
        nonlocal under_way
        while trial not in trial_set.evidence().outcomes and (
            budget is None or trial_set.trials_run + under_way < budget
        ):
            under_way += 1
            await trial_set.run(trial)
            under_way -= 1

    tasks = [asyncio.create_task(one(trial)) for trial in dict.fromkeys(trials)]
    try:
        await asyncio.gather(*tasks)
    finally:
        for task in tasks:
            task.cancel()


async def run_once(trial_set: TrialSet) -> RunResponse:
    response = await _run_once(trial_set)
    await _add_scan(response, trial_set)
    return response


async def _run_once(trial_set: TrialSet) -> RunResponse:
    resolved = trial_set.resolved
    if reason := precheck(trial_set, with_policy=False) or await make_ready(trial_set):
        return RunResponse(reasons=[reason], basis=resolved.basis(), coverage=VerdictCoverage(resolved).entries())
    await trial_set.load(only_first=True)
    trials = [TrialId("candidate", task.name, 0) for task in resolved.suite.tasks]
    await settle(trial_set, trials)
    attempts = [analysis for trial in trials for analysis in trial_set.attempts[trial]]
    coverage = VerdictCoverage(
        resolved, ((trial.task, analysis) for trial in trials for analysis in trial_set.attempts[trial])
    )
    response = RunResponse(
        coverage=await asyncio.to_thread(coverage.entries),
        findings=reasons.distinct(trial_set.findings(trials), _MOST_FINDINGS_PER_RULE),
        trials_run=trial_set.trials_run,
        trials_reused=trial_set.reused(trials),
        warnings=[*reasons.disagreements(attempts), *reasons.notes(resolved, attempts), *coverage.warnings()],
        usage=summary.usage(attempts),
        basis=resolved.basis(),
    )
    response.basis.layers.extend(layers_of(attempts))
    for trial in trials:
        last = trial_set.attempts[trial][-1]
        response.trials.add(task=trial.task, trace_id=last.trace_id, exit_status=last.exit_status, reward=last.reward)
        if not trial_set.evidence().outcomes[trial].complete:
            response.reasons.append(reasons.incomplete(trial_set.attempts[trial]))
    response.reasons.extend(reasons.not_exercised(resolved, attempts))
    return response
