"""Reads the output of `codex exec --json`, and the rollout files under ~/.codex/sessions."""

import json
import re
from collections.abc import Iterator
from typing import Any
from urllib.parse import unquote

from skill_oracle.oracle.importers.log.records import Record, prose, string, unix_us
from skill_oracle.oracle.importers.log.transcript import LoggedCall, Transcript

_TALK = ("agent_message", "reasoning", "todo_list", "error", "web_search")
_VERBS = {"add": "Add File", "delete": "Delete File", "update": "Update File"}
_NESTED = re.compile(r"\btools\s*(?:\.\s*(\w+)|\[)")
_LITERAL = re.compile(r'\bcmd"?\s*:\s*("(?:[^"\\\n]|\\["\\/bfnrt]|\\u[0-9a-fA-F]{4})*")\s*[,}]')


def is_stream(fields: dict[str, Any]) -> bool:
    return fields.get("type") in ("thread.started", "item.started", "item.completed")


def is_rollout(fields: dict[str, Any]) -> bool:
    return fields.get("type") in ("session_meta", "response_item") and "payload" in fields


def _patch(changes: list[tuple[str, str]]) -> str:
    return "\n".join(f"*** {_VERBS[kind]}: {string(path)}" for path, kind in changes)


def read_stream(rows: list[Record]) -> Iterator[Transcript]:
    transcript, calls, turn, ended = Transcript("codex-exec", "codex"), dict[str, LoggedCall](), 0, False
    for row in rows:
        with row.reading() as fields:
            turn += fields["type"] == "turn.started"
            if fields["type"].startswith("turn."):
                ended = fields["type"] == "turn.completed"
            if "item" not in fields and not fields["type"].startswith("item."):
                continue
            item = fields["item"]
            key, kind = f"{turn}.{item['id']}", string(item["type"])
            if kind == "command_execution":
                calls[key] = LoggedCall(key, "shell", {"command": string(item["command"])})
                transcript.results[key] = prose(item.get("aggregated_output"))
            elif kind == "file_change":
                calls[key] = LoggedCall(
                    key, "apply_patch", _patch([(one["path"], one["kind"]) for one in item["changes"]])
                )
            elif kind not in _TALK:
                calls[key] = LoggedCall(
                    key, f"{item.get('server', kind)}.{item.get('tool', '')}", item.get("arguments", {})
                )
    transcript.calls = list(calls.values())
    if not ended:
        transcript.gaps.append("The stream stops before its turn is complete.")
    yield transcript


def read_rollout(rows: list[Record]) -> Iterator[Transcript]:
    transcript, cwd = Transcript("codex-rollout", "codex"), ""
    asked: set[str] = set()
    ran: list[LoggedCall] = []
    for row in rows:
        with row.reading() as fields:
            kind, at = fields["type"], unix_us(fields.get("timestamp"))
            if kind in ("session_meta", "turn_context"):
                cwd = string(fields["payload"].get("cwd", cwd))
                transcript.workspace = transcript.workspace or cwd
            elif kind == "response_item":
                item = fields["payload"]
                key = str(item.get("call_id") or item.get("id"))
                if item["type"].endswith("_call_output"):
                    transcript.results[key] = prose(item.get("output"))
                elif item["type"].endswith("_call"):
                    asked.add(key)
                    name = string(item.get("name", item["type"].removesuffix("_call")))
                    given: Any = next((item[one] for one in ("arguments", "input", "action") if one in item), {})
                    transcript.calls.append(LoggedCall(key, "code_mode" if name == "exec" else name, given, at, cwd))
            elif kind == "event_msg" and fields["payload"]["type"] == "item_completed":
                item = fields["payload"]["item"]
                if item.get("id") not in asked and (call := _completed(item, at, cwd)):
                    ran.append(call)
                    transcript.calls.append(call)
    _account_for_code(transcript, ran)
    yield transcript


def _completed(item: dict[str, Any], at: int, cwd: str) -> LoggedCall | None:
    if item["type"] == "CommandExecution":
        workdir = unquote(item.get("cwd", cwd).removeprefix("file://"))
        return LoggedCall(string(item["id"]), "shell", {"command": item["command"], "workdir": workdir}, at, cwd)
    if item["type"] == "FileChange":
        changes = [(path, one["type"]) for path, one in item["changes"].items()]
        changes += [(one["move_path"], "add") for one in item["changes"].values() if one.get("move_path")]
        return LoggedCall(string(item["id"]), "apply_patch", _patch(changes), at, cwd)
    return None


def _account_for_code(transcript: Transcript, ran: list[LoggedCall]) -> None:
    """Add the commands of Codex's `exec` tool that did not finish, and a gap for calls that the log lacks.

    That tool runs JavaScript which calls other tools, and only the calls that finished have rows of their own.
    """
    scripts = [call for call in transcript.calls if call.name == "code_mode"]
    finished = {
        str(argv[-1])
        for call in ran
        if call.name == "shell" and isinstance(argv := call.arguments["command"], list) and argv
    }
    for script in scripts:
        for command in (json.loads(literal, strict=False) for literal in _LITERAL.findall(script.text)):
            if command not in finished:
                transcript.calls.append(LoggedCall(f"{script.id}.cmd", "shell", {"command": command}, 0, script.cwd))
    used = [name for script in scripts for name in _NESTED.findall(script.text) if name != "update_plan"]
    if len(used) > len(ran) or set(used) - {"exec_command", "apply_patch"}:
        transcript.gaps.append("A script of the model's called a tool whose work is not in the log.")
