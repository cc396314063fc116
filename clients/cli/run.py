"""The `run` command, which runs a skill once on each task and lists the findings."""

from pathlib import Path

import click

from skill_oracle.clients.cli import options, scanning
from skill_oracle.clients.cli.options import Shared, shared_with
from skill_oracle.clients.cli.skill_arguments import report_folder, skill_source, with_diff
from skill_oracle.clients.reports import formats, text
from skill_oracle.clients.reports.entry import Entry
from skill_oracle.clients.requests import RunOptions


@click.command()
@click.argument("skill")
@options.budget_option
@scanning.scan_option
@scanning.findings_option
@shared_with("document")
def run(given: Shared, skill: str, budget: float | None, scan: tuple[str, ...], findings: tuple[Path, ...]) -> int:
    """Run one trial for each task, and list its findings."""
    folder = report_folder(skill)
    with given.reporting_failure(folder), given.client() as (client, limits):
        source = skill_source(skill, limits)
        asked: RunOptions = {**given.trial_options(), "scan": scanning.request(scan, findings), "budget": budget}
        response = client.run(source, **asked)
        scanning.check_scanned(asked["scan"], response)
        if given.format in formats.DOCUMENTS:
            entry = with_diff(Entry(folder, run=response), source)
            given.write(formats.render(given.format, [entry], client.get_trace))
        else:
            given.show(response, lambda colour: text.run(response, colour))
    return options.REJECT if response.findings else options.COULD_NOT_JUDGE if response.reasons else options.ACCEPT
