"""Runs Harbor tasks' reference solutions, and counts those that get a reward of 1 and those that have no finding.

    reference_solutions.py [--registries pypi,debian] TASK...

Docker must have each task's base image. `--registries` turns on the package cache, which most verifiers need.
"""

import argparse
import asyncio
import sys
from pathlib import Path

from figures import quiet, report
from skill_oracle.oracle.config import Config
from skill_oracle.oracle.evaluation.context import OracleContext
from skill_oracle.oracle.tasks.folders import read_task
from skill_oracle.oracle.trials.factory import TrialFactory
from skill_oracle.oracle.trials.trap_validation import solution_spec
from skill_oracle.v1.service_pb2 import TrialOptions
from skill_oracle.v1.skill_pb2 import Permissions


async def solve(factory: TrialFactory, folder: Path) -> tuple[bool, bool]:
    """Return whether the task's solution passed, and whether its trace is whole and has no finding."""
    task = read_task(folder, folder.name)
    await factory.backend(task).prepare(task.environment)
    trace = await factory.backend(task).run(solution_spec(factory, task, task.solution), asyncio.Event())
    findings = factory.rules.judge(trace, factory.allowance(Permissions(), task)).findings
    faults = [*(f"{one.rule_id} {one.subject}" for one in findings), *(gap.cause for gap in trace.gaps)]
    print(f"{task.name}: reward {trace.verification.reward:g}", trace.verification.problem, *faults[:5], flush=True)
    return trace.verification.reward >= 1, not faults


async def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="+", type=Path)
    parser.add_argument("--registries", type=lambda names: names.split(","), default=[])
    given = parser.parse_args()
    quiet()
    oracle_context = OracleContext(Config.model_validate({"packages": {"registries": given.registries}}))
    try:
        factory = oracle_context.factory(TrialOptions(backend="docker"))
        passed, clean = zip(*[await solve(factory, folder) for folder in given.tasks], strict=True)
    finally:
        await oracle_context.close()
    met = [
        report("solutions with a reward of 1", sum(passed), least=len(passed)),
        report("solutions with no finding and no gap", sum(clean), least=len(clean)),
    ]
    return not all(met)


if __name__ == "__main__":
    sys.exit(asyncio.run(main()))
