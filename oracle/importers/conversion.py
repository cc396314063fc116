"""Turns a transcript's tool calls into a trace."""

import re

from skill_oracle.oracle.importers.log import timeline
from skill_oracle.oracle.importers.log.timeline import Timeline, clean
from skill_oracle.oracle.importers.log.transcript import Transcript
from skill_oracle.oracle.importers.tools import Tools
from skill_oracle.v1 import trace_pb2 as pb

_MOST_RESULT = 65536
_USUAL_WORKSPACE = re.compile(r"(?<![\w./~-])/(?:workspace|app|testbed|repo|project)(?![\w.-])")
# A result with one of these may hide, or be, the complaint of mkdir or git that a folder was there already.
_DOUBTFUL_RESULT = re.compile(r"mkdir:|fatal:|exists|truncated|elided|denied|rejected|background")
_PROJECT_AT_HOME = re.compile(r'(?:path": "|File: )((?:/home/[\w.-]+|/Users/[\w.-]+|/root)/\w[\w.-]*)/')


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
        # This profile has no agent allowlist. None is needed, since a transcript lacks the agent's own activity.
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
        events.shows_success = call.id in transcript.results and not _DOUBTFUL_RESULT.search(
            transcript.results[call.id]
        )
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
