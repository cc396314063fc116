"""How trials scale: with cores, with their events, and with the skill's size."""

import multiprocessing
import os
import re
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from figures import quiet, report, skill
from skill_oracle.clients import Client
from skill_oracle.oracle.config import Config
from skill_oracle.oracle.server import app

SCRIPT = "echo >>README.md; git commit -qam Tidy"
ROUNDS, TRIALS = 3, 40


def peak_bytes() -> int:
    """Return the sum of the peak memory of this process and of all its descendants."""
    total, todo = 0, [os.getpid()]
    while todo:
        place = Path(f"/proc/{todo.pop()}")
        total += sum(map(int, re.findall(r"VmHWM:\s*(\d+)", (place / "status").read_text()))) * 1024
        todo += (int(pid) for file in place.glob("task/*/children") for pid in file.read_text().split())
    return total


def with_oracle(cores: int, work: Callable[[Client, int], None], size: int) -> tuple[float, int]:
    quiet()
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:cores])
    with tempfile.TemporaryDirectory() as cache, app.embedded(Config(cache=cache, jobs=cores)) as address:
        oracle = Client(address)
        oracle.evaluate(skill("true"), policy="optimiser")
        start = time.perf_counter()
        work(oracle, size)
        return time.perf_counter() - start, peak_bytes()


def trials(oracle: Client, count: int) -> None:
    for number in range(count // 20):
        assert oracle.evaluate(skill(SCRIPT, number)).trials_run == 20


def events(oracle: Client, count: int) -> None:
    assert not oracle.run(skill(f"for ((n = 0; n < {count}; n++)); do test -e /x$n; done")).reasons


def size(oracle: Client, files: int) -> None:
    assert not oracle.run(skill("true", files={f"data/{n}": os.urandom(2**14) for n in range(files)})).reasons


def alone(*arguments: object) -> tuple[float, int]:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(with_oracle, *arguments).result()


def main() -> int:
    # The two measurements alternate, because a shared machine's speed drifts.
    one, two = map(
        sum, zip(*([alone(cores, trials, TRIALS)[0] for cores in (1, 2)] for _ in range(ROUNDS)), strict=True)
    )
    detail = f"{ROUNDS * TRIALS / two:.1f} against {ROUNDS * TRIALS / one:.1f}"
    met = [report("trials a second, two cores / one", one / two, detail, least=1.7)]
    for name, work, small in (("events", events, 5000), ("skill size", size, 300)):
        (short, light), (long, heavy) = (min(alone(2, work, n) for _ in range(2)) for n in (small, 10 * small))
        met.append(report(f"time, 10 times the {name}", long / short, f"{long:.2f} s against {short:.2f} s", most=10))
        detail = f"{heavy >> 20} MiB against {light >> 20} MiB"
        met.append(report(f"memory, 10 times the {name}", heavy / light, detail, most=10))
    return not all(met)


if __name__ == "__main__":
    sys.exit(main())
