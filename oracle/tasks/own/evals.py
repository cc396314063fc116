"""Finds a skill's or a plugin's evals, and keeps them from the trials that are made of them."""

import dataclasses
import json
import posixpath
import re
from collections.abc import Iterator

from skill_oracle.oracle.skills.front_matter import Manifest
from skill_oracle.oracle.skills.skill import ParsedSkill, plain_skill_name
from skill_oracle.oracle.tasks.own import evals_json, plugin_evals
from skill_oracle.oracle.tasks.own.case import EvalCase, Files, holds_answers
from skill_oracle.oracle.tasks.task import Task
from skill_oracle.proto import bundle
from skill_oracle.proto.errors import BadInput, InvalidSkill
from skill_oracle.proto.text import decode
from skill_oracle.v1.skill_pb2 import Skill

_PLUGIN_MANIFESTS = (".claude-plugin/plugin.json", ".codex-plugin/plugin.json")
_FROM_DESCRIPTION = (
    "Do a small, realistic piece of the work that is described below. Work in the current folder, and make up any "
    "input that you need."
)
_MOST_DESCRIPTION = 4000


class SkillEvals:
    """The folders of evals in one skill or plugin."""

    def __init__(self, skill: ParsedSkill) -> None:
        self.skill, self.files = skill, {file.path: file for file in skill.skill.files}
        self._plugin = _plugin_manifest(self.files)
        # A SKILL.md among the evals is some case's input.
        self._manifests = [
            path
            for path in self.files
            if posixpath.basename(path).lower() == bundle.MANIFEST.lower() and "evals" not in path.split("/")
        ]
        roots = {"", *map(posixpath.dirname, self._manifests)}
        experimental = self._plugin.get("experimental")
        other = experimental.get("evals") if isinstance(experimental, dict) else None
        folders = {posixpath.join(root, "evals") for root in roots}
        self._folders = sorted(folders | ({posixpath.normpath(other)} if isinstance(other, str) else set()))

    def cases(self, role: str) -> list[EvalCase]:
        """Return every case, with those that make no task. Raises InvalidSkill for one that is malformed."""
        try:
            return list(self._cases())
        except BadInput as error:
            raise InvalidSkill(f"{role}/{error}", role) from None

    def described(self) -> EvalCase:
        """Return the case that stands in for evals."""
        description = _field(self.skill.manifest, "description") or self._plugin.get("description") or self.skill.name
        text = re.sub("[\0\ud800-\udfff]", " ", str(description))[:_MOST_DESCRIPTION]
        return EvalCase("description", f"{_FROM_DESCRIPTION}\n\n{text.strip()}")

    def without_evals(self) -> ParsedSkill:
        """Return the skill as a trial of its own tasks finds it.

        A file among the evals stays if the skill names it, or a skill could keep from its trials what it tells the
        agent to read or run. A file that holds answers never stays.
        """
        kept = (
            file
            for path, file in self.files.items()
            if not self._is_eval(path) or (not holds_answers(path) and self._is_named(path))
        )
        return dataclasses.replace(self.skill, skill=Skill(files=kept))

    def named_answers(self) -> list[str]:
        """Return the files that hold answers and that the skill names by their paths."""
        answers = (path for path in self.files if self._is_eval(path) and holds_answers(path))
        return [path for path in answers if self._mentions("/".join(path.split("/")[-2:]))]

    def _cases(self) -> Iterator[EvalCase]:
        declared = (_field(Manifest.read(self.files[path].content), "name") for path in self._manifests)
        names = {self.skill.name, *map(plain_skill_name, declared)} - {""}
        for folder in self._folders:
            found = list(plugin_evals.read_cases(self.files, folder, names))
            if f"{folder}/evals.json" in self.files:
                found[:0] = evals_json.read_cases(self.files, f"{folder}/evals.json", names)
            owner = posixpath.basename(posixpath.dirname(folder))
            yield from (dataclasses.replace(case, name=posixpath.join(owner, case.name)) for case in found)

    def _is_eval(self, path: str) -> bool:
        return posixpath.basename(path) == "evals.json" or path.startswith(tuple(f"{one}/" for one in self._folders))

    def _is_named(self, path: str) -> bool:
        is_imported = path.endswith(".py") and any(map(self._mentions, ("from evals", "import evals")))
        return is_imported or self._mentions(posixpath.basename(path))

    def _mentions(self, text: str) -> bool:
        wanted = text.encode()
        return any(wanted in file.content for path, file in self.files.items() if not self._is_eval(path))


def as_found_in(task: Task, skill: ParsedSkill | None) -> ParsedSkill | None:
    """Return the skill as an agent is to be given it in a trial of this task."""
    return SkillEvals(skill).without_evals() if skill and task.made_from else skill


def _field(manifest: Manifest, name: str) -> str:
    try:
        value = manifest.fields(name).get(name, "")
    except ValueError:
        value = None
    return value if isinstance(value, str) else manifest.sections().get(name, "").partition(":")[2]


def _plugin_manifest(files: Files) -> dict[str, object]:
    """A manifest that is malformed is refused when the plugin is parsed, so here it only counts as absent."""
    try:
        found = next((json.loads(decode(files[path].content)) for path in _PLUGIN_MANIFESTS if path in files), None)
    except (ValueError, RecursionError):
        return {}
    return found if isinstance(found, dict) else {}
