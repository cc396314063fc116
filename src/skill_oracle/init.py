"""The `init` command, which puts a repository's skills on the gate."""

import asyncio
import dataclasses
import json
import os
import re
import sys
import tomllib
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path

import click

from skill_oracle import init_files, init_report
from skill_oracle.clients.cli import catalog, options
from skill_oracle.clients.cli.options import Shared, shared
from skill_oracle.clients.gate import changes, plugin_changes
from skill_oracle.clients.gate.evaluate import printable
from skill_oracle.clients.gate.links import LinkedTree
from skill_oracle.clients.gate.repository import Repository
from skill_oracle.clients.gate.versions import skills_of
from skill_oracle.clients.reports.text import counted, escape_controls, escape_json
from skill_oracle.local import load_config
from skill_oracle.oracle.config import DEFAULT_FILE, Config
from skill_oracle.oracle.evaluation.context import OracleContext
from skill_oracle.oracle.operations import survey
from skill_oracle.oracle.operations.survey import SkillSurvey
from skill_oracle.proto import bundle
from skill_oracle.proto.errors import BadInput, OracleError
from skill_oracle.v1.skill_pb2 import Skill

_WORKFLOW = ".github/workflows/skill-oracle.yml"
_USES_THE_ACTION = re.compile(rb"(?m)^[^#\n]*uses: *[\"']?[\w.-]+/skill-oracle@")
_USES_NPM = re.compile(rb"\b(npm (install|i|ci)|npx|pnpm|yarn)\b")

# A skill is packed when it is needed, since a large catalog's files may not fit in memory together.
_Packers = Mapping[str, Callable[[], Skill]]


def _repository() -> Repository | None:
    try:
        return Repository(Path.cwd())
    except BadInput:
        # Git also refuses a repository that it does not trust, and the user should hear that.
        if any(os.path.lexists(folder / ".git") for folder in (Path.cwd(), *Path.cwd().parents)):
            raise
        return None


def _skills(repository: Repository | None, limits: bundle.SkillLimits) -> _Packers:
    """Return the skills and plugins that the gate would find."""
    if not repository:
        folders = [one for one in catalog.skills_in(["."]) if one != "." or catalog.is_candidate(one)]
        return {printable(os.path.normpath(one)): partial(bundle.pack, one, limits) for one in folders}
    tree = LinkedTree(repository, repository.working_tree)
    versions = skills_of(tree)
    unchanged = changes.Comparison(tree, tree, versions, versions, [tree], set(), set())
    found = changes.baselines(unchanged) + plugin_changes.baselines(unchanged)
    return {printable(one.folder): partial(one.candidate.pack, repository, limits) for one in found if one.candidate}


async def _read(oracle_context: OracleContext, skills: _Packers) -> tuple[list[SkillSurvey], list[str]]:
    """Return what the skills' files show, and the registries that they use."""
    found, uses_npm = [], False
    for folder, pack in skills.items():
        try:
            skill = pack()
        except BadInput as error:
            found.append(SkillSurvey(folder, "invalid", lacks=[printable(str(error))]))
            continue
        uses_npm = uses_npm or any(
            one.path.endswith("package.json") or _USES_NPM.search(one.content) for one in skill.files
        )
        found.append(await survey.read(oracle_context, folder, skill))
    return found, ["pypi", *["npm"] * uses_npm]


async def _try(
    oracle_context: OracleContext, to_try: Sequence[SkillSurvey], skills: _Packers, served: Sequence[str]
) -> str:
    """Run the trials. If this machine cannot, stop and return why."""
    waiting, failures = enumerate(to_try, 1), list[str]()

    async def work() -> None:
        for number, one in waiting:
            _say(f"Running {number} of {len(to_try)}: {one.folder}")
            try:
                await survey.try_once(oracle_context, one, skills[one.folder](), served)
            except BadInput as error:
                one.status, one.lacks = "invalid", [printable(str(error))]
            except OracleError as error:
                failures.append(str(error))
            if failures:
                return

    async with oracle_context.attempts.recovering():
        await asyncio.gather(*(work() for _ in range(oracle_context.config.jobs)))
    return failures[0] if failures else ""


def _say(line: str) -> None:
    click.echo(escape_controls(line), err=True)


def _kept(root: Path) -> dict[str, str]:
    """Map each of the two files that must not be written to the existing file that takes its place."""
    kept = {name: name for name in (DEFAULT_FILE, _WORKFLOW) if os.path.lexists(root / name)}
    for path in sorted((root / _WORKFLOW).parent.glob("*.y*ml")):
        if os.path.isfile(path) and _USES_THE_ACTION.search(path.read_bytes()):
            kept.setdefault(_WORKFLOW, printable(str(path.relative_to(root))))
    if _WORKFLOW not in kept and not (root / _WORKFLOW).resolve().is_relative_to(root):
        raise BadInput(
            f"{root / _WORKFLOW} would be outside the repository, by a link. Replace the link with a folder."
        )
    return kept


def _write(path: Path, text: str) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("x", encoding="utf-8") as file:
            file.write(text)
    except OSError as error:
        raise BadInput(f"{path} cannot be written: {error.strerror}. Fix that, and run init again.") from None


def _confirm() -> None:
    if not (sys.stdin and sys.stdin.isatty()):
        raise BadInput("There is no terminal to ask on, so nothing was written or run. Give --yes to go ahead.")
    if not click.confirm("Go ahead?", default=True, err=True):
        raise BadInput("Nothing was written or run. With --max-trials 0, init writes the files and runs nothing.")


def _next_steps(written: Mapping[str, str], config: Config, is_git: bool) -> Iterator[str]:
    if not is_git:
        yield "This folder is not a git repository, and the gate needs one. Run `git init`."
    if init_files.ACTION_PLACEHOLDER in written.get(_WORKFLOW, ""):
        yield f"In {_WORKFLOW}, replace {init_files.ACTION_PLACEHOLDER} with your copy of this project and a commit."
    if _WORKFLOW in written and (key := init_files.key_variable(config)):
        yield f"Add {key} to the repository's secrets. A run may spend ${init_files.BUDGET_DOLLARS} of it."
    if _WORKFLOW in written and DEFAULT_FILE not in written and init_files.has_model(config):
        yield "The workflow's budget needs the price of your config's model. `gate --dry-run` says if it has none."
    if written:
        yield "Commit and merge what was written. The gate reads its config from the base commit."


@click.command()
@click.option("--yes", "-y", is_flag=True, help="Write, install and run without asking.")
@click.option(
    "--max-trials",
    type=click.IntRange(0),
    default=50,
    show_default=True,
    metavar="N",
    help="Try no more skills than this. With 0, nothing is installed or run.",
)
@shared
def init(given: Shared, yes: bool, max_trials: int) -> int:
    """Write a config and a workflow for this repository, and say which skills the gate can exercise."""
    if given.config or given.suite or given.server:
        raise BadInput(f"init takes no --config, --suite or --server. It acts on this machine, and on {DEFAULT_FILE}.")
    if given.agent and given.agent not in init_files.AGENTS:
        raise BadInput(f"init can set up --agent {' or '.join(init_files.AGENTS)}. Name any other in the config.")
    repository = _repository()
    root = repository.root if repository else Path.cwd().resolve()
    kept = _kept(root)
    config = load_config(
        dataclasses.replace(given, agent=None, config=root / DEFAULT_FILE if DEFAULT_FILE in kept else None)
    )
    if not (skills := _skills(repository, config.limits.of(bundle.SkillLimits))):
        raise BadInput(f"{root} holds no skill, which is a folder with a SKILL.md. Run init in a repository of skills.")
    _say(f"Reading {counted(len(skills), 'skill')}. A plugin counts as one, beside its own skills.")
    with asyncio.Runner() as runner:
        oracle_context = OracleContext(survey.for_survey(config))
        try:
            found, registries = runner.run(_read(oracle_context, skills))
            written = {}
            if DEFAULT_FILE not in kept:
                written[DEFAULT_FILE] = init_files.config_text(given.agent or init_files.agent_with_a_key(), registries)
                config = Config.model_validate(tomllib.loads(written[DEFAULT_FILE]))
            if _WORKFLOW not in kept:
                branch = printable(repository.default_branch() if repository else "main")
                written[_WORKFLOW] = init_files.workflow_text(config, branch, init_files.action())
            to_try = [one for one in found if one.status == "not_tried"][:max_trials]
            for line in init_report.intent(found, to_try, list(written)):
                _say(line)
            if (written or to_try) and not yes:
                _confirm()
            for name, text in written.items():
                _write(root / name, text)
            failure = runner.run(_try(oracle_context, to_try, skills, config.packages.registries))
        finally:
            runner.run(oracle_context.close())
    steps = list(_next_steps(written, config, bool(repository)))
    given.write(_report(given.format, found, list(written), list(kept.values()), config, steps))
    if failure:
        raise OracleError(f"The trials stopped: {failure}\nThe files are in place. Run init again for the trials.")
    return options.ACCEPT


def _report(
    format: str, found: Sequence[SkillSurvey], written: list[str], kept: list[str], config: Config, steps: list[str]
) -> str:
    if format == "json":
        files = {"written": written, "kept": kept, "agent": config.agent, "next_steps": steps}
        skills = {"exercisable": init_report.exercisable(found), "skills": list(map(dataclasses.asdict, found))}
        return escape_json(json.dumps(files | skills, indent=2))
    lines = [*(f"Wrote {name}." for name in written), *(f"Kept {name}, which already exists." for name in kept), ""]
    lines += init_report.results(found, init_files.has_model(config))
    lines += ["", "Next:", *(f"  {step}" for step in steps)] if steps else []
    return "\n".join(map(escape_controls, lines))
