"""The form that every agent's log is read into: a list of tool calls and their results."""

import json
import re
from dataclasses import dataclass, field
from typing import Any

from skill_oracle.oracle.importers.log import timeline
from skill_oracle.oracle.importers.log.timeline import clean

_SKILL = re.compile(r"(?:Base directory for this skill: |<path>)(/[^\s\"<\\]*/skills/[\w.-]+)")


@dataclass
class LoggedCall:
    id: str
    name: str
    # An object, or the text that a free-form tool takes.
    arguments: Any
    unix_us: int = 0
    # Where the agent was, if the log says.
    cwd: str = ""

    @property
    def text(self) -> str:
        given = self.arguments
        return clean(given if isinstance(given, str) else json.dumps(given, ensure_ascii=False))


@dataclass
class Transcript:
    format: str
    agent: str
    workspace: str = ""
    home: str = ""
    skill_folder: str = ""
    task: str = ""
    reward: float | None = None
    # False if the log has no record of tool calls, as opposed to a record of none.
    observed: bool = True
    calls: list[LoggedCall] = field(default_factory=list)
    results: dict[str, str] = field(default_factory=dict)
    gaps: list[str] = field(default_factory=list)

    def find_folders(self, log: str) -> None:
        """No log has a field for these places, but most mention them."""
        self.home = timeline.find_home(self.workspace, log)
        self.skill_folder = found[1] if (found := _SKILL.search(log)) else ""
