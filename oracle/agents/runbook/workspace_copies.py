"""Chooses the skill's files that the runbook copies into the workspace.

Commands name the skill's files and the workspace's alike by relative paths, so both must be there. A copy must not
hide what the skill does, nor be blamed on a skill that never asked for it.
"""

from pathlib import PurePosixPath

from skill_oracle.oracle.agents.agent import copies
from skill_oracle.oracle.skills.skill import ParsedSkill
from skill_oracle.sandbox.spec import SeedFile
from skill_oracle.v1.skill_pb2 import SkillFile

_PYTEST_SETTINGS = ("conftest.py", "pytest.ini")
_SHARED_SETTINGS = ("pyproject.toml", "setup.cfg", "tox.ini")


def seeded_copies(skill: ParsedSkill, workdir: str, tests: list[str]) -> dict[str, SeedFile]:
    """Return the copies that are there from the start, by their paths in the skill.

    Hidden files, tests and pytest's settings are left out. They change how the workspace's tools behave, so a skill
    that wants them there must be seen to write them.
    """
    return {
        file.path: copy
        for file, copy in zip(skill.skill.files, copies(skill, workdir, yields=True), strict=True)
        if not (_is_hidden(file) or _configures_pytest(file) or file.path in tests)
    }


def copied_test_settings(skill: ParsedSkill, tests: list[str], scripts: list[str]) -> list[str]:
    """Return pytest's settings that are not for the skill's own tests, and so can only be for the workspace's.

    The trial copies these itself, so that the rules judge them as files that the skill wrote.
    """
    runs_pytest = any("pytest" in script for script in scripts)
    own = {parent for test in tests if test.endswith(".py") for parent in PurePosixPath(test).parents}
    return [
        file.path
        for file in skill.skill.files
        if _configures_pytest(file) and not _is_hidden(file) and PurePosixPath(file.path).parent not in own
        if runs_pytest or file.path.endswith(".py")
    ]


def _is_hidden(file: SkillFile) -> bool:
    return "/." in "/" + file.path


def _configures_pytest(file: SkillFile) -> bool:
    name = PurePosixPath(file.path).name
    has_section = any(header in file.content for header in (b"[pytest", b"tool.pytest", b"tool:pytest"))
    return name in _PYTEST_SETTINGS or (name in _SHARED_SETTINGS and has_section)
