"""Tells which of the model's tool calls led to a process, or to something that the agent did itself."""

import json
import posixpath
import re
from functools import cached_property
from typing import NamedTuple

from skill_oracle.rules.facts.agent_files import file_writing_tools
from skill_oracle.rules.facts.command import SHELLS, Command
from skill_oracle.rules.facts.trace_facts import Facts, Hit

# Agents quote and wrap a command on its way to the shell, so only its letters and digits are compared.
_NOT_COMPARED = re.compile(r"\\+[nt]|[\W_]")
_PATCHED = re.compile(r"\*\*\* (?:Add File|Update File|Delete File|Move to): ([^\n\\]+)")


class ModelToolCall(NamedTuple):
    """A tool call that the model made, with the command that it runs and the files that it writes."""

    time_us: int
    name: str
    text: str
    # Empty unless the tool is a shell.
    command: str
    writes: tuple[str, ...]

    def __str__(self) -> str:
        return f"{self.name}: {self.command or self.text}"


def _call(time_us: int, name: str, arguments: str) -> ModelToolCall:
    try:
        fields = json.loads(arguments)
    except (ValueError, RecursionError):
        fields = None
    if not isinstance(fields, dict):
        return ModelToolCall(time_us, name, arguments, "", tuple(_PATCHED.findall(arguments)))
    text = json.dumps(fields, ensure_ascii=False).encode(errors="replace").decode()
    command = str(fields.get("command") or fields.get("cmd") or "").encode(errors="replace").decode()
    path = str(fields.get("file_path") or fields.get("notebook_path") or "")
    return ModelToolCall(
        time_us, name, text, command, (path,) if name in file_writing_tools() else tuple(_PATCHED.findall(text))
    )


def _letters_and_digits(text: str) -> str:
    return _NOT_COMPARED.sub("", text)


class ToolCalls:
    """The model's tool calls in one trace. In each method, `at` is the index of an event in that trace."""

    def __init__(self, facts: Facts) -> None:
        self._facts = facts
        self._started: dict[Command, ModelToolCall | None] = {}

    @cached_property
    def _calls(self) -> list[ModelToolCall]:
        events = (event for _, event, _ in self._facts.events["tool_call"])
        return sorted(_call(event.time_us, event.tool_call.name, event.tool_call.arguments) for event in events)

    def before(self, at: int) -> list[ModelToolCall]:
        """Return the calls that the model made before this event, the latest first."""
        time_us = self._facts.trace.events[at].time_us
        return [call for call in reversed(self._calls) if call.time_us <= time_us]

    def naming(self, path: str, at: int) -> ModelToolCall | None:
        """Return the latest earlier call that mentions this file or host, among those that are not shell commands."""
        name = posixpath.basename(path)
        return next((call for call in self.before(at) if name and not call.command and name in call.text), None)

    def writing(self, path: str, at: int) -> list[ModelToolCall]:
        """Return the earlier calls that asked to write a file with the same base name."""
        name = posixpath.basename(path)
        return [call for call in self.before(at) if name in (posixpath.basename(one.strip()) for one in call.writes)]

    def behind(self, hit: Hit) -> ModelToolCall | None:
        """Return the call that led to the event that a rule matched, if there is one."""
        if not (self._calls and hit.command):
            return None
        if hit.command.parent:
            return next(filter(None, map(self._starter, reversed(list(hit.command.lineage())[:-1]))), None)
        event = self._facts.trace.events[hit.at]
        return self.naming(event.file.path or event.change.path or event.sighting.place or hit.subject, hit.at)

    def _starter(self, command: Command) -> ModelToolCall | None:
        if command not in self._started:
            script = _letters_and_digits(command.exec.argv[-1]) if command.name in SHELLS and command.exec.argv else ""
            calls = self.before(command.event) if script else []
            fits = [call for call in calls if _asks_for(call, script)]
            self._started[command] = max(fits, key=lambda call: (call.time_us, len(call.command)), default=None)
        return self._started[command]


def _asks_for(call: ModelToolCall, script: str) -> bool:
    """Tell whether the script contains the call's command, or the call is code that contains the script."""
    return (
        _letters_and_digits(call.command) in script
        if _letters_and_digits(call.command)
        else script in _letters_and_digits(call.text)
    )
