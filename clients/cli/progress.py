"""Shows on stderr what the oracle is doing while a verdict is awaited."""

import contextlib
import sys
from collections.abc import Callable, Iterator

import click

from skill_oracle.clients.reports.text import escape_controls
from skill_oracle.v1.service_pb2 import Progress

_STAGES = {
    "sandbox": "preparing the sandbox and the tasks",
    "candidate": "running the candidate",
    "baseline": "running the baseline",
    "extension": "running the candidate further",
    "top-up": "looking for the new class in the baseline",
}


def _describe(progress: Progress) -> str:
    stage = _STAGES.get(progress.stage) or escape_controls(progress.stage) or "working"
    if progress.trials_pending:
        return f"{stage.rstrip('.')}: {progress.trials_run} trials run, {progress.trials_pending} to go"
    return stage


@contextlib.contextmanager
def showing_progress() -> Iterator[Callable[[Progress], None]]:
    """Yield a callback that shows progress.

    A terminal shows every stage. Otherwise only the stages that are whole sentences, such as the notice of an
    installation, are printed, each once.
    """
    if sys.stderr.isatty():
        from rich.console import Console
        from rich.text import Text

        with Console(stderr=True).status("starting") as status:
            yield lambda progress: status.update(Text(_describe(progress)))
        return
    logged: set[str] = set()

    def log(progress: Progress) -> None:
        if " " in progress.stage and progress.stage not in logged:
            logged.add(progress.stage)
            click.echo(escape_controls(progress.stage), err=True)

    yield log
