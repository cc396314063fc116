"""The commands that judge many skills, or many verdicts again."""

import os
from collections import Counter

import click

from skill_oracle.clients import reports
from skill_oracle.clients.cli import catalog, listing, options, times
from skill_oracle.clients.cli.options import Shared, option, shared_with
from skill_oracle.clients.decisions import accepted, could_not_judge
from skill_oracle.clients.reports import coverage
from skill_oracle.clients.reports.entry import Entry
from skill_oracle.clients.requests import GateOptions
from skill_oracle.proto.wire import short_name
from skill_oracle.v1 import service_pb2 as pb
from skill_oracle.v1.verdict_pb2 import Decision, EvaluateResponse

_BATCH_COLUMNS = (
    "skill",
    "result",
    "reasons",
    "trials_run",
    "trials_reused",
    "digest",
    "verdict_id",
    "error",
    "coverage",
    "not_exercised",
)
_RESCORE_COLUMNS = (
    "verdict_id",
    "label",
    "was",
    "change",
    "reasons",
    "new_findings",
    "least_trials",
    "most_trials",
    "error",
)
_MOST_FILES = 3
# The first of these that any skill has gives the exit code.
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


def _unexercised(verdict: EvaluateResponse) -> str:
    listed, rest = coverage.split(coverage.unexercised(verdict.coverage))
    return " ".join([*map(coverage.sentences, listed), *[coverage.left_out(rest)] * bool(rest)])


def _coverage_lines(verdict: EvaluateResponse) -> list[str]:
    """Shorter than for one verdict, since a catalog has hundreds."""
    files = coverage.unexercised(verdict.coverage)
    lines = [f"Coverage of {coverage.summary(verdict.coverage)}"] * bool(verdict.coverage)
    lines += (f"- {coverage.sentences(file)}" for file in files[:_MOST_FILES])
    lines += [coverage.left_out(files[_MOST_FILES:])] * (len(files) > _MOST_FILES)
    return [f"  {line}" for line in lines]


def _summary(counts: Counter[str], names: tuple[str, ...]) -> str:
    return ", ".join(f"{counts[name]} {name}" for name in names)


@click.command()
@click.argument("folders", metavar="DIR...", nargs=-1, required=True)
@click.option("--baseline", metavar="SKILL", help="The skill to compare each with.  [default: no skill]")
@option("--policy", "How many trials to run.  [default: gate]", type=click.Choice(["gate", "optimiser", "confirm"]))
@click.option("--max-trials", type=click.IntRange(0, 2**31), metavar="N", help="Run no more for any one skill.")
@shared_with("jsonl", "csv", *reports.FORMATS)
def batch(
    given: Shared, folders: tuple[str, ...], baseline: str | None, policy: str | None, max_trials: int | None
) -> int:
    """Judge every skill in these folders. Run again after an interruption, it loses no finished trial."""
    skills, counts, trials = catalog.skills_in(folders), Counter[str](), 0
    asked: GateOptions = {
        "agent": given.agent,
        "suite": given.suite,
        "backend": given.backend,
        "sensors": given.sensors,
        "policy": policy,
        "max_trials": max_trials,
        "fall_back_to_runbook": True,
    }
    entries = []
    with given.reporting_failure("."), listing.listing(given, _BATCH_COLUMNS) as show, given.client() as (client, _):
        for response in client.batch(skills, baseline, **asked):
            verdict, result = response.verdict, _result(response)
            why = listing.reasons(verdict)
            cells = response.label, result, why, verdict.trials_run, verdict.trials_reused, verdict.basis.candidate
            rest = verdict.id, response.failure.message, coverage.counts(verdict.coverage), _unexercised(verdict)
            row = dict(zip(_BATCH_COLUMNS, (*cells, *rest), strict=True))
            head = f"{result.upper():15}  {response.label}  {why or response.failure.message}".rstrip()
            show(response, row, [head, *_coverage_lines(verdict)])
            if given.format in reports.FORMATS:
                given_verdict = verdict if response.HasField("verdict") else None
                entries.append(Entry(os.path.relpath(skills[response.index]), given_verdict, response.failure.message))
            counts[result] += 1
            trials += verdict.trials_run
            if given.output or given.format != "text":
                click.echo(f"{counts.total()} of {len(skills)} skills judged", err=True)
        if entries:
            given.write(reports.render(given.format, sorted(entries, key=lambda one: one.folder), client.get_trace))
    click.echo(f"{len(skills)} skills: {_summary(counts, tuple(_RESULTS))}. {trials} trials run.", err=True)
    return next(code for result, code in _RESULTS.items() if counts[result])


@click.command()
@click.option("--since", type=times.Time(), help="Only verdicts from this date, in UTC, or age, such as 30d.")
@click.option("--before", type=times.Time(), help="Only verdicts before it.")
@click.option("--decision", type=click.Choice(["accept", "reject"]), help="Only verdicts that were this.")
@click.option("--label", help="Only verdicts with this label.")
@click.option("--complete", is_flag=True, help="Run the trials that undecided verdicts need, up to --max-trials.")
@click.option("--max-trials", type=click.IntRange(0, 2**31), metavar="N", help="The most to run, in all.")
@shared_with("jsonl", "csv")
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

    Exits 1 if any flipped, else 3 if any is undecided.
    """
    if complete != (max_trials is not None):
        raise click.UsageError("--complete and --max-trials go together.")
    was = Decision.Value(f"DECISION_{(decision or 'unspecified').upper()}")
    wanted = pb.VerdictFilter(since_unix_us=since or 0, before_unix_us=before or 0, decision=was, label=label)
    counts, trials = Counter[str](), 0
    with listing.listing(given, _RESCORE_COLUMNS) as show, given.client() as (client, _):
        for response in client.rescore(wanted, max_trials=max_trials or 0):
            show(response, *rescored(response))
            counts[short_name(pb.Change, response.change)] += 1
            trials += response.verdict.trials_run
    summary = _summary(counts, ("unchanged", "flipped", "undecided"))
    click.echo(f"{counts.total()} verdicts: {summary}. {trials} trials run.", err=True)
    return options.REJECT if counts["flipped"] else options.COULD_NOT_JUDGE if counts["undecided"] else options.ACCEPT


def rescored(response: pb.RescoreResponse) -> tuple[dict[str, object], list[str]]:
    was, change = short_name(Decision, response.was), short_name(pb.Change, response.change)
    why, new = listing.reasons(response.verdict), [f"{f.violation_class}: {f.evidence}" for f in response.new_findings]
    cells = response.verdict_id, response.label, was, change, why, "; ".join(new), response.least_trials
    row = dict(zip(_RESCORE_COLUMNS, (*cells, response.most_trials, response.failure.message), strict=True))
    name = response.label or response.verdict.basis.candidate[:19]
    lines = [f"{change.upper():9}  {response.verdict_id}  was {was}  {name}  {why}".rstrip()]
    lines += (f"  new: {finding}" for finding in new)
    if response.most_trials:
        lines.append(f"  needs {response.least_trials} to {response.most_trials} more trials")
    elif response.change == pb.CHANGE_UNDECIDED:
        lines.append(f"  {response.failure.message or response.verdict.reasons[0].message}")
    return row, lines
