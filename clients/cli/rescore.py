"""The `rescore` command, which applies the current rules and policies to stored verdicts."""

from collections import Counter

import click

from skill_oracle.clients.cli import options, times
from skill_oracle.clients.cli.options import Shared, shared_with
from skill_oracle.clients.reports import listing, rows
from skill_oracle.clients.reports.text import counted
from skill_oracle.proto.wire import short_name
from skill_oracle.v1 import service_pb2 as pb
from skill_oracle.v1.verdict_pb2 import DECISION_ACCEPT, DECISION_REJECT


@click.command()
@click.option("--since", type=times.Time(), help="Only verdicts from this date, in UTC, or age, such as 30d.")
@click.option("--before", type=times.Time(), help="Only verdicts before it.")
@click.option(
    "--decision",
    type=click.Choice(["accept", "reject", "could-not-judge"], case_sensitive=False),
    help="Only verdicts that were this.",
)
@click.option("--label", help="Only verdicts with this label.")
@click.option("--complete", is_flag=True, help="Run the trials that undecided verdicts need, up to --max-trials.")
@click.option("--max-trials", type=click.IntRange(0, 2**31), metavar="N", help="The most to run, in all.")
@shared_with("rows")
def rescore(
    given: Shared,
    since: int | None,
    before: int | None,
    decision: str | None,
    label: str | None,
    complete: bool,
    max_trials: int | None,
) -> int:
    """Apply today's rules and policies to stored verdicts, without running a trial.

    Exits 1 if any flipped, else 3 if any is undecided. With --decision could-not-judge, it also exits 1 if any is
    now rejected.
    """
    if complete != (max_trials is not None):
        raise click.UsageError("--complete and --max-trials go together.")
    wanted = pb.VerdictFilter(since_unix_us=since or 0, before_unix_us=before or 0, label=label)
    if decision:
        wanted.decision = DECISION_ACCEPT if decision == "accept" else DECISION_REJECT
    not_judged = {"reject": False, "could-not-judge": True}.get(decision or "")
    counts, trials, rejected = Counter[str](), 0, 0
    first_with_error: dict[str, str] = {}
    with listing.listing(given.format, given.output, rows.RESCORE_COLUMNS) as show, given.client() as (client, _):
        for response in client.rescore(wanted, max_trials=max_trials or 0, could_not_judge=not_judged):
            cells, lines = rows.rescore_row(response)
            # One fault in the config fails every verdict that needs that part. Rows of data each keep their error.
            if error := response.failure.message:
                first = first_with_error.setdefault(error, response.verdict_id)
                lines = lines if first == response.verdict_id else [f"{lines[0]}  (the same error as {first})"]
            show(response, cells, lines)
            counts[short_name(pb.Change, response.change)] += 1
            trials += response.verdict.trials_run
            rejected += rows.now_rejects(response)
    summary = rows.counts(counts, ("unchanged", "flipped", "undecided"))
    click.echo(f"{counted(counts.total(), 'verdict')}: {summary}. {counted(trials, 'trial')} run.", err=True)
    if rejected:
        click.echo(f"Of the unchanged, {rejected} could not judge then and would be rejected now.", err=True)
    if counts["flipped"] or (rejected and not_judged):
        return options.REJECT
    return options.COULD_NOT_JUDGE if counts["undecided"] else options.ACCEPT
