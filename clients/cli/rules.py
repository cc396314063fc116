"""The `rules list` command. `rules test` acts on this machine, so it is in `skill_oracle.local`."""

import click

from skill_oracle.clients.cli import options
from skill_oracle.clients.cli.options import Shared, shared
from skill_oracle.clients.reports import text


@click.command("list")
@shared
def rules_list(given: Shared) -> int:
    """List the rules that the oracle applies."""
    with given.client() as (client, _):
        response = client.list_rules()
    given.show(response, lambda colour: text.rules(response, colour))
    return options.ACCEPT
