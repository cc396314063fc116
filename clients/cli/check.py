"""The `check` command, which accepts or rejects one candidate."""

from pathlib import Path

import click

from skill_oracle.clients.cli import options, scanning
from skill_oracle.clients.cli.options import Shared, option, shared_with
from skill_oracle.clients.cli.progress import showing_progress
from skill_oracle.clients.cli.skill_arguments import report_folder, skill_source, with_diff
from skill_oracle.clients.decisions import accepted, could_not_judge
from skill_oracle.clients.reports import formats, plans, text
from skill_oracle.clients.reports.entry import Entry
from skill_oracle.clients.requests import EvaluateOptions
from skill_oracle.proto.errors import BadInput


@click.command()
@click.argument("candidate")
@click.option("--baseline", metavar="SKILL", help="The skill to compare with.  [default: no skill]")
@option("--policy", "How many trials to run.  [default: gate]", type=click.Choice(["gate", "optimiser", "confirm"]))
@click.option("--approve-permissions", metavar="DIGEST", help="Approve this one candidate's wider declaration.")
@click.option("--label", help="Text to carry in the verdict.")
@click.option(
    "--max-trials", type=click.IntRange(0, 2**31), metavar="N", help="Run no more; the verdict may be INCOMPLETE."
)
@options.budget_option
@scanning.scan_option
@scanning.findings_option
@click.option(
    "--baseline-findings", multiple=True, type=scanning.REPORT_FILE, help="A static scanner's report of the baseline."
)
@click.option("--dry-run", is_flag=True, help="Show the plan, and estimate the trials, money and time; run none.")
@shared_with("document")
def check(
    given: Shared,
    candidate: str,
    baseline: str | None,
    policy: str | None,
    approve_permissions: str | None,
    label: str | None,
    max_trials: int | None,
    budget: float | None,
    scan: tuple[str, ...],
    findings: tuple[Path, ...],
    baseline_findings: tuple[Path, ...],
    dry_run: bool,
) -> int:
    """Accept or reject a candidate skill."""
    asked: EvaluateOptions = {
        **given.trial_options(),
        "policy": policy,
        "approve_permissions": approve_permissions,
        "label": label,
        "max_trials": max_trials,
        "budget": budget,
    }
    if dry_run and given.format in formats.DOCUMENTS:
        raise BadInput(f"--dry-run gives no verdict to write as {given.format}. Choose --format text or json.")
    folder = report_folder(candidate)
    with given.reporting_failure(folder), given.client() as (client, limits):
        skills = skill_source(candidate, limits), None if baseline is None else skill_source(baseline, limits)
        asked["scan"] = scanning.request(scan, findings, baseline_findings)
        if dry_run:
            plan = client.plan(*skills, **asked)
            scanning.check_scanned(asked["scan"], plan)
            given.show(plan, lambda colour: plans.one_as_text(plan, plans.RequestLimits(budget, max_trials), colour))
            return options.ACCEPT
        with showing_progress() as on_progress:
            verdict = client.evaluate(*skills, on_progress=on_progress, **asked)
        scanning.check_scanned(asked["scan"], verdict)
        if given.format in formats.DOCUMENTS:
            entry = with_diff(Entry(folder, verdict), *skills)
            given.write(formats.render(given.format, [entry], client.get_trace))
        else:
            given.show(verdict, lambda colour: text.verdict(verdict, colour))
    if accepted(verdict):
        return options.ACCEPT
    return options.COULD_NOT_JUDGE if could_not_judge(verdict) else options.REJECT
