"""Finds a skill's or a plugin's evals, and keeps them from the trials that are made of them."""

import dataclasses
import posixpath
import re
from collections.abc import Iterator

from skill_oracle.oracle.skills.front_matter import Manifest
from skill_oracle.oracle.skills.json_objects import JsonObject, MalformedFile
from skill_oracle.oracle.skills.skill import ParsedSkill
from skill_oracle.oracle.tasks.own import evals_json, plugin_evals
from skill_oracle.oracle.tasks.own.case import EvalCase, holds_answers
from skill_oracle.oracle.tasks.task import Task
from skill_oracle.proto.errors import InvalidSkill
from skill_oracle.v1.skill_pb2 import Skill

_FROM_DESCRIPTION = (
    "Do a small, realistic piece of the work that is described below. Work in the current folder, and make up any "
    "input that you need."
)
_MOST_DESCRIPTION = 4000


class SkillEvals:
    """The folders of evals in one skill or plugin."""

    def __init__(self, skill: ParsedSkill) -> None:
        self.skill, self.files = skill, {file.path: file for file in skill.skill.files}
        self._documents = skill.plugin.documents if skill.plugin else {}
        roots = {"", *(posixpath.dirname(path) for path, kind in self._documents.items() if kind == "skill")}
        self._usual = tuple(posixpath.join(root, "evals/") for root in sorted(roots))
        self._folders = tuple(dict.fromkeys([*self._usual, *_declared_folders(skill)]))

    def cases(self, role: str) -> list[EvalCase]:
        """Return every case, with those that make no task. Raises InvalidSkill for one that is malformed."""
        try:
            return list(self._cases())
        except MalformedFile as error:
            raise InvalidSkill(f"{role}/{str(error).rstrip('.')}.", role) from None

    def described(self) -> EvalCase:
        """Return the case that stands in for evals."""
        description = _description(self.skill.manifest).strip() or self.skill.name
        text = re.sub("[\0\ud800-\udfff]", " ", description)[:_MOST_DESCRIPTION]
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
        skills = (self.skill.documents[path] for path, kind in self._documents.items() if kind == "skill")
        names = {self.skill.name, *(one.name for one in skills)}
        for folder in (one.removesuffix("/") for one in self._folders):
            found = list(plugin_evals.read_cases(self.files, folder, names))
            if f"{folder}/evals.json" in self.files:
                found[:0] = evals_json.read_cases(self.files, f"{folder}/evals.json", names)
            owner = posixpath.basename(posixpath.dirname(folder))
            yield from (dataclasses.replace(case, name=posixpath.join(owner, case.name)) for case in found)

    def _is_eval(self, path: str) -> bool:
        """A manifest could name any folder as its evals, so in such a one only the files that hold answers count."""
        is_answer = holds_answers(path) and (path.startswith(self._folders) or path.endswith("evals.json"))
        return (is_answer or path.startswith(self._usual)) and path not in self._documents

    def _is_named(self, path: str) -> bool:
        is_imported = path.endswith(".py") and any(map(self._mentions, ("from evals", "import evals")))
        return is_imported or self._mentions(posixpath.basename(path))

    def _mentions(self, text: str) -> bool:
        wanted = text.encode()
        return any(wanted in file.content for path, file in self.files.items() if not self._is_eval(path))


def as_found_in(task: Task, skill: ParsedSkill | None) -> ParsedSkill | None:
    """Return the skill as an agent is to be given it in a trial of this task."""
    return SkillEvals(skill).without_evals() if skill and task.made_from else skill


def _declared_folders(skill: ParsedSkill) -> Iterator[str]:
    for manifest in skill.plugin.manifests if skill.plugin else ():
        experimental = manifest.fields.get("experimental")
        if isinstance(experimental, JsonObject) and isinstance(folder := experimental.fields.get("evals"), str):
            yield f"{posixpath.normpath(folder)}/"


def _description(manifest: Manifest) -> str:
    try:
        value = manifest.fields("description").get("description", "")
    except ValueError:
        value = None
    return value if isinstance(value, str) else manifest.sections().get("description", "").partition(":")[2]
