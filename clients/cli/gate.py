"""The command that judges a git repository's changed skills."""

import contextlib
import dataclasses
import os
import re
import sys
from collections.abc import Sequence
from pathlib import Path

import click

from skill_oracle.clients import reports
from skill_oracle.clients.cli import options
from skill_oracle.clients.cli.options import Shared, option, shared_with
from skill_oracle.clients.client import Client
from skill_oracle.clients.gate import changes, output
from skill_oracle.clients.gate.judging import Judge, Result
from skill_oracle.clients.gate.repository import Repository
from skill_oracle.clients.gate.settings import pinned
from skill_oracle.clients.requests import CEILING, GateOptions

_FORMATS = ("text", "json", *reports.FORMATS)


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


def _document(target: Shared, results: Sequence[Result], commit: str, code: int, client: Client) -> str:
    if target.format == "text":
        return output.as_text(
            results, commit, not target.output and sys.stdout.isatty() and "NO_COLOR" not in os.environ
        )
    if target.format == "json":
        return output.as_json(results, commit, code)
    entries = [result.entry for result in results if result.status != "deleted"]
    return reports.render(target.format, entries, client.get_trace)


def _exit_code(results: Sequence[Result], warn: bool) -> int:
    statuses = {result.status for result in results} - {"accepted", "deleted", *(["not_exercised"] if warn else [])}
    if "rejected" in statuses:
        return options.REJECT
    return options.BAD_INPUT if "invalid" in statuses else options.COULD_NOT_JUDGE if statuses else options.ACCEPT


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
@shared_with(*reports.FORMATS)
def gate(
    given: Shared,
    base: str,
    policy: str | None,
    approved: set[str],
    further: list[tuple[str, Path]],
    annotations: bool,
) -> int:
    """Judge each skill that has changed in this git repository."""
    asked: GateOptions = {
        "agent": given.agent,
        "suite": given.suite,
        "backend": given.backend,
        "sensors": given.sensors,
        "policy": policy,
        "new_skill_needs_approval": True,
        "fall_back_to_runbook": True,
    }
    targets = [given, *(dataclasses.replace(given, format=format, output=file) for format, file in further)]
    with contextlib.ExitStack() as stack:
        for target in targets:
            # An earlier run's file must not pass for this one's.
            if target.output and target.output.is_file():
                target.write("")
            stack.enter_context(target.reporting_failure("."))
        repository = Repository(Path.cwd())
        commit = repository.commit(base)
        found = changes.find(repository, commit, CEILING)
        settings = stack.enter_context(pinned(given, repository, commit))
        client, limits = stack.enter_context((given if given.server else settings).client())
        warn = settings.warns()
        judge = Judge(client, repository, limits or CEILING, asked, approved)
        results = [judge.result(change) for change in found]
        code = _exit_code(results, warn)
        documents = [_document(target, results, commit, code, client) for target in targets]
    for target, document in zip(targets, documents, strict=True):
        target.write(document)
    for line in output.annotations(results, warn) if annotations else ():
        click.echo(line, err=True)
    return code
