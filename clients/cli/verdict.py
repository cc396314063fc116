"""The `verdict list` and `verdict show` commands, which read stored verdicts."""

import os
from pathlib import Path

import click

from skill_oracle.clients.batch import reference
from skill_oracle.clients.cli import options, times
from skill_oracle.clients.cli.options import Shared, shared
from skill_oracle.clients.reports import stored
from skill_oracle.clients.reports.verdict_list import as_text
from skill_oracle.proto.bundle import MANIFEST, is_plugin_folder
from skill_oracle.v1 import service_pb2 as pb
from skill_oracle.v1.verdict_pb2 import DECISION_ACCEPT, DECISION_REJECT

_CODES = {pb.CHANGE_UNCHANGED: options.ACCEPT, pb.CHANGE_FLIPPED: options.REJECT}


@click.command("list")
@click.option("--skill", metavar="SKILL", help="Only verdicts on this skill: its name, its folder or a digest.")
@click.option("--since", type=times.Time(), help="Only verdicts from this date, in UTC, or age, such as 30d.")
@click.option("--before", type=times.Time(), help="Only verdicts before it.")
@click.option(
    "--decision",
    type=click.Choice(["accept", "reject", "could-not-judge"], case_sensitive=False),
    help="Only verdicts that were this.",
)
@click.option("--label", help="Only verdicts with this label.")
@click.option("--limit", type=click.IntRange(1, 10_000), default=50, show_default=True, help="The most to list.")
@shared
def verdict_list(
    given: Shared,
    skill: str | None,
    since: int | None,
    before: int | None,
    decision: str | None,
    label: str | None,
    limit: int,
) -> int:
    """List stored verdicts, newest first."""
    wanted = pb.VerdictFilter(since_unix_us=since or 0, before_unix_us=before or 0, label=label)
    if decision:
        wanted.decision = DECISION_ACCEPT if decision == "accept" else DECISION_REJECT
    request = pb.ListVerdictsRequest(filter=wanted, could_not_judge=decision == "could-not-judge", limit=limit)
    if skill and (os.path.isfile(Path(skill, MANIFEST)) or (os.path.isdir(skill) and is_plugin_folder(Path(skill)))):
        request.named_like.CopyFrom(reference(skill))
    elif skill:
        request.skill = skill
    with given.client() as (client, _):
        response = client.list_verdicts(request)
    given.show(response, lambda colour: as_text(response, colour))
    return options.ACCEPT


@click.command("show")
@click.argument("verdict_id", metavar="ID")
@shared
def verdict_show(given: Shared, verdict_id: str) -> int:
    """Print a stored verdict, and replay it from its traces. Exits 1 if it flips, and 3 if it is undecided."""
    with given.services() as (services, _):
        response = services.oracle.GetVerdict(pb.GetVerdictRequest(verdict_id=verdict_id))
    given.show(response, lambda colour: stored.verdict(response, colour))
    return _CODES.get(response.replay.change, options.COULD_NOT_JUDGE)
