"""The `batch` command, which judges every skill in some folders."""

import os
import time
from collections import Counter
from collections.abc import Sequence
from typing import cast

import click

from skill_oracle.clients.cli import catalog, dry_runs, options
from skill_oracle.clients.cli.options import Shared, option, shared_with
from skill_oracle.clients.cli.skill_arguments import with_diff
from skill_oracle.clients.client import Client
from skill_oracle.clients.decisions import accepted, could_not_judge
from skill_oracle.clients.reports import costs, formats, listing, rows, verdict_list
from skill_oracle.clients.reports.entry import Entry
from skill_oracle.clients.reports.plans import Planned, RequestLimits
from skill_oracle.clients.reports.text import counted, escape_controls
from skill_oracle.clients.requests import EvaluateOptions, GateOptions
from skill_oracle.proto.errors import BadInput, OracleError
from skill_oracle.proto.money import in_dollars
from skill_oracle.v1 import service_pb2 as pb
from skill_oracle.v1.verdict_pb2 import Cost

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


def _dry_run(
    given: Shared, skills: Sequence[str], baseline: str | None, asked: EvaluateOptions, held_to: RequestLimits
) -> int:
    if given.format == "csv":
        raise BadInput("--dry-run gives no verdicts to write as csv. Choose --format text or json.")
    planned = []
    with given.reporting_failure("."), given.client() as (client, _):
        for skill in skills:
            folder = os.fsencode(skill).decode(errors="replace")
            try:
                planned.append(Planned(folder, [client.plan(skill, baseline, **asked)]))
            except BadInput as error:
                planned.append(Planned(folder, error=str(error).encode(errors="replace").decode(), is_bad_input=True))
        given.write(dry_runs.document(given, planned, held_to, client))
    return dry_runs.exit_code(planned)


def _progress(done: int, skills: int, trials: int, cost: Cost, seconds: float) -> str:
    parts = [f"{done} of {counted(skills, 'skill')} judged", f"{counted(trials, 'trial')} run"]
    parts += [f"{in_dollars(cost.dollars)} spent"] * bool(cost.dollars)
    parts += [f"about {costs.duration(seconds * (skills - done) / done)} left"] * (done < skills)
    return ", ".join(parts)


def _with_history(entries: list[Entry], client: Client) -> list[Entry]:
    try:
        return verdict_list.with_history(entries, client.list_verdicts().verdicts)
    except OracleError as error:
        # An oracle of an earlier release cannot list its verdicts, and the batch's results are worth more.
        click.echo(escape_controls(f"warning: The report has no history. {error}"), err=True)
        return entries


@click.command()
@click.argument("folders", metavar="DIR...", nargs=-1, required=True)
@click.option("--baseline", metavar="SKILL", help="The skill to compare each with.  [default: no skill]")
@option("--policy", "How many trials to run.  [default: gate]", type=click.Choice(["gate", "optimiser", "confirm"]))
@click.option("--max-trials", type=click.IntRange(0, 2**31), metavar="N", help="Run no more for any one skill.")
@options.budget_option
@click.option("--dry-run", is_flag=True, help="Estimate the trials, money and time; run none, and judge nothing.")
@shared_with("rows", "document")
def batch(
    given: Shared,
    folders: tuple[str, ...],
    baseline: str | None,
    policy: str | None,
    max_trials: int | None,
    budget: float | None,
    dry_run: bool,
) -> int:
    """Judge every skill in these folders. Run again after an interruption, it loses no finished trial."""
    skills, counts, trials = catalog.skills_in(folders), Counter[str](), 0
    asked: GateOptions = {
        **cast(GateOptions, given.trial_options()),
        "policy": policy,
        "max_trials": max_trials,
        "budget": budget,
        "fall_back_to_runbook": True,
    }
    if dry_run:
        return _dry_run(given, skills, baseline, asked, RequestLimits(budget, max_trials))
    entries, cost, began = [], Cost(), time.monotonic()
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
                entry = Entry(os.path.relpath(skills[response.index]), known_verdict, response.failure.message)
                # Without a baseline, the diff is the whole skill, and a catalog's would not fit in a report.
                needs_diff = known_verdict and result != "accept"
                entries.append(with_diff(entry, skills[response.index], baseline) if needs_diff else entry)
            counts[result] += 1
            trials += verdict.trials_run
            cost = costs.total([cost, verdict.cost])
            if given.output or given.format != "text" or cost.dollars:
                click.echo(_progress(counts.total(), len(skills), trials, cost, time.monotonic() - began), err=True)
        if entries:
            entries = _with_history(entries, client) if given.format == "html" else entries
            given.write(formats.render(given.format, sorted(entries, key=lambda one: one.folder), client.get_trace))
    click.echo(escape_controls(costs.sentence(cost)), err=True)
    summary = rows.counts(counts, tuple(_RESULTS))
    click.echo(f"{counted(len(skills), 'skill')}: {summary}. {counted(trials, 'trial')} run.", err=True)
    return next(code for result, code in _RESULTS.items() if counts[result])
