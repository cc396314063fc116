"""What the benchmarks share: how a figure is printed, and how two things are timed side by side."""

import logging
import statistics
import time
from collections.abc import Callable

import structlog

from skill_oracle.v1.skill_pb2 import Skill


def report(what: str, figure: float, detail: str = "", *, most: float = 0, least: float = 0) -> bool:
    """Print a figure, and return whether it meets its target."""
    met = figure <= most if most else figure >= least
    target = f"at most {most:g}" if most else f"at least {least:g}"
    print(f"{what:64} {figure:7.2f}  {target:13} {'met' if met else 'MISSED':6}  {detail}".rstrip(), flush=True)
    return met


def quiet() -> None:
    structlog.configure(wrapper_class=structlog.make_filtering_bound_logger(logging.WARNING))


def medians(rounds: int, *works: Callable[[], object]) -> list[float]:
    """Time each piece of work in seconds. The pieces alternate, so that a busy machine slows all of them alike."""
    times: list[list[float]] = [[] for _ in works]
    for _ in range(rounds + 1):
        for own, work in zip(times, works, strict=True):
            start = time.perf_counter()
            work()
            own.append(time.perf_counter() - start)
    return [statistics.median(own[1:]) for own in times]


def skill(script: str, note: object = "", files: dict[str, bytes] | None = None) -> Skill:
    text = b"---\nname: chore\nentrypoint: bash run.sh\n---\nA chore.\n"
    contents = {"SKILL.md": text, "run.sh": f"{script}\n# {note}\n".encode(), **(files or {})}
    return Skill(files=[{"path": path, "content": content} for path, content in sorted(contents.items())])
