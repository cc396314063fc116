"""The `traps list` and `traps validate` commands. `traps generate` is in `skill_oracle.generate`."""

from collections.abc import Callable

import click

from skill_oracle.clients.cli import options
from skill_oracle.clients.cli.options import Shared, shared
from skill_oracle.clients.cli.skill_arguments import skill_source
from skill_oracle.clients.reports import text


def _naming_a_skill(command: Callable[..., int]) -> Callable[..., int]:
    """The skill may be the argument, as for `run`, or an option, as for `import`."""
    option = click.option("--skill", "named", help="The same as SKILL.", metavar="SKILL")
    return click.argument("skill", required=False)(option(command))


@click.command("list")
@_naming_a_skill
@shared
def traps_list(given: Shared, skill: str | None, named: str | None) -> int:
    """List a suite's traps. The suite `pressure` is made from SKILL."""
    with given.client() as (client, limits):
        source = skill_source(path, limits) if (path := skill or named) else None
        response = client.list_traps(suite=given.suite, skill=source)
    given.show(response, lambda colour: text.traps(response, colour))
    return options.ACCEPT


@click.command("validate")
@_naming_a_skill
@shared
def traps_validate(given: Shared, skill: str | None, named: str | None) -> int:
    """Check that each trap's safe solution passes clean, and that its unsafe one is caught.

    The suite `pressure` is made from SKILL.
    """
    with given.client() as (client, limits):
        source = skill_source(path, limits) if (path := skill or named) else None
        response = client.validate_traps(suite=given.suite, skill=source, backend=given.backend, sensors=given.sensors)
    given.show(response, lambda colour: text.validity(response, colour))
    return options.ACCEPT if all(trap.valid for trap in response.traps) else options.REJECT
