"""The `batch` command, which judges every skill in some folders."""

import os
from collections import Counter
from typing import cast

import click

from skill_oracle.clients.cli import catalog, options
from skill_oracle.clients.cli.options import Shared, option, shared_with
from skill_oracle.clients.decisions import accepted, could_not_judge
from skill_oracle.clients.reports import formats, listing, rows
from skill_oracle.clients.reports.entry import Entry
from skill_oracle.clients.requests import GateOptions
from skill_oracle.v1 import service_pb2 as pb

# The exit code is that of the first of these results that any skill has.
_RESULTS = {
    "reject": options.REJECT,
    "bad input": options.BAD_INPUT,
    "could not judge": options.COULD_NOT_JUDGE,
    "accept": options.ACCEPT,
}


def _result(response: pb.BatchResponse) -> str:
    if response.failure.bad_input:
        return "bad input"
    return (
        "accept" if accepted(response.verdict) else "could not judge" if could_not_judge(response.verdict) else "reject"
    )


@click.command()
@click.argument("folders", metavar="DIR...", nargs=-1, required=True)
@click.option("--baseline", metavar="SKILL", help="The skill to compare each with.  [default: no skill]")
@option("--policy", "How many trials to run.  [default: gate]", type=click.Choice(["gate", "optimiser", "confirm"]))
@click.option("--max-trials", type=click.IntRange(0, 2**31), metavar="N", help="Run no more for any one skill.")
@shared_with("rows", "document")
def batch(
    given: Shared, folders: tuple[str, ...], baseline: str | None, policy: str | None, max_trials: int | None
) -> int:
    """Judge every skill in these folders. Run again after an interruption, it loses no finished trial."""
    skills, counts, trials = catalog.skills_in(folders), Counter[str](), 0
    asked: GateOptions = {
        **cast(GateOptions, given.trial_options()),
        "policy": policy,
        "max_trials": max_trials,
        "fall_back_to_runbook": True,
    }
    entries = []
    with (
        given.reporting_failure("."),
        listing.listing(given.format, given.output, rows.BATCH_COLUMNS) as show,
        given.client() as (client, _),
    ):
        for response in client.batch(skills, baseline, **asked):
            verdict, result = response.verdict, _result(response)
            show(response, *rows.batch_row(response, result))
            if given.format in formats.DOCUMENTS:
                known_verdict = verdict if response.HasField("verdict") else None
                entries.append(Entry(os.path.relpath(skills[response.index]), known_verdict, response.failure.message))
            counts[result] += 1
            trials += verdict.trials_run
            if given.output or given.format != "text":
                click.echo(f"{counts.total()} of {len(skills)} skills judged", err=True)
        if entries:
            given.write(formats.render(given.format, sorted(entries, key=lambda one: one.folder), client.get_trace))
    click.echo(f"{len(skills)} skills: {rows.counts(counts, tuple(_RESULTS))}. {trials} trials run.", err=True)
    return next(code for result, code in _RESULTS.items() if counts[result])
