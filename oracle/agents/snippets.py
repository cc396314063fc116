"""The shell code that a SKILL.md holds."""

from dataclasses import dataclass
from typing import Literal

from skill_oracle.oracle.skills import ParsedSkill


@dataclass(frozen=True)
class Snippet:
    """A fenced shell block, a load-time command or a front-matter hook's command."""

    kind: Literal["block", "load", "hook"]
    # The lines of SKILL.md that it takes up, with its fences. They count from 1 at the top of the file.
    first_line: int
    last_line: int
    # As the runbook runs it: without prompts, and with the skill's folder filled in.
    script: str
    # The line of SKILL.md that holds the script's first line.
    script_line: int
    # The file in the trial from which the runbook runs it.
    place: str
    # The line of `script`, from 1, before which the runbook stops, and why. 0 if it runs all of it.
    stop_line: int = 0
    stop_cause: str = ""


def snippets(skill: ParsedSkill) -> list[Snippet]:
    return []
