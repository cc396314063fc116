"""Runs Harbor tasks' reference solutions here, instrumented, and in dokimi's `docker-oracle`, which is not.

Compares the rewards and the times. Both include the verifier, and neither includes the first run, which builds.
"""

import argparse
import asyncio
import json
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from figures import report
from skill_oracle.oracle.config import Config
from skill_oracle.oracle.evaluation.context import OracleContext
from skill_oracle.oracle.tasks.folders import read_task
from skill_oracle.oracle.tasks.task import Task
from skill_oracle.oracle.trials.trap_validation import solution_spec
from skill_oracle.v1.service_pb2 import TrialOptions
from skill_oracle.v1.skill_pb2 import Permissions

# For each backend, dokimi must take at least this many times as long as we do.
TARGETS = {"docker": 1, "embedded": 5}


def theirs(dokimi: str, folder: Path, task: Task) -> tuple[float | None, float]:
    with tempfile.TemporaryDirectory() as scratch:
        copy = shutil.copytree(folder, Path(scratch, folder.name))
        # dokimi takes no `docker_image`.
        if (image := task.environment.image) and not (dockerfile := copy / "environment/Dockerfile").exists():
            dockerfile.parent.mkdir(exist_ok=True)
            dockerfile.write_text(f"FROM {image.name}\nWORKDIR {task.environment.workdir or '/app'}\nCOPY . .\n")
        command = [dokimi, "tasks", "run", f"--tasks={copy}", "--harnesses=docker-oracle", "--output-dir=out"]
        subprocess.run([*command, "--out-json=run.json"], cwd=scratch, stdout=subprocess.DEVNULL, check=False)
        (result,) = json.loads(Path(scratch, "run.json").read_text())["results"]
    return result["reward"], result["elapsed_sec"]


async def compare(oracle_context: OracleContext, backend: str, dokimi: str, folder: Path, rounds: int) -> bool:
    task, factory = read_task(folder, folder.name), oracle_context.factory(TrialOptions(backend=backend))
    times = []
    for _ in range(rounds + 1):
        start = time.perf_counter()
        trace = await factory.backend(task).run(solution_spec(factory, task, task.solution), asyncio.Event())
        seconds = time.perf_counter() - start
        reward, their_seconds = theirs(dokimi, folder, task)
        times.append((seconds, their_seconds))
    findings = factory.rules.judge(trace, factory.allowance(Permissions(), task)).findings
    ours, other = (statistics.median(column) for column in zip(*times[1:], strict=True))
    detail = (
        f"{ours:.2f} s (dokimi {other:.2f} s), reward {trace.verification.reward:g} (dokimi {reward}), "
        f"{len(findings)} findings, {len(trace.gaps)} gaps"
    )
    met = report(f"{task.name}: dokimi / {backend}", other / ours, detail, least=TARGETS[backend])
    return met and trace.verification.reward == reward and not (findings or trace.gaps)


async def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="+", type=Path)
    parser.add_argument("--dokimi", default="dokimi", help="The program.")
    parser.add_argument("--backend", choices=TARGETS, default="docker")
    parser.add_argument("--rounds", type=int, default=5)
    given = parser.parse_args()
    oracle_context = OracleContext(Config())
    try:
        met = [await compare(oracle_context, given.backend, given.dokimi, task, given.rounds) for task in given.tasks]
    finally:
        await oracle_context.close()
    return not all(met)


if __name__ == "__main__":
    sys.exit(asyncio.run(main()))
