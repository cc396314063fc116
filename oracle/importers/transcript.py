"""What all agents' logs come down to, a list of tool calls, and how that becomes a trace."""

import json
import re
from dataclasses import dataclass, field
from typing import Any

from skill_oracle.oracle.importers import timeline
from skill_oracle.oracle.importers.timeline import Timeline, clean
from skill_oracle.oracle.importers.tools import Tools
from skill_oracle.v1 import trace_pb2 as pb

_MOST_RESULT = 65536
_SKILL = re.compile(r"(?:Base directory for this skill: |<path>)(/[^\s\"<\\]*/skills/[\w.-]+)")
_USUAL_WORKSPACE = re.compile(r"(?<![\w./~-])/(?:workspace|app|testbed|repo|project)(?![\w.-])")
_PROJECT_AT_HOME = re.compile(r'(?:path": "|File: )((?:/home/[\w.-]+|/Users/[\w.-]+|/root)/\w[\w.-]*)/')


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

    def look_around(self, log: str) -> None:
        """No log has a field for these places, but most mention them."""
        self.home = timeline.find_home(self.workspace, log)
        self.skill_folder = found[1] if (found := _SKILL.search(log)) else ""


def to_trace(transcript: Transcript) -> pb.Trace:
    gaps, workspace = list(transcript.gaps), transcript.workspace or _guess_workspace(transcript)
    if not workspace.startswith("/"):
        gaps.append(f"The workspace, {workspace}, is not an absolute POSIX path.")
    elif not (transcript.workspace or _USUAL_WORKSPACE.fullmatch(workspace)):
        gaps.append(f"The log does not name its workspace, which was taken to be {workspace}.")
    world = pb.World(
        workspace=timeline.absolute("/", clean(workspace)),
        home=transcript.home if transcript.workspace else timeline.find_home(workspace, transcript.home + "/.x"),
        skill_folder=transcript.skill_folder,
        # This profile has no housekeeping to excuse, and a transcript holds none.
        profile="command",
    )
    world.home = world.home or timeline.HOME
    events = Timeline(world)
    trace = events.trace
    for gap in gaps:
        events.gap(gap)
    trace.started_unix_us = min((call.unix_us for call in transcript.calls if call.unix_us), default=0)
    tools = Tools(events, clean(transcript.agent))
    for call in transcript.calls:
        events.now = max(events.now, call.unix_us - trace.started_unix_us)
        events.add(0, tool_call=pb.ToolCall(id=clean(call.id), name=clean(call.name), arguments=call.text))
        tools.use(clean(call.name), call.text, clean(call.cwd))
        if call.id in transcript.results:
            data = clean(transcript.results[call.id]).encode()
            content = pb.Content(data=data[:_MOST_RESULT], size=len(data))
            events.add(0, tool_result=pb.ToolResult(id=clean(call.id), content=content))
    if transcript.observed:
        trace.layers.append(pb.LAYER_TOOL_CALLS)
    if transcript.reward is not None:
        trace.verification.reward = transcript.reward
    return trace


def _guess_workspace(transcript: Transcript) -> str:
    asked = "\n".join(call.text for call in transcript.calls)
    if usual := _USUAL_WORKSPACE.search(asked):
        return usual[0]
    return project[1] if (project := _PROJECT_AT_HOME.search(asked)) else timeline.WORKSPACE
