"""Reads the hooks and MCP servers that a plugin declares, and writes the shell command that starts each."""

import re
import shlex
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal

from skill_oracle.oracle.skills.json_objects import JsonObject, canonical

_VARIABLE = re.compile(r"(\$\{[A-Za-z_]\w*(?::-[^}\"`$\\]*)?\})")
# The key that each type of hook needs.
_HOOK_TYPES = {"command": "command", "http": "url", "prompt": "prompt", "agent": "prompt", "mcp_tool": "tool"}


@dataclass(frozen=True)
class PluginHandler:
    """A hook or an MCP server. Two are equal if they are declared alike, wherever that is."""

    kind: Literal["hook", "server"]
    # A hook's event, or a server's name.
    name: str
    settings: str
    path: str = field(compare=False)
    lines: range = field(compare=False)
    matcher: str = ""
    # The shell code that runs it. It is empty for a remote server, and for a hook that is not a command.
    command: str = ""
    url: str = ""
    # Whether it is a hook that gives a model text to act on.
    is_prompt: bool = False

    @property
    def title(self) -> str:
        return f"{self.name} hook" if self.kind == "hook" else f"{'remote ' * bool(self.url)}server {self.name}"


def hooks_of(document: JsonObject) -> Iterator[PluginHandler]:
    """Read a hooks file, or the `hooks` object of a manifest. The events may stand under a key `hooks`."""
    events = document.child("hooks") if "hooks" in document.fields else document
    for event in events.fields:
        for group in () if event in ("description", "$schema") else events.children(event):
            # A handler may also stand directly under its event.
            for handler in group.children("hooks") if "hooks" in group.fields else [group]:
                yield _hook(event, group.text("matcher"), handler)


def _hook(event: str, matcher: str, handler: JsonObject) -> PluginHandler:
    if (kind := handler.text("type") or "command") not in _HOOK_TYPES:
        raise handler.fault("type", f"a hook has no type {kind[:40]!r}. Use one of {', '.join(_HOOK_TYPES)}")
    value = handler.text(_HOOK_TYPES[kind], required=True)
    # With `args`, no shell reads the command.
    command = " ".join(map(_word, (value, *handler.texts("args")))) if "args" in handler.fields else value
    return PluginHandler(
        "hook",
        _plain(event),
        canonical(handler),
        handler.path,
        handler.lines,
        matcher,
        command=command if kind == "command" else "",
        url=value if kind == "http" else "",
        is_prompt=kind in ("prompt", "agent"),
    )


def servers_of(document: JsonObject) -> Iterator[PluginHandler]:
    """Read a file of servers, or the `mcpServers` object of a manifest. The servers may stand under such a key."""
    table = next((document.child(key) for key in ("mcpServers", "mcp_servers") if key in document.fields), document)
    for name in (name for name in table.fields if name != "$schema"):
        server = table.child(name)
        is_remote = server.text("type") not in ("", "stdio") or (
            "url" in server.fields and "command" not in server.fields
        )
        yield PluginHandler(
            "server",
            _plain(name),
            canonical(server),
            server.path,
            server.lines,
            command=server.text("headersHelper") if is_remote else _server_command(server),
            url=server.text("url", required=True) if is_remote else "",
        )


def _server_command(server: JsonObject) -> str:
    env, words = server.child("env"), (server.text("command", required=True), *server.texts("args"))
    if odd := [name for name in env.fields if not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII)]:
        raise env.fault(odd[0], f"{odd[0][:40]!r} is not a variable's name. Use letters, digits and underscores")
    command = " ".join([*(f"{name}={_word(env.text(name))}" for name in env.fields), *map(_word, words)])
    if folder := server.text("cwd"):
        start = "" if folder.startswith(("/", "$")) else "${PLUGIN_ROOT}/"
        return f"cd {_word(start + folder)} && {command}"
    return command


def _word(text: str) -> str:
    """Quote a word for the shell, except for the variables in braces, which agents fill in."""
    pieces = enumerate(_VARIABLE.split(text))
    return "".join(f'"{piece}"' if at % 2 else shlex.quote(piece) for at, piece in pieces if piece) or "''"


def _plain(name: str) -> str:
    return name.encode(errors="replace").decode()
