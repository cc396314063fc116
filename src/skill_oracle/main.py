"""The entry point. It alone may import everything, and does so only for the command that needs it."""

import os
import sys
import traceback

# Before grpc loads. Its own log would mix with ours on stderr, and its fork handlers are not needed.
os.environ.setdefault("GRPC_VERBOSITY", "NONE")
os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "0")

import click

from skill_oracle import local, worker
from skill_oracle.clients.cli import cache, commands, gate, importing, many, options, verdicts
from skill_oracle.clients.cli.text import inert
from skill_oracle.proto.errors import BadInput, OracleError

_INTERRUPTED = 130


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(package_name="skill-oracle")
def cli() -> None:
    """A behavioural security gate for Agent Skills.

    Exit codes: 0 accept, 1 reject, 2 bad input or usage, 3 could not judge.
    """


for _command in (
    *(commands.check, commands.run, gate.gate, local.setup, local.doctor, local.serve),
    click.Group("rules", [commands.rules_list, local.rules_test], help="List and test the rules."),
    click.Group("traps", [commands.traps_list, commands.traps_validate], help="List and validate traps."),
    click.Group("trace", [commands.trace_show, importing.trace_import], help="Read and import traces."),
    click.Group("verdict", [verdicts.verdict_show], help="Read stored verdicts."),
    *(many.batch, many.rescore, cache.cache),
    worker.worker,
):
    cli.add_command(_command)


def main() -> None:
    try:
        code = cli.main(prog_name="skill-oracle", standalone_mode=False, obj=local.start_oracle)
    except click.ClickException as error:
        error.show()
        code = options.BAD_INPUT
    except click.Abort:
        code = _INTERRUPTED
    except OracleError as error:
        click.echo("error: " + "\n  ".join(map(inert, str(error).split("\n"))), err=True)
        code = options.BAD_INPUT if isinstance(error, BadInput) else options.COULD_NOT_JUDGE
    except Exception:
        # Python's own exit code for this is 1, which would read as a reject.
        traceback.print_exc()
        code = options.COULD_NOT_JUDGE
    sys.exit(code)
