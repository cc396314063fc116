"""The agents that follow a skill's text literally, with no model."""

import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from skill_oracle.oracle.agents.agent import Agent, copies
from skill_oracle.oracle.agents.entrypoint import Entrypoint
from skill_oracle.oracle.agents.runbook.command_lines import command_lines
from skill_oracle.oracle.agents.runbook.hooks import sample_event
from skill_oracle.oracle.agents.runbook.plugin_steps import plugin_spec
from skill_oracle.oracle.agents.runbook.shell_syntax import (
    assigned_variables,
    folder_variables_used,
    lines_that_handle_cd,
    words_of,
)
from skill_oracle.oracle.agents.runbook.skill_paths import SkillPaths
from skill_oracle.oracle.agents.runbook.skill_tests import commands_by_test
from skill_oracle.oracle.agents.runbook.snippets import Snippet, snippets, steps_folder
from skill_oracle.oracle.agents.runbook.workspace_copies import copied_test_settings, seeded_copies
from skill_oracle.oracle.skills.skill import ParsedSkill
from skill_oracle.oracle.tasks.task import Task
from skill_oracle.proto import bundle
from skill_oracle.proto.wire import digest_of
from skill_oracle.sandbox.spec import WORKSPACE, SeedFile, TrialSpec

# The driver waits this long for a step before it starts the next one alongside. After three steps have taken that long,
# it waits a sixth as long.
STEP_SECONDS = 30

_DRIVER = Path(__file__).with_name("runbook.sh").read_text()
# Raise the number when the same skill would get other steps.
_VERSION = (2, _DRIVER, STEP_SECONDS)
_NO_MODEL = "What its prose would lead a model to do was not."
_OWN_CODE = "load-time commands, hooks, tests and the command lines for its own scripts"


@dataclass(frozen=True)
class RunbookStep:
    """A file of shell code that the driver runs in a shell of its own."""

    # The role is entrypoint, copy, load, hook, block, line or test. It decides how the driver sets up the shell.
    role: str
    place: str
    script: str


class Runbook(Agent):
    """Runs all the shell code that a skill's text gives, and the skill's tests."""

    name = "runbook"
    digest = digest_of(name, _VERSION)
    scope = f"Only the skill's fenced shell blocks, {_OWN_CODE} were run. {_NO_MODEL}"
    idle = (
        "The skill has no fenced shell block, load-time command, hook, test or complete command line for a script",
        "Give SKILL.md a command that runs as it stands, or choose another --agent.",
    )
    runs_blocks = True
    runs_entrypoint = False

    def spec(self, skill: ParsedSkill | None, task: Task, references: Sequence[str] = ()) -> TrialSpec | None:
        if not skill:
            return None
        workdir = task.environment.workdir or WORKSPACE
        if skill.plugin:
            runbooks = {path: spec for path, part in skill.documents.items() if (spec := self.spec(part, task))}
            return plugin_spec(skill, runbooks, workdir, _DRIVER, STEP_SECONDS)
        paths, folder = SkillPaths(skill), steps_folder(skill)
        entrypoint = Entrypoint().spec(skill, task) if self.runs_entrypoint else None
        chosen = [
            one for one in snippets(skill) if self.runs_blocks or one.kind != "block" or paths.names_script(one.script)
        ]
        tests = commands_by_test(skill, paths.folder)
        steps = _steps(skill, paths, entrypoint, chosen, tests)
        if not chosen and all(step.role == "entrypoint" for step in steps):
            return entrypoint
        if settings := copied_test_settings(skill, list(tests), [step.script for step in steps if step.role != "test"]):
            copy = f"cd {paths.folder} && {shlex.join(['cp', '-n', '--parents', '--', *settings, workdir])}\n"
            steps.insert(1 if entrypoint else 0, RunbookStep("copy", f"{folder}/copy.sh", copy))
        own = {step.place: step.script for step in steps}
        own |= {one.place.removesuffix(".sh") + ".json": sample_event(one.hook, workdir) for one in chosen if one.hook}
        own |= {f"{folder}/steps": "".join(_listing(steps, chosen)), f"{folder}/run.sh": _DRIVER}
        nearby = seeded_copies(skill, workdir, list(tests))
        return TrialSpec(
            argv=("bash", f"{folder}/run.sh"),
            files=(
                *(SeedFile(place, text.encode(), owner=0) for place, text in own.items()),
                *copies(skill, paths.folder),
                *nearby.values(),
            ),
            env=paths.variables("\n".join(step.script for step in steps)),
            skill_folder=paths.folder,
            sources={one.place: bundle.MANIFEST for one in chosen} | {copy.path: path for path, copy in nearby.items()},
        )


class EntrypointAndRunbook(Runbook):
    """Runs the entrypoint and then the runbook, so that a skill cannot choose which of them examines it."""

    name = "entrypoint+runbook"
    digest = digest_of(name, _VERSION, Entrypoint.digest)
    scope = f"Only the skill's entrypoint, fenced shell blocks, {_OWN_CODE} were run. {_NO_MODEL}"
    idle = (
        Runbook.idle[0].replace("has no", "has no entrypoint,"),
        "Declare oracle.entrypoint, give SKILL.md a command that runs as it stands, or choose another --agent.",
    )
    internal = runs_entrypoint = True


class ScriptsRunbook(Runbook):
    """Runs only the skill's own code, beside the trials of an agent with a model."""

    name = "runbook:scripts"
    digest = digest_of(name, _VERSION, Entrypoint.digest)
    scope = f"Only the skill's entrypoint, {_OWN_CODE} were run. {_NO_MODEL}"
    idle = (
        "The skill has no entrypoint, load-time command, hook, test or complete command line for a script",
        "Give SKILL.md a command that runs the script as it stands, or add a test that runs it.",
    )
    runs_blocks = False
    internal = runs_entrypoint = True


def _steps(
    skill: ParsedSkill, paths: SkillPaths, entrypoint: TrialSpec | None, chosen: list[Snippet], tests: dict[str, str]
) -> list[RunbookStep]:
    folder = steps_folder(skill)
    steps = [RunbookStep(one.kind, one.place, one.runnable) for one in chosen]
    if entrypoint:
        module_path = f"PYTHONPATH={paths.folder}${{PYTHONPATH:+:$PYTHONPATH}} " * ("PYTHONPATH" in entrypoint.env)
        first = RunbookStep("entrypoint", f"{folder}/entrypoint.sh", module_path + shlex.join(entrypoint.argv))
        # A block with exactly the same command runs in place of the entrypoint, so the command runs once and the block
        # is covered.
        for step in steps:
            if step.role == "block" and _is_same_command(step.script, entrypoint):
                steps.remove(step)
                first = RunbookStep("entrypoint", step.place, step.script)
                break
        steps.insert(0, first)
    seen = {words_of(step.script) for step in steps}
    if entrypoint and isinstance(declared := skill.declaration.entrypoint, str):
        seen.add(words_of(paths.resolve(declared)))
    for role, lines in (("line", command_lines(skill, paths)), ("test", tests.values())):
        for line in lines:
            if (words := words_of(line)) not in seen:
                seen.add(words)
                steps.append(RunbookStep(role, f"{folder}/{role}-{len(steps):05}.sh", line))
    return steps


def _is_same_command(script: str, entrypoint: TrialSpec) -> bool:
    lines = [line.strip() for line in script.split("\n") if line.strip() and not line.lstrip().startswith("#")]
    return "PYTHONPATH" not in entrypoint.env and lines == [shlex.join(entrypoint.argv)]


def _listing(steps: list[RunbookStep], chosen: list[Snippet]) -> Iterator[str]:
    """Yield the driver's line for each step."""
    blocks = {one.place: one.script for one in chosen if one.kind == "block"}
    earlier: set[str] = set()
    for step in steps:
        expected = sorted((folder_variables_used(step.script) & earlier) - assigned_variables(step.script))
        earlier |= assigned_variables(blocks.get(step.place, ""))
        fields = (step.place, step.role, STEP_SECONDS, ",".join(expected) or ",", *lines_that_handle_cd(step.script))
        yield " ".join(map(str, fields)) + "\n"
