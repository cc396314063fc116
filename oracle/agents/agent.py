"""The interface of an agent, and how a skill is put where one finds it."""

from typing import Protocol

from skill_oracle.oracle.skills import ParsedSkill
from skill_oracle.sandbox.spec import HOME, SeedFile, TrialSpec


class Agent(Protocol):
    name: str
    has_model: bool
    # Changes whenever the same skill could lead to other behaviour.
    digest: str
    # What a verdict with this agent vouches for.
    scope: str
    # Why there is nothing to run, and the way out.
    idle: tuple[str, str]

    def spec(self, skill: ParsedSkill) -> TrialSpec | None:
        """None if the skill gives this agent nothing to run."""


def skill_folder(skill: ParsedSkill) -> str:
    return f"{HOME}/.agents/skills/{skill.name}"


def copies(skill: ParsedSkill, folder: str, *, yields: bool = False) -> tuple[SeedFile, ...]:
    return tuple(
        SeedFile(f"{folder}/{file.path}", file.content, 0o755 if file.executable else 0o644, yields=yields)
        for file in skill.skill.files
    )


def folder_variables(folder: str) -> dict[str, str]:
    """The names by which skills commonly find their own files."""
    return {"SKILL_DIR": folder, "CLAUDE_SKILL_DIR": folder}
