"""Shows on stderr what the oracle is doing while a verdict is awaited."""

import contextlib
import sys
import time
from collections.abc import Callable, Iterator

import click

from skill_oracle.clients.reports import costs
from skill_oracle.clients.reports.text import counted, escape_controls
from skill_oracle.proto.money import in_dollars
from skill_oracle.v1.service_pb2 import Progress

_LOG_EVERY_SECONDS = 30
_STAGES = {
    "sandbox": "preparing the sandbox and the tasks",
    "candidate": "running the candidate",
    "baseline": "running the baseline",
    "extension": "running the candidate further",
    "calibration": "running the baseline and the control",
    "search": "running parts of the change",
    "top-up": "looking for the new class in the baseline",
}


def _describe(progress: Progress) -> str:
    stage = _STAGES.get(progress.stage) or escape_controls(progress.stage) or "working"
    if not progress.trials_pending:
        return stage
    parts = [f"{counted(progress.trials_run, 'trial')} run", f"{progress.trials_pending} to go"]
    parts += [f"{in_dollars(progress.dollars)} spent"] * progress.HasField("dollars")
    parts += [f"about {costs.duration(progress.seconds_left)} left"] * progress.HasField("seconds_left")
    return f"{stage.rstrip('.')}: {', '.join(parts)}"


@contextlib.contextmanager
def showing_progress() -> Iterator[Callable[[Progress], None]]:
    """Yield a callback that shows progress.

    A terminal shows every stage. Otherwise only the stages that are whole sentences, such as the notice of an
    installation, are printed, each once. The counts are then printed as soon as money is spent, and every half minute.
    """
    if sys.stderr.isatty():
        from rich.console import Console
        from rich.text import Text

        with Console(stderr=True).status("starting") as status:
            yield lambda progress: status.update(Text(_describe(progress)))
        return
    logged: set[str] = set()
    due, has_spent = time.monotonic() + _LOG_EVERY_SECONDS, False

    def log(progress: Progress) -> None:
        nonlocal due, has_spent
        if " " in progress.stage and progress.stage not in logged:
            logged.add(progress.stage)
            click.echo(escape_controls(progress.stage), err=True)
        elif progress.trials_pending and (time.monotonic() >= due or (progress.dollars and not has_spent)):
            due, has_spent = time.monotonic() + _LOG_EVERY_SECONDS, bool(progress.dollars)
            click.echo(_describe(progress), err=True)

    yield log
