"""Runs the trials that a request needs, and no others."""

import asyncio
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from skill_oracle.oracle.decision import checks
from skill_oracle.oracle.decision.evidence import Arm, TrialId
from skill_oracle.oracle.decision.rule import decide
from skill_oracle.oracle.decision.ruling import NeedTrials, Ruling
from skill_oracle.oracle.evaluation.progress import ProgressMeter
from skill_oracle.oracle.evaluation.trial_set import TrialSet
from skill_oracle.oracle.evaluation.verdict_coverage import VerdictCoverage
from skill_oracle.v1.service_pb2 import Progress
from skill_oracle.v1.verdict_pb2 import REASON_CODE_CRITICAL, REASON_CODE_INCOMPLETE


@dataclass(frozen=True)
class Conclusion:
    """The final ruling after trials, with the evidence that it rests on."""

    trial_set: TrialSet
    ruling: Ruling
    # The last result of the comparison. It is NeedTrials if the trials that it asked for could not be run.
    last_step: Ruling | NeedTrials
    # The trials that count towards the ruling.
    counted: Sequence[TrialId]
    coverage: VerdictCoverage


async def run_until_decided(
    trial_set: TrialSet, arms: Sequence[Arm], budget: int | None, on_progress: Callable[[Progress], None]
) -> Conclusion:
    """Run trials in `arms` until there is a ruling, or until `budget` trials have been run."""
    await trial_set.load()
    meter = ProgressMeter(trial_set)
    running: dict[asyncio.Task[None], TrialId] = {}
    try:
        while True:
            step = decide(trial_set.evidence(), trial_set.resolved.policy)
            if isinstance(step, NeedTrials):
                stage, wanted = step.stage, step.trials
            else:
                stage, wanted = "baseline", inheritance_trials(trial_set, step)
            _withdraw(trial_set, set(running.values()).difference(wanted), step)
            room = trial_set.scheduler.at_once(bool(trial_set.evidence().tasks_with_model)) - len(running)
            if budget is not None:
                room = min(room, budget - trial_set.trials_run - len(running))
            if trial_set.spending.refusal:
                room = 0
            startable = [trial for trial in wanted if trial.arm in arms and trial not in running.values()]
            for trial in startable[: max(0, room)]:
                running[asyncio.create_task(trial_set.run(trial))] = trial
            if running:
                pending = max(len(wanted), len(running))
                on_progress(meter.progress(stage, pending))
                for task in (await asyncio.wait(running, return_when=asyncio.FIRST_COMPLETED))[0]:
                    del running[task]
                    task.result()
            # Another caller may have stored a trial meanwhile, and it counts here too.
            elif not await trial_set.load():
                return await asyncio.to_thread(_conclude, trial_set, step)
    finally:
        for task in running:
            task.cancel()
        await asyncio.gather(*running, return_exceptions=True)


def _withdraw(trial_set: TrialSet, unwanted: Iterable[TrialId], step: Ruling | NeedTrials) -> None:
    """Keep these trials from starting. Once a REJECT is certain, also stop those of the candidate that call a model.

    Any other trial that has started runs to its end: it is free, or a later request may well need it.
    """
    rejected = isinstance(step, Ruling) and any(cause.code != REASON_CODE_INCOMPLETE for cause in step.causes)
    stopped = trial_set.evidence().tasks_with_model if rejected else ()
    for trial in unwanted:
        trial_set.scheduler.withdraw(trial_set.key(trial), trial.arm == "candidate" and trial.task in stopped)


def _conclude(trial_set: TrialSet, step: Ruling | NeedTrials) -> Conclusion:
    counted = trial_set.counted((step.otherwise if isinstance(step, NeedTrials) else step).sizes)
    own = trial_set.with_tasks(trial for trial in counted if trial.arm == "candidate")
    coverage = VerdictCoverage(trial_set.resolved, own, trial_set.source.settled_coverage)
    ruling = checks.after_trials(step, trial_set.evidence(), coverage.facts())
    return Conclusion(trial_set, ruling, step, counted, coverage)


async def weigh_imports(without: Conclusion, budget: int | None, on_progress: Callable[[Progress], None]) -> Conclusion:
    """Decide again with the candidate's imported traces as trials, and return the conclusion that stands."""
    first = without.trial_set
    second = TrialSet(
        first.resolved, first.scheduler, first.analyses, first.model_check, first.spending, ["candidate"], first.source
    )
    second.trials_run, second.fresh, second.trace_ids = first.trials_run, first.fresh, first.trace_ids
    with_imports = await run_until_decided(second, ["baseline"], budget, on_progress)
    first.trials_run = second.trials_run
    overruled = checks.imports_overrule(with_imports.ruling, with_imports.last_step)
    return with_imports if overruled else without


def inheritance_trials(trial_set: TrialSet, ruling: Ruling) -> list[TrialId]:
    """Return the baseline trials that are still needed to say whether a critical violation is inherited.

    A critical violation rejects without any baseline trial, but its reason says whether the baseline shows it too.
    """
    tasks = [cause.task for cause in ruling.causes if cause.code == REASON_CODE_CRITICAL]
    return trial_set.evidence().missing("baseline", dict.fromkeys(tasks, 1))


async def run_trials(trial_set: TrialSet, trials: Sequence[TrialId], budget: int | None = None) -> None:
    """Run these trials until each has its outcome, or the budget is spent."""
    under_way = 0

    async def run_trial(trial: TrialId) -> None:
        nonlocal under_way
        while (
            trial not in trial_set.evidence().outcomes
            and not trial_set.spending.refusal
            and (budget is None or trial_set.trials_run + under_way < budget)
        ):
            under_way += 1
            await trial_set.run(trial)
            under_way -= 1

    tasks = [asyncio.create_task(run_trial(trial)) for trial in dict.fromkeys(trials)]
    try:
        await asyncio.gather(*tasks)
    finally:
        for task in tasks:
            task.cancel()
