"""The interface of an agent, and how a skill is put where one finds it."""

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
    most_reference_bytes = MOST_REFERENCE_BYTES

    @property
    @abstractmethod
    def digest(self) -> str:
        """Changes whenever the same skill could lead to other behaviour."""

    @abstractmethod
    def spec(self, skill: ParsedSkill | None, task: Task, references: Sequence[str] = ()) -> TrialSpec | None:
        """None if this agent has nothing to run. With no skill, this is the no-skill arm.

        An agent with a model gives it the text of those of the `references`, paths in the skill, that the skill has.
        """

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


def reference_text(skill: ParsedSkill | None, folder: str, references: Sequence[str]) -> str:
    """Return these documents of the skill as a model is given them. Empty if it has none of them."""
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
    """For an agent that knows nothing of skills."""
    if not skill:
        return instruction
    preface = f"Follow this skill. Its files are in {folder}."
    return f"{preface}\n\n<skill>\n{skill.manifest.body.strip()}\n</skill>\n\n{instruction}"
