"""The `verdict show` command, which prints a stored verdict."""

import click

from skill_oracle.clients.cli import options
from skill_oracle.clients.cli.options import Shared, shared
from skill_oracle.clients.reports import stored
from skill_oracle.v1 import service_pb2 as pb

_CODES = {pb.CHANGE_UNCHANGED: options.ACCEPT, pb.CHANGE_FLIPPED: options.REJECT}


@click.command("show")
@click.argument("verdict_id", metavar="ID")
@shared
def verdict_show(given: Shared, verdict_id: str) -> int:
    """Print a stored verdict, and replay it from its traces. Exits 1 if it flips, and 3 if it is undecided."""
    with given.services() as (services, _):
        response = services.oracle.GetVerdict(pb.GetVerdictRequest(verdict_id=verdict_id))
    given.show(response, lambda colour: stored.verdict(response, colour))
    return _CODES.get(response.replay.change, options.COULD_NOT_JUDGE)
