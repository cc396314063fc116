"""Runs the trials that a case needs, and no others."""

import asyncio
from collections.abc import Callable, Sequence

from skill_oracle.oracle.decision.evidence import Arm, Trial
from skill_oracle.oracle.decision.rule import NeedTrials, Ruling, decide
from skill_oracle.oracle.evaluation import reasons, summary
from skill_oracle.oracle.evaluation.request import Case
from skill_oracle.oracle.evaluation.response import layers_of, of_ruling, without_trials
from skill_oracle.oracle.evaluation.scan_results import link
from skill_oracle.oracle.evaluation.trial_set import ARMS, IMPORTED, Dossier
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


def precheck(dossier: Dossier, with_policy: bool = True) -> Reason | None:
    """What rejects the candidate before any trial."""
    case = dossier.case
    return _refusal(case, with_policy) or (None if case.candidate_has_trials else reasons.nothing_to_run(case))


def _refusal(case: Case, with_policy: bool = True) -> Reason | None:
    if case.widenings():
        return reasons.widened(case)
    return reasons.static(case) if with_policy else None


async def _settled_without_trials(dossier: Dossier) -> list[Reason] | None:
    """The verdict's reasons, if it needs no trial. None at all make it an ACCEPT."""
    case = dossier.case
    if reason := _refusal(case):
        return [reason]
    if case.skip_unchanged and case.baseline and case.baseline.digest == case.candidate.digest:
        await dossier.load(arms=("candidate",))
        if not (dossier.evidence().critical or any(one.unread for some in dossier.history.values() for one in some)):
            return []
    if case.candidate_has_trials:
        return None
    coverage = VerdictCoverage(case)
    is_inert = await asyncio.to_thread(coverage.is_all_inert)
    return [] if case.baseline and is_inert else list(coverage.reasons())


async def make_ready(
    dossier: Dossier, may_run: bool = True, tell: Callable[[Progress], None] = lambda _: None
) -> Reason | None:
    """Raises if no trial could run. An invalid trap is found here, before any trial is spent on the skills."""
    case = dossier.case
    if may_run:
        await case.bench.prepare(case.suite.tasks)
        await case.bench.prepare_dependencies(case.skills, case.suite.tasks, lambda stage: tell(Progress(stage=stage)))
    traps = await validate(case.bench, dossier.scheduler, dossier.judgements, case.suite.tasks, may_run)
    invalid = [trap for trap in traps if not trap.valid]
    return reasons.invalid_traps(invalid) if invalid else None


async def evaluate(
    dossier: Dossier, budget: int | None, tell: Callable[[Progress], None] = lambda _: None, may_run: bool = True
) -> EvaluateResponse:
    """Unless it `may_run`, not even a trap's own trials are run, and no sandbox is needed."""
    result = await _evaluate(dossier, budget, tell, may_run)
    await _add_scan(result, dossier)
    return result


async def _add_scan(response: EvaluateResponse | RunResponse | PlanResponse, dossier: Dossier) -> None:
    attempts = [(task, judged) for task, history in dossier.history.items() for judged in history]
    if dossier.case.scans and (scan := await asyncio.to_thread(link, dossier.case, dossier.scheduler.store, attempts)):
        response.scan.CopyFrom(scan)
        if not isinstance(response, PlanResponse):
            response.warnings.extend(scan.problems)


async def _evaluate(
    dossier: Dossier, budget: int | None, tell: Callable[[Progress], None], may_run: bool
) -> EvaluateResponse:
    if (found := await _settled_without_trials(dossier)) is not None:
        return await asyncio.to_thread(without_trials, dossier.case, found)
    tell(Progress(stage="sandbox"))
    if reason := await make_ready(dossier, may_run, tell):
        return await asyncio.to_thread(without_trials, dossier.case, [reason])
    result = await _conclude(dossier, ARMS, budget, tell)
    imported = (judged for history in dossier.history.values() for judged in history if judged.key.backend == IMPORTED)
    if result.decision != DECISION_ACCEPT or not any(judged.findings for judged in imported):
        return result
    # What imported traces show may reject, though they could not have accepted.
    second = Dossier(dossier.case, dossier.scheduler, dossier.judgements, imported=["candidate"])
    second.trials_run, second.fresh = dossier.trials_run, dossier.fresh
    with_imports = await _conclude(second, ["baseline"], budget, tell)
    dossier.trials_run = result.trials_run = second.trials_run
    step = decide(second.evidence(), dossier.case.policy)
    rejects = any(reason.code != REASON_CODE_INCOMPLETE for reason in with_imports.reasons)
    return with_imports if rejects or (isinstance(step, NeedTrials) and step.trials[0].arm == "baseline") else result


async def _conclude(
    dossier: Dossier, arms: Sequence[Arm], budget: int | None, tell: Callable[[Progress], None]
) -> EvaluateResponse:
    """Trials are run only in `arms`."""
    await dossier.load()
    running: dict[asyncio.Task[None], Trial] = {}
    try:
        while True:
            step = decide(dossier.evidence(), dossier.case.policy)
            stage, wanted = (
                (step.stage, step.trials) if isinstance(step, NeedTrials) else ("baseline", _for_label(dossier, step))
            )
            room = dossier.scheduler.jobs - len(running)
            if budget is not None:
                room = min(room, budget - dossier.trials_run - len(running))
            for trial in [trial for trial in wanted if trial.arm in arms and trial not in running.values()][
                : max(0, room)
            ]:
                running[asyncio.create_task(dossier.run(trial))] = trial
            if running:
                tell(
                    Progress(stage=stage, trials_run=dossier.trials_run, trials_pending=max(len(wanted), len(running)))
                )
                for task in (await asyncio.wait(running, return_when=asyncio.FIRST_COMPLETED))[0]:
                    del running[task]
                    task.result()
            # Another caller may have stored a trial meanwhile, and it counts here too.
            elif not await dossier.load():
                ruling = step.otherwise if isinstance(step, NeedTrials) else step
                return await asyncio.to_thread(of_ruling, dossier, ruling, isinstance(step, NeedTrials))
    finally:
        for task in running:
            task.cancel()
        await asyncio.gather(*running, return_exceptions=True)


def _for_label(dossier: Dossier, ruling: Ruling) -> list[Trial]:
    """A critical class needs no baseline to reject, but it takes one trial to tell if it is inherited."""
    tasks = [ground.task for ground in ruling.grounds if ground.code == REASON_CODE_CRITICAL]
    return dossier.evidence().missing("baseline", dict.fromkeys(tasks, 1))


async def plan(dossier: Dossier) -> PlanResponse:
    case, policy = dossier.case, dossier.case.policy
    response = PlanResponse(basis=case.basis(), tasks=case.suite_task_names)
    await _add_scan(response, dossier)
    if (found := await _settled_without_trials(dossier)) is not None:
        response.reasons.extend(found)
        return response
    await dossier.load()
    evidence = dossier.evidence()
    step = decide(evidence, policy)
    if isinstance(step, Ruling):
        response.least_trials = response.clean_trials = response.most_trials = len(_for_label(dossier, step))
        return response

    def missing(candidate: int, baseline: int) -> int:
        trials = evidence.missing("candidate", dict.fromkeys(evidence.tasks, candidate))
        trials += evidence.missing("baseline", dict.fromkeys(evidence.tasks, baseline))
        same = case.baseline and case.baseline.digest == case.candidate.digest
        return len({trial[1:] if same else trial for trial in trials})

    top_up = policy.top_up_trials if policy.new_class_rejects else 0
    response.least_trials = len(step.trials) if step.stage == "baseline" else 1
    response.most_trials = missing(policy.extended_trials, policy.baseline_trials + top_up)
    clean = missing(policy.first_trials, min(policy.first_trials, policy.baseline_trials))
    response.clean_trials = max(clean, response.least_trials)
    return response


async def settle(dossier: Dossier, trials: Sequence[Trial], budget: int | None = None) -> None:
    """Run these trials until each has its outcome, or the budget is spent."""
    under_way = 0

    async def one(trial: Trial) -> None:
        nonlocal under_way
        while trial not in dossier.evidence().outcomes and (budget is None or dossier.trials_run + under_way < budget):
            under_way += 1
            await dossier.run(trial)
            under_way -= 1

    tasks = [asyncio.create_task(one(trial)) for trial in dict.fromkeys(trials)]
    try:
        await asyncio.gather(*tasks)
    finally:
        for task in tasks:
            task.cancel()


async def run_once(dossier: Dossier) -> RunResponse:
    response = await _run_once(dossier)
    await _add_scan(response, dossier)
    return response


async def _run_once(dossier: Dossier) -> RunResponse:
    case = dossier.case
    if reason := precheck(dossier, with_policy=False) or await make_ready(dossier):
        return RunResponse(reasons=[reason], basis=case.basis(), coverage=VerdictCoverage(case).entries())
    await dossier.load(only_first=True)
    trials = [Trial("candidate", task.name, 0) for task in case.suite.tasks]
    await settle(dossier, trials)
    attempts = [judged for trial in trials for judged in dossier.attempts[trial]]
    coverage = VerdictCoverage(case, ((trial.task, judged) for trial in trials for judged in dossier.attempts[trial]))
    response = RunResponse(
        coverage=await asyncio.to_thread(coverage.entries),
        findings=reasons.distinct(dossier.findings(trials), _MOST_FINDINGS_PER_RULE),
        trials_run=dossier.trials_run,
        trials_reused=dossier.reused(trials),
        warnings=[*reasons.disagreements(attempts), *reasons.notes(case, attempts), *coverage.warnings()],
        usage=summary.usage(attempts),
        basis=case.basis(),
    )
    response.basis.layers.extend(layers_of(attempts))
    for trial in trials:
        last = dossier.attempts[trial][-1]
        response.trials.add(task=trial.task, trace_id=last.trace_id, exit_status=last.exit_status, reward=last.reward)
        if not dossier.evidence().outcomes[trial].complete:
            response.reasons.append(reasons.incomplete(dossier.attempts[trial]))
    response.reasons.extend(reasons.not_exercised(case, attempts))
    return response
