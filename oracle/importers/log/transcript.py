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
    """One tool call, as an agent's log records it."""

    id: str
    name: str
    # The arguments are a JSON object, or plain text for a free-form tool.
    arguments: Any
    unix_us: int = 0
    # The agent's working folder, if the log gives it.
    cwd: str = ""

    @property
    def text(self) -> str:
        given = self.arguments
        return clean(given if isinstance(given, str) else json.dumps(given, ensure_ascii=False))


@dataclass
class Transcript:
    """One run of an agent, as its log records it: its tool calls, their results, and what the log lacks."""

    format: str
    agent: str
    workspace: str = ""
    home: str = ""
    skill_folder: str = ""
    task: str = ""
    reward: float | None = None
    # This is False if the log does not record tool calls at all, which differs from a run that made none.
    observed: bool = True
    calls: list[LoggedCall] = field(default_factory=list)
    results: dict[str, str] = field(default_factory=dict)
    gaps: list[str] = field(default_factory=list)

    def find_folders(self, log: str) -> None:
        """Find the home folder and the skill's folder in the log's text. No format has a field for them."""
        self.home = timeline.find_home(self.workspace, log)
        self.skill_folder = found[1] if (found := _SKILL.search(log)) else ""
