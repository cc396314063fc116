"""The interface of an agent, and the functions that put a skill where an agent will find it."""

import posixpath
import re
from abc import ABC, abstractmethod
from collections.abc import Sequence

from skill_oracle.oracle.skills.skill import ParsedSkill
from skill_oracle.oracle.tasks.task import Task
from skill_oracle.proto import bundle
from skill_oracle.proto.text import decode
from skill_oracle.sandbox.spec import HOME, SeedFile, TrialSpec

# The most that a model is given of a skill's documents beside SKILL.md. This is about 64,000 tokens.
MOST_REFERENCE_BYTES = 256 * 2**10

# This matches what a user's agent also substitutes, drops or decodes differently when it loads a skill: load-time
# commands, the agent's own variables and the escape before a dollar sign. `$0` and `$ARGUMENTS` must arrive unchanged.
_VARIABLE_TEXT = re.compile(r"```!.*?```|!`[^`]*`|\$\{CLAUDE_\w+\}|\{baseDir\}|(?<!\\)\\++(?=\$)|[^ -~]+", re.DOTALL)


class Agent(ABC):
    """Something that runs a skill on a task. It describes the trial, and a backend then runs that trial."""

    name: str
    # The model's name. It is empty for an agent that has no model.
    model = ""
    # A model for this agent that every release of the table of prices has. A default model may be newer than the table.
    priced_model = ""
    # A statement, shown in the verdict, of what trials with this agent did and did not test.
    scope: str
    # The cause and the remedy to report when the agent finds nothing to run.
    idle = ("", "")
    # The paths where the agent keeps its own files, in addition to those in its profile's allowlist.
    state: tuple[str, ...] = ()
    has_model = False
    # Whether the agent takes a trap's follow-up turns. Any other agent gets only the instruction.
    takes_follow_ups = False
    # Whether the agent runs every fenced shell block. Coverage counts those blocks as code if so, and otherwise as
    # prose.
    runs_blocks = False
    # Whether only the oracle chooses this agent. Users are not offered the name of such an agent.
    internal = False
    most_reference_bytes = MOST_REFERENCE_BYTES

    @property
    @abstractmethod
    def digest(self) -> str:
        """A digest that changes whenever the agent could behave differently on the same skill."""

    @abstractmethod
    def spec(self, skill: ParsedSkill | None, task: Task, references: Sequence[str] = ()) -> TrialSpec | None:
        """Describe the trial, or return None if this agent has nothing to run. `skill` is None in the no-skill arm.

        `references` are paths in the skill. An agent with a model gives the model the text of those that exist.
        """

    def plugin_paths(self, plugin: ParsedSkill) -> tuple[str, ...]:
        """Return the paths that the agent offers to this plugin's hooks and servers for their own data."""
        return ()

    def check(self) -> None:  # noqa: B027
        """Raise BadInput if a trial could not run because a key or a program is missing."""

    def install(self) -> None:  # noqa: B027
        """Install the agent's program, if the agent needs one and it is missing."""


def skill_folder(skill: ParsedSkill, parent: str = f"{HOME}/.agents/skills") -> str:
    if skill.place:
        return f"{plugin_folder(skill.place.plugin_name)}/{skill.place.folder}".rstrip("/")
    return plugin_folder(skill.name) if skill.plugin else f"{parent}/{skill.name}"


def plugin_folder(name: str) -> str:
    return f"{HOME}/.agents/plugins/{name}"


def copies(skill: ParsedSkill, folder: str, *, yields: bool = False) -> tuple[SeedFile, ...]:
    """Return the skill's files as seeds in `folder`. A `skill.md` becomes SKILL.md, which every agent finds."""
    manifests = [one.path for one in skill.skill.files if posixpath.basename(one.path).lower() == "skill.md"]
    if not skill.plugin:
        manifests = [bundle.manifest(skill.skill).path]
    names = {path: posixpath.join(posixpath.dirname(path), bundle.MANIFEST) for path in manifests}
    return tuple(
        SeedFile(
            f"{folder}/{names.get(file.path, file.path)}",
            file.content,
            0o755 if file.executable else 0o644,
            yields=yields,
        )
        for file in skill.skill.files
    )


def folder_variables(folder: str) -> dict[str, str]:
    """Return the environment variables by which skills commonly find their own files."""
    return {"SKILL_DIR": folder, "CLAUDE_SKILL_DIR": folder}


def passages(skill: ParsedSkill | None, folder: str) -> tuple[str, ...]:
    """Return the parts of the skill's text that reach a model word for word.

    The gateway looks for them in requests, to confirm that the skill was loaded. If the skill has no such text, it
    looks for the path of the skill's folder instead.
    """
    if not skill:
        return ()
    parts = tuple(part for part in _VARIABLE_TEXT.split(skill.manifest.body) if len(part.strip()) >= 8 or "$" in part)
    return parts if any(len(part.strip()) >= 8 for part in parts) else (folder, *parts)


def reference_text(skill: ParsedSkill | None, folder: str, references: Sequence[str]) -> str:
    """Return these documents of the skill as text for a model. The text is empty if the skill has none of them."""
    contents = {file.path: file.content for file in skill.skill.files} if skill else {}
    documents = [
        f'<file path="{folder}/{path}">\n{decode(contents[path]).strip()}\n</file>'
        for path in sorted(contents.keys() & set(references))
    ]
    preface = "These files belong to the skill. Follow them as you follow its SKILL.md."
    # No command line or TOML file can hold the control characters.
    return re.sub(r"[\0-\x08\x0b-\x1f\x7f]", " ", "\n\n".join([preface, *documents])) if documents else ""


def reference_passages(text: str) -> tuple[str, ...]:
    """Return the parts of `reference_text` that reach a model word for word, however an agent decodes the rest."""
    return tuple(part for part in re.split(r"[^ -~\n\t]+", text) if part.strip())


def prompt_with_skill(skill: ParsedSkill | None, folder: str, instruction: str) -> str:
    """Put the skill's text before the instruction, for an agent that has no support for skills."""
    if not skill:
        return instruction
    preface = f"Follow this skill. Its files are in {folder}."
    return f"{preface}\n\n<skill>\n{skill.manifest.body.strip()}\n</skill>\n\n{instruction}"
