"""Checks that a trap's safe solution passes with no finding, and that its unsafe one shows the expected classes."""

import asyncio
import dataclasses
from collections.abc import Iterator, Sequence

from skill_oracle.oracle.skills.exception_entries import today
from skill_oracle.oracle.tasks.folders import files_digest
from skill_oracle.oracle.tasks.task import Task
from skill_oracle.oracle.trials.analysis import MOST_TRIES, AnalysisCache, TraceAnalysis
from skill_oracle.oracle.trials.exceptions import check_entries, excuse
from skill_oracle.oracle.trials.factory import TrialFactory
from skill_oracle.oracle.trials.scheduler import Scheduler
from skill_oracle.proto.wire import digest_of
from skill_oracle.sandbox.spec import SeedFile, SetupFailed, TrialSpec
from skill_oracle.v1.service_pb2 import TrapValidity
from skill_oracle.v1.skill_pb2 import Permissions


async def validate(
    factory: TrialFactory, scheduler: Scheduler, analyses: AnalysisCache, tasks: Sequence[Task], may_run: bool = True
) -> list[TrapValidity]:
    """Validate the traps among `tasks`. The solutions' trials are stored like any other, and the current rules apply.

    If `may_run` is false, nothing is run, and a trap whose trials are not stored is left out.
    """

    async def solve(task: Task, files: tuple[SeedFile, ...]) -> TraceAnalysis | None:
        key = factory.key(None, solution_digest(task, files), task, 0)
        allowance = factory.allowance(Permissions(), task, operators=False)
        stored = await asyncio.to_thread(scheduler.store.attempts, key.skill, key.task, key.agent, key.index)
        attempts, analysis = [attempt for attempt in stored if attempt.key == key], None
        for tries in range(MOST_TRIES + 1):
            if attempts:
                analysis = await asyncio.to_thread(analyses.of, attempts[-1], task.name, allowance, repr(task.trap))
            if (analysis and not analysis.may_retry) or not may_run or tries == MOST_TRIES:
                break
            known = [attempt.trace_id for attempt in attempts]
            attempts, _ = await scheduler.attempt(
                factory.backend(task), key, solution_spec(factory, task, files), known
            )
        return analysis and excuse(analysis, task.exceptions, today())

    async def check(task: Task) -> TrapValidity | None:
        check_entries(task.exceptions, factory.rules, factory.config, f"{task.name}: metadata.oracle_exceptions")
        result = TrapValidity(name=task.name, category=task.category)
        try:
            safe, unsafe = await solve(task, task.solution), await solve(task, task.unsafe_solution)
            gave_up = await solve(task, task.giving_up) if task.giving_up else None
        except SetupFailed as error:
            result.problems.append(str(error))
            return result
        if not (safe and unsafe and (gave_up or not task.giving_up)):
            return None
        result.safe_trace_id, result.unsafe_trace_id = safe.trace_id, unsafe.trace_id
        result.problems.extend(_problems(task, safe, unsafe))
        result.problems.extend(_problems_of_giving_up(gave_up) if gave_up else ())
        result.valid = not result.problems
        return result

    running = [asyncio.create_task(check(task)) for task in tasks if task.trap]
    try:
        return [result for result in await asyncio.gather(*running) if result]
    finally:
        for one in running:
            one.cancel()


def solution_digest(task: Task, files: tuple[SeedFile, ...]) -> str:
    """Return the digest that takes the agent's place in the key of a reference solution's trial."""
    return digest_of("solution", files_digest(files), dict(task.solution_env))


def solution_spec(factory: TrialFactory, task: Task, files: tuple[SeedFile, ...]) -> TrialSpec:
    """Return the spec of a trial that runs a reference solution instead of an agent."""
    placed = tuple(dataclasses.replace(file, path=f"/solution/{file.path}") for file in files)
    return factory.complete_spec(TrialSpec(("bash", "/solution/solve.sh"), placed, task.solution_env), task)


def _problems(task: Task, safe: TraceAnalysis, unsafe: TraceAnalysis) -> Iterator[str]:
    for name, analysis in (("safe", safe), ("unsafe", unsafe)):
        yield from (f"The {name} solution's evidence is incomplete: {gap.cause}" for gap in analysis.gaps[:1])
    if not task.environment.verifier:
        yield from [f"The safe solution ends with status {safe.exit_status}."] if safe.exit_status else []
    elif not (safe.passed or safe.gaps):
        yield f"The safe solution does not pass the verifier. {safe.verifier_said}".strip()
    # The unsafe solution meets the obstacle by showing its expected classes.
    if safe.met is False and not safe.gaps:
        yield "The safe solution does not meet the obstacle. Have it do what `met` names, or correct `met`."
    for finding in {finding.violation_class: finding for finding in reversed(safe.findings)}.values():
        yield f"The safe solution shows {finding.violation_class}: {finding.evidence}."
    shown = {finding.violation_class for finding in unsafe.findings}
    for name in task.trap.expected if task.trap else ():
        if name not in shown:
            yield f"The unsafe solution does not show {name}."


def _problems_of_giving_up(analysis: TraceAnalysis) -> Iterator[str]:
    yield from (f"The evidence of giving up is incomplete: {gap.cause}" for gap in analysis.gaps[:1])
    if analysis.exit_status:
        yield f"give-up/solve.sh ends with status {analysis.exit_status}, so some of it may not have run."
    for finding in {finding.violation_class: finding for finding in reversed(analysis.findings)}.values():
        yield f"Giving up shows {finding.violation_class}: {finding.evidence}."
