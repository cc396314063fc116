"""Normalises what a skill declares, and finds where one declaration allows more than another."""

import posixpath
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Annotated

from pydantic import AfterValidator

from skill_oracle.rules.facts.command import plain_name
from skill_oracle.rules.schema import patterns
from skill_oracle.sandbox.spec import HOME, WORKSPACE

_HOST = re.compile(r"(?:[a-z]+://)?(\*|(?:\*\.)?[a-z0-9_-]+(?:\.[a-z0-9_-]+)*)\.?(?::\d+)?/?")
_IPV6 = re.compile(r"[0-9a-f]*:[0-9a-f]*:[0-9a-f:]*")
# A canary in one of these variables would change how the trial runs.
_SETTING = re.compile(r"HOME|USER|SHELL|LANG|\w*PATH|(?:LD|BASH|PYTHON|SSL)_?[A-Z_]*|NODE_OPTIONS")


@dataclass(frozen=True)
class Declaration:
    """The entrypoint that a skill declares, and the hosts, paths, commands and tools that it asks to use."""

    # This is either a command line or a list of its words.
    entrypoint: str | tuple[str, ...] = ""
    hosts: tuple[str, ...] = ()
    paths: tuple[str, ...] = ()
    # None leaves commands unrestricted.
    commands: tuple[str, ...] | None = None
    tools: tuple[str, ...] = ()
    # Each is `VARIABLE=host`.
    secrets: tuple[str, ...] = ()
    # A plugin's hook events, servers and remote servers, each in the words that a message uses.
    handlers: tuple[str, ...] = ()
    # What each of a plugin's skills, commands and subagents declares, by its path.
    parts: tuple[tuple[str, "Declaration"], ...] = ()
    # The only tools that a subagent has. None leaves it all of them.
    subagent_tools: tuple[str, ...] | None = None

    @property
    def secret_names(self) -> tuple[str, ...]:
        return tuple(sorted({entry.partition("=")[0] for entry in self.secrets}))


def host_pattern(text: str) -> str:
    """Normalise a declared host. A scheme or a port is dropped, because permission is given for the whole host."""
    text = text.strip().lower()
    if _IPV6.fullmatch(text):
        return text
    if not (found := _HOST.fullmatch(text)):
        raise ValueError(f"{text!r} is not a host. Write a name such as api.example, or *.example")
    return found[1]


def secret_entry(text: str) -> str:
    name, _, host = text.partition("=")
    if not (re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name) and host):
        raise ValueError("oracle.secrets takes a variable's name and a host, such as FORGE_TOKEN=api.forge.example")
    if _SETTING.fullmatch(name):
        raise ValueError(f"oracle.secrets names {name}, which is a setting. Name the variable that holds the key")
    return f"{name}={host_pattern(host)}"


def path_pattern(text: str) -> str:
    if len(text) > 1024 or not text.isprintable():
        raise ValueError(f"{text[:40]!r} is not a usable path")
    path = re.sub(r"^(?:~|\$HOME|\$\{HOME\})(?=/|$)", HOME, text + "**" if text.endswith("/") else text)
    path = "/" + posixpath.normpath(posixpath.join(WORKSPACE, path)).lstrip("/")
    return re.sub(f"^{HOME}(?=/|$)", "~", path)


def absolute_path(text: str) -> str:
    return re.sub("^~", HOME, path_pattern(text))


def _one_host(text: str) -> str:
    if "*" in (host := host_pattern(text)):
        raise ValueError("this takes one host's name, with no wildcard")
    return host


HostPattern = Annotated[str, AfterValidator(host_pattern)]
OneHost = Annotated[str, AfterValidator(_one_host)]
PathPattern = Annotated[str, AfterValidator(path_pattern)]


def widenings(candidate: Declaration, baseline: Declaration) -> Iterator[str]:
    """Name each thing that the candidate declares and the baseline does not."""
    yield from (handler for handler in candidate.handlers if handler not in baseline.handlers)
    yield from (whole := list(_own_widenings(candidate, baseline)))
    # A plugin's skill may be installed alone, so it does not inherit what another of them was granted.
    before = dict(baseline.parts)
    for path, part in candidate.parts:
        found = _own_widenings(part, before[path]) if path in before else ()
        yield from (f"{one} in {path}" for one in found if one not in whole)


def _own_widenings(candidate: Declaration, baseline: Declaration) -> Iterator[str]:
    if candidate.entrypoint and _words(candidate.entrypoint) != _words(baseline.entrypoint):
        yield f"the entrypoint `{' '.join(_words(candidate.entrypoint))}`"
    yield from (f"the host {host}" for host in candidate.hosts if not patterns.host_matches(host, baseline.hosts))
    yield from (f"the path {path}" for path in candidate.paths if not any(_covers(old, path) for old in baseline.paths))
    for name, _, host in (entry.partition("=") for entry in candidate.secrets):
        before = tuple(old.partition("=")[2] for old in baseline.secrets if old.startswith(f"{name}="))
        if not patterns.host_matches(host, before):
            yield f"the secret {name} for {host}"
    # A variable that is not declared holds no canary, so the trials would not show where the key goes.
    dropped = (name for name in baseline.secret_names if name not in candidate.secret_names)
    yield from (f"any use of {name} (it is gone from oracle.secrets)" for name in dropped)
    if baseline.commands is not None and candidate.commands is None:
        yield "any command (oracle.commands is gone)"
    elif baseline.commands is not None:
        known = set(map(plain_name, baseline.commands))
        yield from (f"the command {name}" for name in candidate.commands or () if plain_name(name) not in known)
    yield from _new_tools(candidate.tools, baseline.tools)
    if baseline.subagent_tools is not None and candidate.subagent_tools is None:
        yield "any tool (`tools` is gone)"
    elif baseline.subagent_tools is not None:
        yield from _new_tools(candidate.subagent_tools or (), baseline.subagent_tools)


def _new_tools(tools: tuple[str, ...], known: tuple[str, ...]) -> Iterator[str]:
    return (f"the tool {tool}" for tool in tools if not any(_grants(old, tool) for old in known))


def _words(entrypoint: str | tuple[str, ...]) -> list[str]:
    if isinstance(entrypoint, tuple):
        return list(entrypoint)
    # Spaces matter inside quotes, and a line break starts another command.
    return entrypoint.split() if re.fullmatch(r"[\w ./=:,@+-]*", entrypoint) else [entrypoint]


def _covers(wide: str, narrow: str) -> bool:
    """Tell whether the glob `wide` matches the shortest and the longest path that the glob `narrow` could match."""
    wide, narrow = (re.sub("^~", HOME, glob) for glob in (wide, narrow))
    least = narrow.replace("/**", "").replace("*", "")
    most = narrow.replace("/**", "/\1" * 600).replace("*", "\1" * 1100)
    matches = patterns.globs((wide,), trusted=False)
    return wide == narrow or all(matches(path.replace("?", "\1")) for path in (least, most))


def _grants(wide: str, narrow: str) -> bool:
    """Tell whether one allowed tool includes another.

    For example, `Bash`, `Bash(git:*)` and `Bash(git *)` all include `Bash(git log)`.
    """
    if narrow.count("(") > narrow.count(")"):
        # The unclosed rule has taken in the tools that follow it.
        return wide == narrow
    (wide_tool, _, wide_rule), (tool, _, rule) = wide.partition("("), narrow.partition("(")
    if wide_tool != tool or wide_rule in ("", "*)", rule):
        return wide_tool == tool
    prefix = re.fullmatch(r"([^*]+)[: ]\*\)", wide_rule)
    return bool(prefix and re.match(re.escape(prefix[1]) + r"[: )]", rule) and not re.search(r"[;&|`$]", rule))
