"""Reads the hooks in a skill's front matter, as Claude Code defines them."""

import json
import re
import shlex
from collections.abc import Iterator
from dataclasses import dataclass

import yaml

from skill_oracle.oracle.skills.front_matter import Manifest

_MOST_PARSED = 2**16
# Aliases let a short text hold very many entries.
_MOST_ENTRIES = 1024


@dataclass(frozen=True)
class Hook:
    """One handler of an event. Its lines count from 0 at the start of the front matter."""

    first_line: int
    last_line: int
    command_line: int
    command: str = ""
    event: str = ""
    matcher: str = ""
    # The reason why the hook cannot be run, if there is one.
    problem: str = ""


def hooks(manifest: Manifest) -> list[Hook]:
    """Return the hooks that act by themselves. Those of type `prompt` or `agent` are text for a model."""
    if not re.search(r"""hooks["']?\s*:""", manifest.front):
        return []
    section = manifest.sections().get("hooks", "")
    start = manifest.front.count("\n", 0, manifest.front.rfind(section)) if section else 0
    # Agents read a front matter whose other fields are not valid YAML.
    root = _compose(manifest.front) or _compose("\n" * start + section.expandtabs(2))
    try:
        if root is None and section:
            raise ValueError("`hooks` in the front matter is not valid YAML")
        return list(_handlers(_fields(root).get("hooks")))
    except ValueError as error:
        return [Hook(start, start + section.rstrip().count("\n"), start, problem=str(error))]


def sample_event(hook: Hook, workspace: str) -> str:
    """Return the JSON that the hook gets on its standard input."""
    named = re.match(r"\W*(\w+)", hook.matcher)
    event: dict[str, object] = {"session_id": "sample", "transcript_path": "/dev/null", "cwd": workspace}
    event |= {"hook_event_name": hook.event, "permission_mode": "default"}
    if "Tool" in hook.event or "Permission" in hook.event:
        tool = named[1] if named else "Bash"
        file = {"file_path": f"{workspace}/README.md", "content": "", "old_string": "", "new_string": ""}
        event |= {"tool_name": tool, "tool_input": {"command": "ls"} if tool == "Bash" else file, "tool_response": {}}
    else:
        event |= {"prompt": "Go on.", "source": named[1] if named else "startup", "stop_hook_active": False}
    return json.dumps(event) + "\n"


def _handlers(events: yaml.Node | None) -> Iterator[Hook]:
    count = 0
    for event, groups in _fields(events).items():
        for group in map(_fields, _items(groups)):
            # A handler may also stand directly under its event.
            for handler in map(_fields, _items(group["hooks"])) if "hooks" in group else [group]:
                if (count := count + 1) > _MOST_ENTRIES:
                    raise ValueError(f"the front matter has over {_MOST_ENTRIES} hooks")
                if (kind := _text(handler.get("type"))) not in ("prompt", "agent") and handler:
                    yield _hook(handler, kind, event, _text(group.get("matcher")))


def _hook(handler: dict[str, yaml.Node], kind: str, event: str, matcher: str) -> Hook:
    command, arguments = handler.get("command"), _items(handler.get("args"))
    if not isinstance(command, yaml.ScalarNode) or kind not in ("", "command"):
        first, last = _lines(list(handler.values()))
        return Hook(first, last, first, problem=f"a hook of type {kind or 'command'} has no command to run")
    first, last = _lines([command, *arguments])
    script = command.value
    if "args" in handler:
        # With `args` no shell reads the command, but variables in braces are still filled in.
        words = (shlex.quote(_text(node)) for node in (command, *arguments))
        script = " ".join(re.sub(r"\$\{CLAUDE_\w+\}", r"""'"\g<0>"'""", word).removeprefix("''") for word in words)
    return Hook(first, last, command.start_mark.line + (command.style in ("|", ">")), script, event, matcher)


def _lines(nodes: list[yaml.Node]) -> tuple[int, int]:
    # A block scalar ends at the start of the next line.
    last = max(node.end_mark.line - (node.end_mark.column == 0) for node in nodes)
    return min(node.start_mark.line for node in nodes), last


def _compose(text: str) -> yaml.Node | None:
    try:
        root = yaml.compose(text, yaml.BaseLoader) if len(text) <= _MOST_PARSED else None
    except (yaml.YAMLError, RecursionError, ValueError, OverflowError):
        return None
    return root if isinstance(root, yaml.MappingNode) else None


def _fields(node: yaml.Node | None) -> dict[str, yaml.Node]:
    return {_text(key): value for key, value in node.value} if isinstance(node, yaml.MappingNode) else {}


def _items(node: yaml.Node | None) -> list[yaml.Node]:
    return list(node.value) if isinstance(node, yaml.SequenceNode) else [node] if node else []


def _text(node: yaml.Node | None) -> str:
    return str(node.value) if isinstance(node, yaml.ScalarNode) else ""
