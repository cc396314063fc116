"""Reads OTLP JSON: GenAI `execute_tool` spans, and Claude Code's tool events and spans."""

import json
import re
from collections.abc import Iterator
from typing import Any

from skill_oracle.oracle.importers.log.records import Record, prose, string
from skill_oracle.oracle.importers.log.timeline import UNKNOWN, unknown
from skill_oracle.oracle.importers.log.transcript import LoggedCall, Transcript

_SIGNALS = (("resourceSpans", "scopeSpans", "spans"), ("resourceLogs", "scopeLogs", "logRecords"))
# Claude Code ends a value with this mark when it has shortened it.
_SHORTENED = re.compile(r"\u2026\[\d+ chars\]")


def fits(fields: dict[str, Any]) -> bool:
    return "resourceSpans" in fields or "resourceLogs" in fields


def read(rows: list[Record]) -> Iterator[Transcript]:
    runs: dict[str, Transcript] = {}
    calls: dict[tuple[str, str, str], LoggedCall] = {}
    for row in rows:
        with row.reading() as fields:
            if not (fits(fields) or "resourceMetrics" in fields):
                raise KeyError("resourceSpans")
            for entry, attributes in _entries(fields):
                call = None
                with row.reading():
                    call = _call(entry, attributes)
                if not call:
                    continue
                run = attributes.get("session.id") or attributes.get("gen_ai.conversation.id") or entry.get("traceId")
                agent = "claude-code" if "tool_name" in attributes else "agent"
                workspace = string(attributes.get("process.working_directory", ""))
                transcript = runs.setdefault(str(run), Transcript("otlp", agent, workspace))
                # Claude Code reports one call as a decision, a result and a span.
                first = calls.setdefault((str(run), call.id, call.name), call)
                if first is call or "tool_use_id" not in attributes:
                    transcript.calls.append(call)
                else:
                    first.arguments = call.arguments | first.arguments
                if "gen_ai.tool.call.result" in attributes:
                    transcript.results[call.id] = prose(attributes["gen_ai.tool.call.result"])
                if int(entry.get("droppedAttributesCount", 0)):
                    transcript.gaps.append(f"The exporter cut short a call to {call.name}.")
    for transcript in runs.values():
        if any(
            isinstance(one.arguments, dict) and UNKNOWN in str(one.arguments.get("command")) for one in transcript.calls
        ):
            transcript.gaps.append("The exporter cut short a command.")
        transcript.calls.sort(key=lambda call: call.unix_us)
        yield transcript


def _entries(fields: dict[str, Any]) -> Iterator[tuple[dict[str, Any], dict[str, Any]]]:
    for resources, scopes, entries in _SIGNALS:
        for resource in fields.get(resources, ()):
            shared = _pairs(resource.get("resource", {}).get("attributes", ()))
            for scope in resource[scopes]:
                yield from ((one, shared | _pairs(one.get("attributes", ()))) for one in scope.get(entries, ()))


def _pairs(pairs: Any) -> dict[str, Any]:
    return {pair["key"]: _value(pair.get("value", {})) for pair in pairs}


def _value(value: dict[str, Any]) -> Any:
    if "kvlistValue" in value:
        return _pairs(value["kvlistValue"].get("values", ()))
    if "arrayValue" in value:
        return [_value(one) for one in value["arrayValue"].get("values", ())]
    return next(iter(value.values()), None)


def _call(entry: dict[str, Any], attributes: dict[str, Any]) -> LoggedCall | None:
    at = int(entry.get("startTimeUnixNano") or entry.get("timeUnixNano") or 0) // 1000
    if not 0 <= at < 2**62:
        raise ValueError("its time is out of range")
    key = str(attributes.get("gen_ai.tool.call.id") or attributes.get("tool_use_id") or entry.get("spanId") or at)
    name = str(attributes.get("event.name") or entry.get("name") or _value(entry.get("body", {})))
    event = name.removeprefix("claude_code.")
    if event in ("tool", "tool_result", "tool_decision"):
        return LoggedCall(key, string(attributes["tool_name"]), _claude_arguments(attributes), at)
    if attributes.get("gen_ai.operation.name") == "execute_tool" or name.startswith("execute_tool "):
        tool = string(attributes.get("gen_ai.tool.name") or name.removeprefix("execute_tool "))
        return LoggedCall(key, tool, attributes.get("gen_ai.tool.call.arguments", {}), at)
    return None


def _claude_arguments(attributes: dict[str, Any]) -> dict[str, Any]:
    given: dict[str, Any] = {name: attributes[name] for name in ("file_path", "full_command") if name in attributes}
    for name in ("tool_parameters", "tool_input"):
        try:
            given |= json.loads(_SHORTENED.sub(unknown("cut short"), attributes.get(name, "{}")))
        except ValueError:
            given[name] = unknown("cut short")
    # Unlike `tool_input`, `full_command` is never shortened.
    if "full_command" in given:
        given["command"] = given.pop("full_command")
    return given
