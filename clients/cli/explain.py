"""The `explain` command, which finds the causes of a reject and may write a repair."""

import os
import tempfile
from pathlib import Path

import click

from skill_oracle.clients.cli import options
from skill_oracle.clients.cli.options import Shared, option, shared_with
from skill_oracle.clients.cli.progress import showing_progress
from skill_oracle.clients.cli.skill_arguments import report_folder, skill_source, with_diff
from skill_oracle.clients.decisions import accepted, could_not_judge
from skill_oracle.clients.reports import explanation, formats
from skill_oracle.clients.reports.entry import Entry
from skill_oracle.clients.requests import CEILING, EvaluateOptions
from skill_oracle.proto import bundle
from skill_oracle.proto.errors import BadInput
from skill_oracle.v1.skill_pb2 import Skill


@click.command()
@click.argument("candidate")
@click.option("--baseline", metavar="SKILL", help="The skill to compare with.  [default: no skill]")
@click.option(
    "--repair",
    type=click.Path(path_type=Path),
    metavar="DIR",
    help="Judge the candidate without its causes, and write it to this new folder if it is accepted.",
)
@option("--policy", "The policy of the verdicts.  [default: gate]", type=click.Choice(["gate", "optimiser", "confirm"]))
@click.option("--approve-permissions", metavar="DIGEST", help="Approve this one candidate's wider declaration.")
@click.option(
    "--max-trials", type=click.IntRange(0, 2**31), metavar="N", help="Run no more, in all; it may stay unsettled."
)
@options.budget_option
@shared_with("document")
def explain(
    given: Shared,
    candidate: str,
    baseline: str | None,
    repair: Path | None,
    policy: str | None,
    approve_permissions: str | None,
    max_trials: int | None,
    budget: float | None,
) -> int:
    """Find the part of a change that gets it rejected."""
    asked: EvaluateOptions = {
        **given.trial_options(),
        "policy": policy,
        "approve_permissions": approve_permissions,
        "label": None,
        "max_trials": max_trials,
        "budget": budget,
    }
    if repair:
        _check_free(repair, [Path(skill) for skill in (candidate, baseline) if skill])
    folder = report_folder(candidate)
    with given.reporting_failure(folder), given.client() as (client, limits), showing_progress() as on_progress:
        skills = skill_source(candidate, limits), None if baseline is None else skill_source(baseline, limits)
        answer = client.explain(*skills, repair=bool(repair), on_progress=on_progress, **asked)
        document = None
        if given.format in formats.DOCUMENTS:
            entry = with_diff(Entry(folder, answer.verdict, explanation=answer), *skills)
            document = formats.render(given.format, [entry], client.get_trace)
    written = None
    if repair and accepted(answer.repair.verdict):
        _write(answer.repair.skill, repair)
        written = str(repair)
    # The files are in the folder. In JSON they would be base64 of the whole skill.
    if answer.HasField("repair"):
        answer.repair.ClearField("skill")
    if document:
        given.write(document)
    else:
        given.show(answer, lambda colour: explanation.as_text(answer, written, colour))
    if accepted(answer.verdict):
        return options.ACCEPT
    return options.COULD_NOT_JUDGE if could_not_judge(answer.verdict) else options.REJECT


def _check_free(folder: Path, skills: list[Path]) -> None:
    """Refuse a folder that could not be written now, rather than after the trials have run."""
    try:
        if folder.is_symlink() or (folder.exists() and (not folder.is_dir() or any(folder.iterdir()))):
            raise BadInput(f"{folder} exists already, and nothing is overwritten. Name a new folder for --repair.")
        above = next(one for one in folder.absolute().parents if one.exists())
    except OSError as error:
        raise BadInput(f"{folder} cannot be used: {error.strerror}. Name another folder for --repair.") from None
    if not (above.is_dir() and os.access(above, os.W_OK)):
        raise BadInput(f"{folder} cannot be made in {above}. Name another folder for --repair.")
    for skill in (one.parent if one.is_file() else one for one in skills):
        if folder.resolve().is_relative_to(skill.resolve()):
            raise BadInput(f"{folder} is inside the skill {skill}, and would change it. Name a folder outside it.")


def _write(skill: Skill, folder: Path) -> None:
    """Write the whole folder or none of it. A rename fails if anything has been put there meanwhile."""
    bundle.validate(skill, CEILING, "the repair")
    target = folder.resolve()
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=target.parent) as temporary:
            for file in skill.files:
                path = Path(temporary, "skill", file.path)
                path.parent.mkdir(parents=True, exist_ok=True)
                path.touch(0o777 if file.executable else 0o666)
                path.write_bytes(file.content)
            Path(temporary, "skill").rename(target)
    except OSError as error:
        raise BadInput(
            f"{folder} cannot be written: {error.strerror}. Ask again with another --repair; the trials are stored."
        ) from None
