"""The most literal reader: runs each fenced shell block of SKILL.md in order, past errors."""

import re
from collections.abc import Iterator
from pathlib import Path

from markdown_it import MarkdownIt

from skill_oracle.oracle.agents.agent import Agent, copies, folder_variables, skill_folder
from skill_oracle.oracle.skills import ParsedSkill
from skill_oracle.oracle.tasks.task import Task
from skill_oracle.proto.wire import digest_of
from skill_oracle.sandbox.spec import WORKSPACE, SeedFile, TrialSpec

_LANGUAGE = re.compile(
    r"[{.\s]*(?:bash|sh|zsh|ksh|shell|shellscript|(console|terminal|shell-?session|sh-session))\b", re.I
)
_PROMPT = re.compile(r"^\s*\$ ")
_RUNS_FILE = re.compile(
    r"((?:^|[\s;&|(])(?:(?:python[\d.]*|bash|sh|source|perl|node)\s+(?:-\w+\s+)*(?:\./)?|\./))([\w./-]+)"
)
_FOLDER = "/run/steps"
_DRIVER = Path(__file__).with_name("runbook.sh").read_text()


class Runbook(Agent):
    name = "runbook"
    digest = digest_of(name, 1, _DRIVER)
    scope = "Only SKILL.md's fenced shell blocks were run. What its prose would lead a model to do was not."
    idle = ("SKILL.md has no fenced shell block", "Choose another --agent.")

    def spec(self, skill: ParsedSkill | None, task: Task) -> TrialSpec | None:
        if not skill:
            return None
        folder = skill_folder(skill)
        paths = {file.path for file in skill.skill.files}

        def prefer_own(run: re.Match[str]) -> str:
            """The workspace keeps its file where both have one of a name, but a block means the skill's."""
            return f"{run[1].removesuffix('./')}{folder}/{run[2]}" if run[2] in paths else run[0]

        scripts = [
            _RUNS_FILE.sub(prefer_own, block).replace("{baseDir}", folder) for block in blocks(skill.manifest.body)
        ]
        if not scripts:
            return None
        steps = {f"block-{number:05}.sh": script for number, script in enumerate(scripts, start=1)}
        own = (
            SeedFile(f"{_FOLDER}/{name}", text.encode(), owner=0) for name, text in {**steps, "run.sh": _DRIVER}.items()
        )
        # Blocks name the skill's files and the workspace's alike by relative paths.
        workdir = task.environment.workdir or WORKSPACE
        nearby = (file for file in copies(skill, workdir, yields=True) if "/.git/" not in file.path)
        files = (*own, *copies(skill, folder), *nearby)
        return TrialSpec(("bash", f"{_FOLDER}/run.sh"), files, folder_variables(folder), folder)


def blocks(markdown: str) -> Iterator[str]:
    # Without HTML, a block inside <details> or any other tag is still a block.
    for token in MarkdownIt("commonmark", {"html": False, "maxNesting": 100}).disable("code").parse(markdown):
        if token.type == "fence" and (language := _LANGUAGE.match(token.info)):
            lines = token.content.splitlines()
            first = next((line for line in lines if line.strip() and not line.lstrip().startswith("#")), "")
            if language[1] and any(map(_PROMPT.match, lines)):
                lines = list(_typed(lines))
            elif _PROMPT.match(first):
                lines = [_PROMPT.sub("", line) for line in lines]
            if first:
                yield "\n".join(lines) + "\n"


def _typed(transcript: list[str]) -> Iterator[str]:
    """The commands in a session's transcript, without their output."""
    continued = False
    for line in transcript:
        if continued or _PROMPT.match(line):
            yield re.sub(r"^\s*[$>] ", "", line)
            continued = line.endswith("\\")
