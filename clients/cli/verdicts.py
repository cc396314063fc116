"""The command that reads a stored verdict."""

import click

from skill_oracle.clients.cli import many, options, times
from skill_oracle.clients.cli.options import Shared, shared
from skill_oracle.clients.reports import text
from skill_oracle.v1 import service_pb2 as pb

_CODES = {pb.CHANGE_UNCHANGED: options.ACCEPT, pb.CHANGE_FLIPPED: options.REJECT}
_GROUNDS = ("candidate", "baseline", "suite", "agent", "sandbox", "rules", "policy")


def _shown(response: pb.GetVerdictResponse, colour: bool) -> str:
    record, today = response.record, response.replay.verdict.basis
    given = f"Given to {record.caller or 'an unnamed caller'} at {times.shown(record.created_unix_us)}"
    lines = [f"{given}, in request {record.request_id}, with {len(record.trace_ids)} traces at hand."]
    for name in _GROUNDS:
        digest = getattr(record.verdict.basis, name)
        changed = response.replay.HasField("verdict") and digest != getattr(today, name)
        lines.append(f"  {name:9}  {digest or 'none'}{'  (differs today)' * changed}")
    replayed = ["", "Replayed from the traces:", *many.rescored(response.replay)[1]]
    return "\n".join(
        [
            *map(text.escape_controls, lines),
            "",
            text.verdict(record.verdict, colour),
            *map(text.escape_controls, replayed),
        ]
    )


@click.command("show")
@click.argument("verdict_id", metavar="ID")
@shared
def verdict_show(given: Shared, verdict_id: str) -> int:
    """Print a stored verdict, and replay it from its traces. Exits 1 if it flips, and 3 if it is undecided."""
    with given.client() as (client, _), client._services() as (oracle, _):
        response = oracle.GetVerdict(pb.GetVerdictRequest(verdict_id=verdict_id))
    given.show(response, lambda colour: _shown(response, colour))
    return _CODES.get(response.replay.change, options.COULD_NOT_JUDGE)
