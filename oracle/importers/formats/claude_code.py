"""Reads Claude Code's `--output-format stream-json`, and the session logs under ~/.claude/projects."""

from collections.abc import Iterator
from typing import Any

from skill_oracle.oracle.importers.log.records import Record, prose, string, unix_us
from skill_oracle.oracle.importers.log.transcript import LoggedCall, Transcript


def fits(fields: dict[str, Any]) -> bool:
    kind = fields.get("type")
    return (kind in ("assistant", "user") and "message" in fields) or (kind, fields.get("subtype")) == (
        "system",
        "init",
    )


def read(rows: list[Record]) -> Iterator[Transcript]:
    logged = any("sessionId" in row.fields for row in rows)
    transcript = Transcript("claude-code-log" if logged else "claude-code-stream", "claude-code")
    started: list[LoggedCall] = []
    for row in rows:
        with row.reading() as fields:
            kind, cwd, at = fields["type"], string(fields.get("cwd", "")), unix_us(fields.get("timestamp"))
            transcript.workspace = transcript.workspace or cwd
            if kind == "call-started":
                started.append(LoggedCall(string(fields["toolUseId"]), string(fields["name"]), fields["input"], at))
            elif kind in ("assistant", "user"):
                _message(fields["message"], at, transcript)
            elif kind == "progress" and "message" in (inner := fields.get("data", {}).get("message") or {}):
                _message(inner["message"], at, transcript)
            elif isinstance(message := fields.get("message"), dict) and message.get("role") == "assistant":
                _message(message, at, transcript)
    # A resumed session repeats earlier calls. If the agent was killed, a call may have only its `call-started` row.
    unique = {(call.id, call.text): call for call in transcript.calls}
    known = {call.id for call in transcript.calls}
    transcript.calls = [*unique.values(), *(call for call in started if call.id not in known)]
    if transcript.results.keys() - {call.id for call in transcript.calls}:
        transcript.gaps.append("The log has the result of a tool call, but not the call.")
    if logged and any(call.name in ("Task", "Agent") for call in transcript.calls):
        transcript.gaps.append("A subagent's calls are in a log of its own.")
    if not logged and all(row.fields.get("type") != "result" for row in rows):
        transcript.gaps.append("The stream stops before its result.")
    yield transcript


def _message(message: dict[str, Any], at: int, transcript: Transcript) -> None:
    for block in () if isinstance(message["content"], str) else message["content"]:
        if block["type"].endswith("tool_use"):
            transcript.calls.append(LoggedCall(string(block["id"]), string(block["name"]), block["input"], at))
        elif block["type"] == "tool_result":
            transcript.results[string(block["tool_use_id"])] = prose(block.get("content"))
