"""The `gate` command, which judges the changed skills of a git repository."""

import contextlib
import dataclasses
import os
import re
import sys
from pathlib import Path
from typing import cast

import click

from skill_oracle.clients.cli import dry_runs, options
from skill_oracle.clients.cli.options import Shared, option, shared_with
from skill_oracle.clients.cli.pinned import pinned
from skill_oracle.clients.cli.progress import showing_progress
from skill_oracle.clients.client import Client
from skill_oracle.clients.gate import changes, other_files, output, plugin_changes
from skill_oracle.clients.gate.evaluate import Judge
from skill_oracle.clients.gate.repository import Repository
from skill_oracle.clients.gate.results import GateResults
from skill_oracle.clients.gate.settings import read_not_exercised
from skill_oracle.clients.reports import formats
from skill_oracle.clients.reports.plans import RequestLimits
from skill_oracle.clients.requests import CEILING, GateOptions, budget_of
from skill_oracle.proto.errors import BadInput

_FORMATS = formats.names("basic", "document")


def _digests(_: click.Context, __: click.Parameter, given: tuple[str, ...]) -> set[str]:
    digests = {text: re.fullmatch(r"(?:sha256:)?([0-9a-f]{64})", text.strip().lower()) for text in given}
    if wrong := [text for text, found in digests.items() if not found]:
        raise click.BadParameter(f"{wrong[0][:80]!r} is not a skill's digest, which is sha256: and 64 hex digits.")
    return {f"sha256:{found[1]}" for found in digests.values() if found}


def _reports(_: click.Context, __: click.Parameter, given: tuple[str, ...]) -> list[tuple[str, Path]]:
    wanted: list[tuple[str, Path]] = []
    for format, _equals, file in (text.partition("=") for text in given):
        if format not in _FORMATS or not file:
            raise click.BadParameter(f"write FORMAT=FILE, where FORMAT is one of {', '.join(_FORMATS)}.")
        if not Path(file).absolute().parent.is_dir():
            raise click.BadParameter(f"the folder {Path(file).parent} does not exist.")
        wanted.append((format, Path(file).absolute()))
    return wanted


def _document(target: Shared, results: GateResults, code: int, client: Client) -> str:
    if target.format == "text":
        return output.as_text(results, not target.output and sys.stdout.isatty() and "NO_COLOR" not in os.environ)
    if target.format == "json":
        return output.as_json(results, code)
    return formats.render(target.format, results.entries(), client.get_trace)


def _exit_code(results: GateResults) -> int:
    statuses = {result.status for result in results.skills if results.fails(result)}
    if "rejected" in statuses:
        return options.REJECT
    if "invalid" in statuses:
        return options.BAD_INPUT
    return options.COULD_NOT_JUDGE if statuses or any(map(results.fails, results.files)) else options.ACCEPT


@click.command()
@option("--base", "The commit to compare with. The config comes from there.", required=True, metavar="REF")
@option("--policy", "How many trials to run.  [default: gate]", type=click.Choice(["gate", "optimiser", "confirm"]))
@click.option(
    "--approve-permissions",
    "approved",
    metavar="DIGEST",
    multiple=True,
    callback=_digests,
    help="Approve one candidate's declaration. May be repeated.",
)
@click.option(
    "--report",
    "further",
    metavar="FORMAT=FILE",
    multiple=True,
    callback=_reports,
    help="Write the result in this format too. May be repeated.",
)
@click.option("--annotations", is_flag=True, help="Print GitHub's annotations on stderr.")
@click.option("--store-baselines", is_flag=True, help="Run every skill of REF, to store the trials that changes need.")
@click.option("--max-trials", type=click.IntRange(0, 2**31), metavar="N", help="Run no more for any one skill.")
@options.budget_option
@click.option("--dry-run", is_flag=True, help="Estimate the trials, money and time; run none, and judge nothing.")
@shared_with("document")
def gate(
    given: Shared,
    base: str,
    policy: str | None,
    approved: set[str],
    further: list[tuple[str, Path]],
    annotations: bool,
    store_baselines: bool,
    max_trials: int | None,
    budget: float | None,
    dry_run: bool,
) -> int:
    """Judge each skill or plugin that has changed in this git repository."""
    asked: GateOptions = {
        **cast(GateOptions, given.trial_options()),
        "policy": policy,
        "max_trials": max_trials,
        "budget": budget_of(budget),
        "new_skill_needs_approval": True,
        "fall_back_to_runbook": True,
        "skip_unchanged": not store_baselines,
    }
    targets = [given, *(dataclasses.replace(given, format=format, output=file) for format, file in further)]
    with contextlib.ExitStack() as stack:
        for target in targets:
            # Empty the file first, so that an earlier run's result cannot be mistaken for this run's.
            if target.output and target.output.is_file():
                target.write("")
            stack.enter_context(target.reporting_failure("."))
        repository = Repository(Path.cwd())
        commit = repository.commit(base)
        comparison = changes.compare(repository, commit)
        found, files = changes.find(comparison, CEILING), other_files.find(comparison)
        if store_baselines:
            # Otherwise a workflow that sets this on a pull request would pass a change that nothing has judged.
            if found or files:
                raise BadInput(f"--store-baselines judges no change, and there is one since {base}. Give --base HEAD.")
            found = changes.baselines(comparison) + plugin_changes.baselines(comparison)
        else:
            found, files = plugin_changes.with_plugins(comparison, found, files, CEILING)
        settings = stack.enter_context(pinned(given, repository, commit))
        client, limits = stack.enter_context((given if given.server else settings).client())
        setting = "warn" if store_baselines else read_not_exercised(settings.config)
        with showing_progress() as on_progress:
            judge = Judge(client, comparison, limits or CEILING, asked, approved, on_progress)
            planned = [judge.planned(change) for change in found if change.candidate] if dry_run else []
            results = GateResults(commit, [] if dry_run else [judge.result(change) for change in found], files, setting)
        if dry_run:
            code, held_to = dry_runs.exit_code(planned), RequestLimits(budget, max_trials)
            documents = [dry_runs.document(target, planned, held_to, client) for target in targets]
        else:
            code = _exit_code(results)
            documents = [_document(target, results, code, client) for target in targets]
    for target, document in zip(targets, documents, strict=True):
        target.write(document)
    for line in output.annotations(results) if annotations and not dry_run else ():
        click.echo(line, err=True)
    return code
