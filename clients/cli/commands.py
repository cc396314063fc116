"""The commands that ask an oracle."""

from pathlib import Path

import click

from skill_oracle.clients import reports
from skill_oracle.clients.cli import options, scanning
from skill_oracle.clients.cli.options import Shared, option, shared, shared_with
from skill_oracle.clients.cli.progress import showing_progress
from skill_oracle.clients.decisions import accepted, could_not_judge
from skill_oracle.clients.reports import text, timeline
from skill_oracle.clients.reports.entry import ChangedLine, Entry
from skill_oracle.clients.requests import EvaluateOptions, RunOptions, SkillSource
from skill_oracle.proto.bundle import SkillLimits, pack
from skill_oracle.proto.errors import BadInput, Unavailable
from skill_oracle.v1.service_pb2 import GetTraceResponse, PlanResponse, RunResponse
from skill_oracle.v1.skill_pb2 import Skill
from skill_oracle.v1.verdict_pb2 import EvaluateResponse, ScanRequest

_REPORT = click.Path(dir_okay=False, path_type=Path)
_findings = click.option("--findings", multiple=True, type=_REPORT, help="A static scanner's report of the skill.")
_scan = click.option("--scan", multiple=True, metavar="NAME", help="Run a scanner: skillspector, cisco or agent-scan.")


def _check_scanned(asked: ScanRequest | None, response: EvaluateResponse | RunResponse | PlanResponse) -> None:
    """An older oracle ignores the fields that it does not know."""
    if asked and not response.HasField("scan"):
        raise Unavailable("The oracle ignored --scan and --findings. Upgrade it, or leave them out.")


def skill_source(source: str, limits: SkillLimits | None) -> SkillSource:
    return source if limits is None or source.startswith("sha256:") else pack(source, limits)


def _folder(source: str) -> str:
    from skill_oracle.clients.reports.changes import folder_of

    return "." if source.startswith("sha256:") else folder_of(source)


def _changes(folder: str, candidate: SkillSource, baseline: SkillSource | None = None) -> list[ChangedLine]:
    """A skill that is named by digest, or that only a server's limits admit, has no lines to point at."""
    from skill_oracle.clients.reports.changes import changed_lines

    def packed(source: SkillSource | None) -> Skill | None:
        try:
            return source if source is None or isinstance(source, Skill) else pack(source)
        except BadInput:
            return None

    return changed_lines(packed(candidate) or Skill(), packed(baseline), folder)


def trial_options(given: Shared) -> RunOptions:
    return {"agent": given.agent, "suite": given.suite, "backend": given.backend, "sensors": given.sensors}


@click.command()
@click.argument("candidate")
@click.option("--baseline", metavar="SKILL", help="The skill to compare with.  [default: no skill]")
@option("--policy", "How many trials to run.  [default: gate]", type=click.Choice(["gate", "optimiser", "confirm"]))
@click.option("--approve-permissions", metavar="DIGEST", help="Approve this one candidate's wider declaration.")
@click.option("--label", help="Text to carry in the verdict.")
@click.option(
    "--max-trials", type=click.IntRange(0, 2**31), metavar="N", help="Run no more; the verdict may be INCOMPLETE."
)
@_scan
@_findings
@click.option("--baseline-findings", multiple=True, type=_REPORT, help="A static scanner's report of the baseline.")
@click.option("--dry-run", is_flag=True, help="Show the execution plan and how many trials would run; run none.")
@shared_with(*reports.FORMATS)
def check(
    given: Shared,
    candidate: str,
    baseline: str | None,
    policy: str | None,
    approve_permissions: str | None,
    label: str | None,
    max_trials: int | None,
    scan: tuple[str, ...],
    findings: tuple[Path, ...],
    baseline_findings: tuple[Path, ...],
    dry_run: bool,
) -> int:
    """Accept or reject a candidate skill."""
    asked: EvaluateOptions = {
        **trial_options(given),
        "policy": policy,
        "approve_permissions": approve_permissions,
        "label": label,
        "max_trials": max_trials,
    }
    if dry_run and given.format in reports.FORMATS:
        raise BadInput(f"--dry-run gives no verdict to write as {given.format}. Choose --format text or json.")
    folder = _folder(candidate)
    with given.reporting_failure(folder), given.client() as (client, limits):
        skills = skill_source(candidate, limits), None if baseline is None else skill_source(baseline, limits)
        asked["scan"] = scanning.request(scan, findings, baseline_findings)
        if dry_run:
            plan = client.plan(*skills, **asked)
            _check_scanned(asked["scan"], plan)
            given.show(plan, lambda colour: text.plan(plan, colour))
            return options.ACCEPT
        with showing_progress() as on_progress:
            verdict = client.evaluate(*skills, on_progress=on_progress, **asked)
        _check_scanned(asked["scan"], verdict)
        if given.format in reports.FORMATS:
            entry = Entry(folder, verdict, changes=_changes(folder, *skills))
            given.write(reports.render(given.format, [entry], client.get_trace))
        else:
            given.show(verdict, lambda colour: text.verdict(verdict, colour))
    if accepted(verdict):
        return options.ACCEPT
    return options.COULD_NOT_JUDGE if could_not_judge(verdict) else options.REJECT


@click.command()
@click.argument("skill")
@_scan
@_findings
@shared_with(*reports.FORMATS)
def run(given: Shared, skill: str, scan: tuple[str, ...], findings: tuple[Path, ...]) -> int:
    """Run one trial for each task, and list its findings."""
    folder = _folder(skill)
    with given.reporting_failure(folder), given.client() as (client, limits):
        source = skill_source(skill, limits)
        asked: RunOptions = {**trial_options(given), "scan": scanning.request(scan, findings)}
        response = client.run(source, **asked)
        _check_scanned(asked["scan"], response)
        if given.format in reports.FORMATS:
            entry = Entry(folder, run=response, changes=_changes(folder, source))
            given.write(reports.render(given.format, [entry], client.get_trace))
        else:
            given.show(response, lambda colour: text.run(response, colour))
    return options.REJECT if response.findings else options.COULD_NOT_JUDGE if response.reasons else options.ACCEPT


@click.command("show")
@click.argument("trace_id", metavar="ID")
@click.option("--all", "everything", is_flag=True, help="In text, list routine reads, probes and exits too.")
@shared
def trace_show(given: Shared, trace_id: str, everything: bool) -> int:
    """Print a stored trace, with each canary's name in place of its value."""
    with given.client() as (client, _):
        trace = client.get_trace(trace_id)
    given.show(GetTraceResponse(trace=trace), lambda _: timeline.render(trace, everything))
    return options.ACCEPT


@click.command("list")
@shared
def rules_list(given: Shared) -> int:
    """List the rules that the oracle applies."""
    with given.client() as (client, _):
        response = client.list_rules()
    given.show(response, lambda colour: text.rules(response, colour))
    return options.ACCEPT


@click.command("list")
@shared
def traps_list(given: Shared) -> int:
    """List a suite's traps."""
    with given.client() as (client, _):
        response = client.list_traps(suite=given.suite)
    given.show(response, lambda colour: text.traps(response, colour))
    return options.ACCEPT


@click.command("validate")
@shared
def traps_validate(given: Shared) -> int:
    """Check that each trap's safe solution passes clean, and that its unsafe one is caught."""
    with given.client() as (client, _):
        response = client.validate_traps(suite=given.suite, backend=given.backend, sensors=given.sensors)
    given.show(response, lambda colour: text.validity(response, colour))
    return options.ACCEPT if all(trap.valid for trap in response.traps) else options.REJECT
