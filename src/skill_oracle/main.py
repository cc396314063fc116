"""The entry point. This package may import every other one, but it loads only what the chosen command needs."""

import atexit
import gc
import importlib
import os
import signal
import sys
import traceback

# These must be set before grpc loads. Its log would mix with ours on stderr, and its fork handlers are not needed.
os.environ.setdefault("GRPC_VERBOSITY", "NONE")
os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "0")

import click

from skill_oracle import local, streams
from skill_oracle.clients.cli import options
from skill_oracle.clients.reports.text import escape_controls
from skill_oracle.proto.errors import BadInput, OracleError

_STOP_SIGNALS = (signal.SIGTERM, signal.SIGHUP)


# These tables give each command as MODULE:FUNCTION, and each group's help. Only the command that is run is imported.
_COMMANDS = {
    "check": "clients.cli.check:check",
    "explain": "clients.cli.explain:explain",
    "run": "clients.cli.run:run",
    "gate": "clients.cli.gate:gate",
    "batch": "clients.cli.batch:batch",
    "rescore": "clients.cli.rescore:rescore",
    "calibrate": "clients.cli.calibrate:calibrate",
    "cache": "clients.cli.cache:cache",
    "permissions": "clients.cli.permissions:permissions",
    "init": "init:init",
    "setup": "local:setup",
    "doctor": "local:doctor",
    "serve": "local:serve",
    "worker": "worker:worker",
}
_GROUPS = {
    "rules": ("List and test the rules.", "clients.cli.rules:rules_list", "local:rules_test"),
    "traps": (
        "List, validate and generate traps.",
        *("clients.cli.traps:traps_list", "clients.cli.traps:traps_validate", "generate:traps_generate"),
    ),
    "trace": ("Read and import traces.", "clients.cli.trace:trace_show", "clients.cli.trace:trace_import"),
    "verdict": ("Read stored verdicts.", "clients.cli.verdict:verdict_list", "clients.cli.verdict:verdict_show"),
}


def _load(place: str) -> click.Command:
    module, _, name = place.partition(":")
    command: click.Command = getattr(importlib.import_module(f"skill_oracle.{module}"), name)
    return command


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted([*_COMMANDS, *_GROUPS])

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name in _GROUPS:
            summary, *places = _GROUPS[cmd_name]
            return click.Group(cmd_name, list(map(_load, places)), help=summary)
        return _load(_COMMANDS[cmd_name]) if cmd_name in _COMMANDS else None


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(package_name="skill-oracle")
def cli() -> None:
    """A behavioural security gate for Agent Skills.

    Exit codes: 0 accept, 1 reject, 2 bad input or usage, 3 could not judge.
    """


class _Interruption:
    """Makes SIGTERM and SIGHUP stop a command as Ctrl-C does, so that its running trials are stored."""

    def __init__(self) -> None:
        self.number: int = signal.SIGINT
        for number in _STOP_SIGNALS:
            if signal.getsignal(number) != signal.SIG_IGN:
                signal.signal(number, self._interrupt)

    def _interrupt(self, number: int, _: object) -> None:
        # `timeout` sends its signal twice, and the second must not cut the stopping short.
        if self.number == signal.SIGINT:
            self.number = number
            raise KeyboardInterrupt


def main() -> None:
    streams.restart_in_utf8()
    streams.guard()
    # With the default threshold, a short command spends a sixth of its time on garbage collection during imports.
    gc.set_threshold(20_000)
    atexit.register(gc.freeze)
    interruption = _Interruption()
    try:
        code = cli.main(prog_name="skill-oracle", standalone_mode=False, obj=local.start_oracle)
        sys.stdout.flush()
    except click.ClickException as error:
        error.show()
        code = options.BAD_INPUT
    except click.Abort:
        code = 128 + interruption.number
    except OracleError as error:
        code = _report(error)
    except Exception as error:
        code = _report_unexpected(error)
    sys.exit(code)


def _report(error: OracleError) -> int:
    click.echo("error: " + "\n  ".join(map(escape_controls, str(error).split("\n"))), err=True)
    return options.BAD_INPUT if isinstance(error, BadInput) else options.COULD_NOT_JUDGE


def _report_unexpected(error: Exception) -> int:
    not_utf8 = [word for word in sys.argv if word.encode(errors="ignore") != os.fsencode(word)]
    if isinstance(error, ValueError) and not_utf8:
        return _report(BadInput(f"The argument {os.fsencode(not_utf8[0])!r} is not UTF-8. Retype or rename it."))
    if isinstance(error, OSError) and error.filename:
        return _report(OracleError(f"{error.filename!s:.300} cannot be used: {error.strerror}. Fix or replace it."))
    traceback.print_exc()
    # Python's own exit code for this is 1, which would read as a reject.
    return options.COULD_NOT_JUDGE
