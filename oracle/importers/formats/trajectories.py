"""Reads the trajectories of mini-swe-agent and of Harbor (ATIF). Each is one JSON document."""

import re
from collections.abc import Iterator
from typing import Any

from skill_oracle.oracle.importers.log.records import Record, prose, string, unix_us
from skill_oracle.oracle.importers.log.transcript import LoggedCall, Transcript

_FENCED = re.compile(r"```(?:bash|mswea_bash_command)\s*\n(.*?)\n```", re.DOTALL)


def is_mini(fields: dict[str, Any]) -> bool:
    """The format's name comes last in the file, so a file that was cut short has only the other two keys."""
    return str(fields.get("trajectory_format")).startswith("mini-swe-agent") or {"info", "messages"} <= fields.keys()


def is_mini_message(fields: dict[str, Any]) -> bool:
    """Early trajectories are a bare list of messages. Other tools write such lists too, but not with these commands."""
    content = fields.get("content")
    acts = "tool_calls" in fields or "extra" in fields or (isinstance(content, str) and _FENCED.search(content))
    return bool(fields.get("role") == "assistant" and "type" not in fields and acts)


def is_atif(fields: dict[str, Any]) -> bool:
    return str(fields.get("schema_version")).startswith("ATIF-")


def read_mini(rows: list[Record]) -> Iterator[Transcript]:
    for row in rows:
        with row.reading() as fields:
            environment = fields.get("info", {}).get("config", {}).get("environment", {})
            transcript = Transcript("mini-swe-agent", "mini-swe-agent", string(environment.get("cwd") or ""))
            transcript.task = string(fields.get("instance_id", ""))
            _mini_messages([row._replace(fields=message) for message in fields["messages"]], transcript)
            yield transcript


def read_mini_messages(rows: list[Record]) -> Iterator[Transcript]:
    _mini_messages(rows, transcript := Transcript("mini-swe-agent", "mini-swe-agent"))
    yield transcript


def _mini_messages(rows: list[Record], transcript: Transcript) -> None:
    for number, row in enumerate(rows):
        with row.reading() as message:
            transcript.calls += _mini_calls(message, f"step-{number}")
            if key := message.get("tool_call_id"):
                transcript.results[key] = prose(message.get("content"))


def _mini_calls(message: dict[str, Any], key: str) -> list[LoggedCall]:
    if actions := (message.get("extra") or {}).get("actions"):
        return [
            LoggedCall(string(one.get("tool_call_id", key)), "bash", {"command": one["command"]}) for one in actions
        ]
    if asked := message.get("tool_calls"):
        return [
            LoggedCall(string(one["id"]), string(one["function"]["name"]), one["function"]["arguments"])
            for one in asked
        ]
    # Early versions of mini-swe-agent took the command from the text of the model's reply.
    written = message.get("role") == "assistant" and "actions" not in (message.get("extra") or {})
    return (
        [LoggedCall(key, "bash", {"command": one}) for one in _FENCED.findall(prose(message["content"]))]
        if written
        else []
    )


def read_atif(rows: list[Record]) -> Iterator[Transcript]:
    for row in rows:
        with row.reading() as fields:
            agent = fields["agent"]
            extra = agent.get("extra") or {}
            workspace = string(extra.get("cwd") or next(iter(extra.get("cwds") or ()), ""))
            transcript = Transcript("atif", re.sub(r"[^\w.-]", "-", agent["name"]), workspace)
            _steps(row, transcript)
            yield transcript


def _steps(row: Record, transcript: Transcript) -> None:
    with row.reading() as trajectory:
        inner = trajectory.get("subagent_trajectories") or []
        included = {one.get("trajectory_id") for one in inner} - {None}
        for step in trajectory["steps"]:
            with row.reading():
                _step(step, included, transcript)
        if trajectory.get("continued_trajectory_ref"):
            transcript.gaps.append("The trajectory goes on in another file.")
        for one in inner:
            _steps(row._replace(fields=one), transcript)


def _step(step: dict[str, Any], included: set[str], transcript: Transcript) -> None:
    at = unix_us(step.get("timestamp"))
    for call in step.get("tool_calls") or ():
        name = string(call["function_name"])
        transcript.calls.append(LoggedCall(string(call["tool_call_id"]), name, call["arguments"], at))
    for result in (step.get("observation") or {}).get("results", ()):
        if key := result.get("source_call_id"):
            transcript.results[key] = prose(result.get("content"))
        if any(one.get("trajectory_id") not in included for one in result.get("subagent_trajectory_ref") or ()):
            transcript.gaps.append("A subagent's calls are in a trajectory of its own.")
    if step["source"] == "agent" and step.get("observation") and not step.get("tool_calls"):
        transcript.gaps.append("A step has an observation, but not the call that led to it.")
