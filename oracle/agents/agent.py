"""The interface of an agent, and how a skill is put where one finds it."""

import re
from abc import ABC, abstractmethod

from skill_oracle.oracle.skills import ParsedSkill
from skill_oracle.oracle.tasks.task import Task
from skill_oracle.proto import bundle
from skill_oracle.sandbox.spec import HOME, SeedFile, TrialSpec

# What an agent may fill in or leave out as it loads a skill, and what it may decode in its own way.
_VARIABLE_TEXT = re.compile(r"```!.*?```|!`[^`]*`|\\?\$\{?\w*\}?(?:\[\d+\])?|\{baseDir\}|[^ -~]+", re.DOTALL)


class Agent(ABC):
    name: str
    # Empty for an agent that has none.
    model = ""
    # What a verdict with this agent vouches for.
    scope: str
    # Why there is nothing to run, and the way out.
    idle = ("", "")
    # Where it keeps its own files, beside what the rules know of its profile.
    state: tuple[str, ...] = ()
    has_model = False
    # It runs every fenced shell block, so that those are code to it. To any other agent they are prose.
    runs_blocks = False
    # The oracle chooses it, so a user is not offered its name.
    internal = False

    @property
    @abstractmethod
    def digest(self) -> str:
        """Changes whenever the same skill could lead to other behaviour."""

    @abstractmethod
    def spec(self, skill: ParsedSkill | None, task: Task) -> TrialSpec | None:
        """None if this agent has nothing to run. With no skill, this is the no-skill arm."""

    def check(self) -> None:  # noqa: B027
        """Raise BadInput if a trial could not run, for want of a key or a program."""

    def install(self) -> None:  # noqa: B027
        """Fetch the agent's program, if it has one and that is missing."""


def skill_folder(skill: ParsedSkill, parent: str = f"{HOME}/.agents/skills") -> str:
    return f"{parent}/{skill.name}"


def copies(skill: ParsedSkill, folder: str, *, yields: bool = False) -> tuple[SeedFile, ...]:
    """A `skill.md` gets the spelling that every agent finds."""
    names = {bundle.manifest(skill.skill).path: bundle.MANIFEST}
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
    """The names by which skills commonly find their own files."""
    return {"SKILL_DIR": folder, "CLAUDE_SKILL_DIR": folder}


def passages(skill: ParsedSkill | None, folder: str) -> tuple[str, ...]:
    """The parts of the skill's text that reach a model word for word. One with no text is known by its folder."""
    if not skill:
        return ()
    return tuple(part for part in _VARIABLE_TEXT.split(skill.manifest.body) if len(part.strip()) >= 8) or (folder,)


def prompt_with_skill(skill: ParsedSkill | None, folder: str, task: Task) -> str:
    """For an agent that knows nothing of skills."""
    if not skill:
        return task.instruction
    preface = f"Follow this skill. Its files are in {folder}."
    return f"{preface}\n\n<skill>\n{skill.manifest.body.strip()}\n</skill>\n\n{task.instruction}"
