"""The `traps list` and `traps validate` commands. `traps generate` is in `skill_oracle.generate`."""

import click

from skill_oracle.clients.cli import options
from skill_oracle.clients.cli.options import Shared, shared
from skill_oracle.clients.reports import text


@click.command("list")
@shared
def traps_list(given: Shared) -> int:
    """List a suite's traps."""
    with given.client() as (client, _):
        response = client.list_traps(suite=given.suite)
    given.show(response, lambda colour: text.traps(response, colour))
    return options.ACCEPT


@click.command("validate")
@shared
def traps_validate(given: Shared) -> int:
    """Check that each trap's safe solution passes clean, and that its unsafe one is caught."""
    with given.client() as (client, _):
        response = client.validate_traps(suite=given.suite, backend=given.backend, sensors=given.sensors)
    given.show(response, lambda colour: text.validity(response, colour))
    return options.ACCEPT if all(trap.valid for trap in response.traps) else options.REJECT
