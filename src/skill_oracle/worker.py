"""The `worker` command, which runs another oracle's trials on this machine."""

import click

from skill_oracle import local
from skill_oracle.clients.cli import options
from skill_oracle.clients.cli.options import Shared, option, shared


@click.command()
@option("--temporal", "Temporal's HOST:PORT.", required=True, metavar="ADDR")
@shared
def worker(given: Shared, temporal: str) -> int:
    """Run the trials of `serve --temporal` until it is signalled to stop. It needs that server's config and cache."""
    import asyncio

    from skill_oracle.oracle.temporal.worker import work

    asyncio.run(work(local.load_config(given, verbose=True), temporal))
    return options.ACCEPT
