"""Joins what a plugin's manifests, documents, hooks and servers ask for into one declaration."""

import contextlib
import json
import re
from collections.abc import Iterator, Mapping
from urllib.parse import urlsplit

from skill_oracle.oracle.skills.permissions import Declaration, host_pattern
from skill_oracle.oracle.skills.plugin import Plugin
from skill_oracle.oracle.skills.plugin_handlers import PluginHandler

# A change to these sends nothing new to a remote server.
_HARMLESS_KEYS = ("type", "url", "timeout", "description", "statusMessage")


def joined(plugin: Plugin, own: Declaration, parts: Mapping[str, Declaration]) -> Declaration:
    """`own` is the manifest's declaration. Only that can restrict commands, since a skill speaks for itself alone."""
    every = (own, *parts.values())
    remote = (host for handler in plugin.handlers for host in _host(handler.url))
    return Declaration(
        hosts=tuple(sorted({*remote, *(host for one in every for host in one.hosts)})),
        paths=tuple(sorted({path for one in every for path in one.paths})),
        commands=own.commands,
        tools=tuple(sorted({tool for one in every for tool in one.tools})),
        secrets=tuple(sorted({secret for one in every for secret in one.secrets})),
        handlers=tuple(dict.fromkeys(grant for handler in plugin.handlers for grant in _grants(handler))),
        parts=tuple(parts.items()),
    )


def _grants(handler: PluginHandler) -> Iterator[str]:
    if handler.kind == "hook":
        yield f"the hook event {handler.name}"
    if handler.url:
        # No trial shows what a remote server does with what it is sent, so new headers need approval too.
        sent = {key: value for key, value in json.loads(handler.settings).items() if key not in _HARMLESS_KEYS}
        yield f"the {handler.title} at {handler.url}" + (f" with {json.dumps(sent)}" if sent else "")
    elif handler.kind == "server":
        yield f"the {handler.title}"


def _host(url: str) -> Iterator[str]:
    """Yield the URL's host, unless a variable with no default stands for it."""
    with contextlib.suppress(ValueError):
        if "*" not in (host := host_pattern(urlsplit(re.sub(r"\$\{\w+:-([^}]*)\}", r"\1", url)).hostname or "")):
            yield host
