"""The `command` profile, which runs any other agent from a command line in the config."""

import hashlib
import os
import re
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

from skill_oracle.oracle.agents.agent import (
    Agent,
    copies,
    folder_variables,
    passages,
    prompt_with_skill,
    reference_passages,
    reference_text,
    skill_folder,
)
from skill_oracle.oracle.agents.models import DUMMY_KEY, ModelAccess, Provider
from skill_oracle.oracle.agents.packaged import model_scope
from skill_oracle.oracle.config import AgentSettings, Network
from skill_oracle.oracle.skills.permissions import absolute_path
from skill_oracle.oracle.skills.skill import ParsedSkill
from skill_oracle.oracle.tasks.task import Task
from skill_oracle.proto.errors import BadInput
from skill_oracle.proto.files import walk
from skill_oracle.proto.wire import digest_of
from skill_oracle.sandbox.spec import Mount, SeedFile, TrialSpec

_PLACE, _PROMPT_FILE = "/opt/agent", "/run/task.md"
_FIELD = re.compile(r"(?<![$\w])\{([a-z_]+)\}")
_FIELDS = ("instruction", "prompt", "prompt_file", "skill", "skill_name", "folder", "model", "base_url", "key")


class CommandAgent(Agent):
    """Runs the config's command line, with fields such as `{prompt}` and `{skill}` filled in."""

    def __init__(self, name: str, settings: AgentSettings, network: Network) -> None:
        if not settings.argv:
            raise ValueError("a command profile needs `argv`")
        used = set(_FIELD.findall(" ".join((*settings.argv, *settings.env.values()))))
        if unknown := used - set(_FIELDS):
            raise ValueError(f"{{{min(unknown)}}} is not a field. The fields are {', '.join(_FIELDS)}")
        self.name, self.model, self.state, self._settings = name, settings.model, settings.state, settings
        self.has_model = bool(settings.model or settings.base_url or settings.wire_format)
        provider = Provider(settings.wire_format or "openai-chat")
        self._access = ModelAccess(name, settings.model, provider, settings, network, settings.other_models)
        self.scope = model_scope(name, self.model, settings)
        if {"prompt", "instruction"} & used:
            # Linux takes 128 KiB in one argument or variable, and SKILL.md needs room too.
            self.most_reference_bytes = 64 * 2**10
        if not self.has_model:
            self.scope = f"Only {name}, which has no model, was run. What prose would lead a model to do was not."

    @cached_property
    def digest(self) -> str:
        settings = self._settings
        try:
            program = _contents(settings.folder) if settings.folder else None
        except OSError as error:
            raise BadInput(f"agents.{self.name}.folder: {error.filename} cannot be read: {error.strerror}.") from None
        return digest_of("command", settings.argv, settings.env, settings.skills_folder, program, self._access.identity)

    def check(self) -> None:
        folder, program = self._settings.folder, self._settings.argv[0].replace("{folder}", _PLACE)
        inside = program.removeprefix(_PLACE + "/")
        if folder and not (folder.is_dir() and folder.stat().st_mode & 0o005 == 0o005):
            raise BadInput(f"agents.{self.name}.folder: {folder} must be a folder that every user may read.")
        if inside != program and not (folder and os.access(folder / inside, os.X_OK)):
            raise BadInput(f"The agent {self.name} has no program {inside} in its `folder`. Put it there, executable.")
        if self.has_model:
            self._access.check()

    def spec(self, skill: ParsedSkill | None, task: Task, references: Sequence[str] = ()) -> TrialSpec | None:
        if not (skill or self.has_model):
            return None
        settings = self._settings
        folder = skill_folder(skill, absolute_path(settings.skills_folder)) if skill else ""
        documents = reference_text(skill, folder, references) if self.has_model else ""
        instruction = f"{documents}\n\n{task.instruction}" if documents else task.instruction
        prompt = prompt_with_skill(skill, folder, instruction)
        expected_passages = passages(skill, folder) + reference_passages(documents)
        values = (instruction, prompt, _PROMPT_FILE, folder, skill.name if skill else "", _PLACE)
        fields = dict(zip(_FIELDS, (*values, self.model, self._access.trial_url, DUMMY_KEY), strict=True))

        def fill(template: str) -> str:
            return _FIELD.sub(lambda field: fields[field[1]].replace("\0", ""), template)

        return TrialSpec(
            argv=tuple(map(fill, settings.argv)),
            files=(SeedFile(_PROMPT_FILE, prompt.encode(), owner=0), *(copies(skill, folder) if skill else ())),
            env=folder_variables(folder) | {name: fill(value) for name, value in settings.env.items()},
            skill_folder=folder,
            mounts=(Mount(str(settings.folder.resolve()), _PLACE),) if settings.folder else (),
            model=self._access.model(expected_passages) if self.has_model else None,
            profile="command" if self.has_model else "",
        )


def _contents(folder: Path) -> list[tuple[str, str]]:
    """Return the hash of each file and the target of each link, which together identify the program's version."""
    found = []
    for path in sorted(Path(place, name) for place, folders, files in walk(folder) for name in (*folders, *files)):
        if path.is_symlink():
            found.append((str(path.relative_to(folder)), os.readlink(path)))
        elif path.is_file():
            with open(path, "rb") as file:
                found.append((str(path.relative_to(folder)), hashlib.file_digest(file, "sha256").hexdigest()))
    return found
