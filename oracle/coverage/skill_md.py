"""Splits a SKILL.md into the code that it holds and the prose around that."""

import contextlib
import re
from collections.abc import Iterator
from functools import cached_property
from typing import Any

from skill_oracle.oracle.agents.snippets import snippets
from skill_oracle.oracle.skills import NOT_PROSE, ParsedSkill
from skill_oracle.proto import bundle
from skill_oracle.rules.problems import decode

_INLINE_COMMAND = re.compile(r"!`[^`]*`")
_PROMPT_HOOKS = ("prompt", "agent")


class SkillMd:
    """Load-time commands and hooks are code to every agent. Fenced shell blocks are code only to the runbook."""

    def __init__(self, skill: ParsedSkill, blocks_are_code: bool) -> None:
        self._skill = skill
        self.snippets = [snippet for snippet in snippets(skill) if blocks_are_code or snippet.kind != "block"]
        self._lines = decode(bundle.manifest(skill.skill).content).split("\n")

    @cached_property
    def commands(self) -> set[tuple[str, str]]:
        return {(snippet.kind, snippet.script) for snippet in self.snippets}

    @cached_property
    def prose(self) -> dict[int, str]:
        """The lines that only a model would act on, by their numbers."""
        manifest = self._skill.manifest
        first = len(self._lines) - manifest.body.count("\n")
        lines = dict(enumerate(manifest.body.split("\n"), first))
        for snippet in self.snippets:
            script = dict(enumerate(snippet.script.splitlines(), snippet.script_line))
            is_inline = snippet.kind == "load" and snippet.first_line == snippet.script_line
            for number in range(snippet.first_line, snippet.last_line + 1):
                # A transcript's output is blank in the script, and is prose.
                is_output = not script.get(number, "fence").strip()
                if number in lines and not is_output:
                    lines[number] = _INLINE_COMMAND.sub("", lines[number]) if is_inline else ""
        sections = {name: text for name, text in manifest.sections().items() if name not in (*NOT_PROSE, "hooks")}
        front = {
            self._line_of(text.split("\n")[0]) + at: line
            for _, text in sorted(sections.items())
            for at, line in enumerate(text.rstrip().split("\n"))
        }
        prompts = [str(hook.get("prompt")) for hook in self._hooks if hook["type"] in _PROMPT_HOOKS]
        return front | ({self._line_of("hooks"): " ".join(prompts)} if prompts else {}) | lines

    @cached_property
    def other_hooks(self) -> dict[str, int]:
        """The hooks that are neither a command nor a prompt, such as one that calls a URL, and where hooks begin."""
        others = (hook for hook in self._hooks if hook["type"] not in ("command", *_PROMPT_HOOKS))
        return {repr(sorted(hook.items())): self._line_of("hooks") for hook in others}

    @cached_property
    def _hooks(self) -> list[dict[str, Any]]:
        with contextlib.suppress(ValueError):
            return list(_typed_entries(self._skill.manifest.fields("hooks").get("hooks"), set()))
        return [{"type": "unreadable", "text": self._skill.manifest.sections().get("hooks")}]

    def _line_of(self, start: str) -> int:
        return next((number for number, line in enumerate(self._lines, 1) if line.startswith(start)), 1)


def _typed_entries(value: object, seen: set[int]) -> Iterator[dict[str, Any]]:
    """`seen` keeps YAML aliases from being followed without bound."""
    if id(value) in seen or not isinstance(value, dict | list):
        return
    seen.add(id(value))
    if isinstance(value, dict) and isinstance(value.get("type"), str):
        yield {key: entry for key, entry in value.items() if isinstance(entry, str)}
    else:
        for entry in value.values() if isinstance(value, dict) else value:
            yield from _typed_entries(entry, seen)
