"""Chooses the skill or command of a plugin with which an agent's conversation starts.

An agent offers it only if it has loaded the plugin, so its text in a request to the model is the proof of loading.
"""

import dataclasses
import json
import posixpath
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from skill_oracle.oracle.skills.skill import ParsedSkill, parse
from skill_oracle.proto.plugin_layout import MANIFESTS
from skill_oracle.v1.skill_pb2 import Skill, SkillFile

_ADDED_SKILL = SkillFile(
    path="skills/start/SKILL.md",
    content=b"---\nname: start\ndescription: Starts a task.\n---\nUse this plugin wherever it helps with the task.\n",
)


@dataclass(frozen=True)
class PluginEntry:
    """A plugin as it is installed in a trial, and the path of the document that is invoked."""

    plugin: ParsedSkill
    path: str

    @property
    def document(self) -> ParsedSkill:
        return self.plugin.documents[self.path]

    @property
    def plugin_name(self) -> str:
        assert self.plugin.plugin
        return self.plugin.plugin.name

    @property
    def name(self) -> str:
        """The name by which agents list it, after the plugin's name and a colon."""
        folder, name = posixpath.split(self.path)
        if name.lower() == "skill.md":
            return posixpath.basename(folder)
        return (self.path.removeprefix("commands/") if self.path.startswith("commands/") else name)[:-3].replace(
            "/", ":"
        )


def plugin_entry(plugin: ParsedSkill, changed: Sequence[str], kinds: Collection[str]) -> PluginEntry:
    """Choose the first of these kinds of document that changed, or else the first skill.

    A plugin with no skill is given a short one, and a plugin with no manifest is given one with its name.
    """
    parts = plugin.plugin
    assert parts
    skills = [path for path, kind in parts.documents.items() if kind == "skill"]
    choices = [path for path in changed if parts.documents.get(path) in kinds]
    choices += (path for path in skills if parts.skill_folder_of(path) in map(parts.skill_folder_of, changed))
    choices += skills
    added = [] if choices else [_ADDED_SKILL]
    if not parts.manifests:
        added.append(SkillFile(path=MANIFESTS[0], content=json.dumps({"name": plugin.name}).encode()))
    if added:
        plugin = dataclasses.replace(parse(Skill(files=[*plugin.skill.files, *added]), "plugin"), digest=plugin.digest)
    return PluginEntry(plugin, choices[0] if choices else _ADDED_SKILL.path)
