"""The `trace show` and `trace import` commands."""

from pathlib import Path

import click

from skill_oracle.clients.batch import reference
from skill_oracle.clients.cli import options
from skill_oracle.clients.cli.log_folder import log_files
from skill_oracle.clients.cli.options import Shared, shared
from skill_oracle.clients.reports import stored, timeline, transcript
from skill_oracle.v1.service_pb2 import GetTraceRequest, ImportTracesRequest, TrialOptions


@click.command("show")
@click.argument("trace_id", metavar="ID")
@click.option("--all", "everything", is_flag=True, help="In text, list routine events too, and cut no message.")
@click.option("--transcript", "as_transcript", is_flag=True, help="Print only the conversation and its findings.")
@shared
def trace_show(given: Shared, trace_id: str, everything: bool, as_transcript: bool) -> int:
    """Print a stored trace, with each canary's name in place of its value."""
    with given.services() as (services, _):
        response = services.oracle.GetTrace(GetTraceRequest(trace_id=trace_id, with_findings=as_transcript))
    if as_transcript:
        given.show(response, lambda colour: transcript.render(response, everything, colour))
    else:
        given.show(response, lambda _: timeline.render(response.trace, everything))
    return options.ACCEPT


@click.command("import")
@click.argument("path", type=click.Path(path_type=Path))
@click.option("--skill", metavar="SKILL", help="The skill that the runs had, as a folder or a digest.")
@click.option("--no-skill", is_flag=True, help="The runs had no skill.")
@click.option("--task", metavar="NAME", help="The suite's task that they ran.  [default: their own, or its only one]")
@shared
def trace_import(given: Shared, path: Path, skill: str | None, no_skill: bool, task: str | None) -> int:
    """Store runs that were made elsewhere, and list their findings. Exits 1 if there is one."""
    files, left_out = log_files(path)
    request = ImportTracesRequest(
        files=files,
        skill=reference(skill) if skill else None,
        no_skill=no_skill,
        options=TrialOptions(agent=given.agent or "", suite=given.suite or ""),
        task=task or "",
    )
    with given.services() as (services, _):
        response = services.oracle.ImportTraces(request)
    response.unread.extend(left_out)
    given.show(response, lambda _: stored.imported_traces(response))
    return options.REJECT if any(trace.findings for trace in response.traces) else options.ACCEPT
