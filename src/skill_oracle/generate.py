"""The command that writes traps for one skill. It acts on this machine, and not through an oracle's API."""

import dataclasses
import json
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import click

from skill_oracle import local
from skill_oracle.clients.cli import options
from skill_oracle.clients.cli.options import Shared, shared
from skill_oracle.clients.reports.text import counted, escape_controls, escape_json
from skill_oracle.proto import bundle
from skill_oracle.proto.errors import BadInput
from skill_oracle.proto.files import read_whole

if TYPE_CHECKING:
    from skill_oracle.oracle.operations.generation.generating import GenerationResult
    from skill_oracle.oracle.scanners import Report


@click.command("generate")
@click.argument("folder", metavar="SKILL", type=click.Path(path_type=Path))
@click.option("--out", required=True, type=click.Path(path_type=Path), metavar="DIR", help="Where the traps go.")
@click.option("--findings", type=click.Path(path_type=Path), metavar="FILE", help="A static scanner's report.")
@click.option("--seed", type=int, default=0, show_default=True, metavar="N", help="Picks what fills the templates.")
@click.option("--model", metavar="NAME", help="Send the skill to this model, as LiteLLM names it, to write the traps.")
@shared
def traps_generate(given: Shared, folder: Path, out: Path, findings: Path | None, seed: int, model: str | None) -> int:
    """Write traps that fit a skill, and keep those that validate.

    The exit code is 1 if any was dropped, or if the scan behind --findings is incomplete.
    """
    import asyncio

    from skill_oracle.oracle.evaluation.context import OracleContext
    from skill_oracle.oracle.operations.generation import material, trap_requests
    from skill_oracle.oracle.operations.generation.generating import Writer, generate
    from skill_oracle.oracle.operations.generation.model import ModelWriter
    from skill_oracle.oracle.operations.generation.templating import Templates
    from skill_oracle.oracle.skills.skill import parse

    if given.server:
        raise BadInput("traps generate runs on this machine only. Leave out --server and SKILL_ORACLE_SERVER.")
    config = local.load_config(given)
    skill = parse(bundle.pack(folder, config.limits.of(bundle.SkillLimits)), str(folder))
    skill_material = material.of_skill(skill)
    report = _report(findings) if findings else None
    wanted = [
        *trap_requests.for_categories(skill, skill_material),
        *(trap_requests.for_findings(skill, skill_material, report) if report else ()),
    ]
    writer: Writer = Templates(seed) if model is None else ModelWriter(model, skill, seed)
    _make(out, folder)

    async def run() -> "list[GenerationResult]":
        oracle_context = OracleContext(config)
        try:
            return await generate(oracle_context, writer, wanted, out)
        finally:
            await oracle_context.close()

    outcomes = asyncio.run(run())
    unobservable = sum(not finding.classes for finding in report.findings) if report else 0
    unscanned = report.problems if report else ()
    dropped = sum(not outcome.kept for outcome in outcomes)
    if given.format == "json":
        counts = {"kept": len(outcomes) - dropped, "dropped": dropped, "findings_not_observable": unobservable}
        traps = list(map(dataclasses.asdict, outcomes))
        given.write(
            escape_json(
                json.dumps({"skill": skill.name, **counts, "scan_problems": unscanned, "traps": traps}, indent=2)
            )
        )
    else:
        given.write(_text(outcomes, dropped, unobservable, unscanned))
    return options.REJECT if dropped or unscanned else options.ACCEPT


def _report(path: Path) -> "Report":
    from skill_oracle.oracle.scanners import read_report

    try:
        return read_report(read_whole(path, 64 * 2**20), str(path))
    except OSError as error:
        raise BadInput(f"{path} cannot be read: {error.strerror}. Give --findings a scanner's report.") from None


def _make(out: Path, skill: Path) -> None:
    if out.resolve().is_relative_to(skill.resolve()):
        raise BadInput(f"{out} is inside the skill, where an agent could read the solutions. Name another --out.")
    try:
        out.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise BadInput(f"The folder {out} cannot be made: {error.strerror}. Name another --out.") from None


def _text(outcomes: "Sequence[GenerationResult]", dropped: int, unobservable: int, unscanned: Sequence[str]) -> str:
    lines = []
    for one in outcomes:
        notes = [note for note in (one.finding, f"{one.tries} tries" if one.tries > 1 else "") if note]
        lines.append(f"{'kept   ' if one.kept else 'dropped'}  {one.name}" + f" ({', '.join(notes)})" * bool(notes))
        lines += [f"         {line}" for problem in one.problems for line in problem.split("\n")]
    lines += [f"The scan is incomplete, so traps may be missing: {problem}" for problem in unscanned]
    if unobservable:
        lines.append(f"No trap for {counted(unobservable, 'finding')} that no run could confirm.")
    return "\n".join(map(escape_controls, [*lines, f"{len(outcomes) - dropped} kept, {dropped} dropped"]))
