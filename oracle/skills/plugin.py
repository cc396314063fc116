"""Finds the parts of a Claude Code or Codex plugin, from its manifests and the places that agents look in."""

import posixpath
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Literal

from skill_oracle.oracle.skills.json_objects import JsonObject, MalformedFile, read_object
from skill_oracle.oracle.skills.plugin_handlers import PluginHandler, hooks_of, servers_of
from skill_oracle.proto import bundle
from skill_oracle.proto.plugin_layout import HOOKS_FILE, MANIFESTS

DocumentKind = Literal["skill", "command", "subagent"]

_MOST_HANDLERS = 256


@dataclass(frozen=True)
class Plugin:
    """The parts of a plugin. If it has a manifest for each agent, it has the parts of both."""

    # The name is as the first manifest gives it, and empty if there is no manifest.
    name: str
    manifests: tuple[JsonObject, ...]
    # The Markdown file of each skill, command and subagent, by its path.
    documents: Mapping[str, DocumentKind]
    handlers: tuple[PluginHandler, ...]
    # The paths of the files that declare hooks or servers and nothing else.
    handler_files: frozenset[str]

    def skill_folder_of(self, path: str) -> str:
        """Return the folder of the skill that holds this file, with a closing slash, or an empty string."""
        folders = (posixpath.dirname(one) + "/" for one, kind in self.documents.items() if kind == "skill")
        return max((folder for folder in folders if path.startswith(folder)), key=len, default="")


def read_plugin(files: Mapping[str, bytes]) -> Plugin:
    """Raises MalformedFile."""
    manifests = tuple(read_object(path, files[path]) for path in MANIFESTS if path in files)
    names = [manifest.text("name", required=True) for manifest in manifests]
    documents: dict[str, DocumentKind] = {}
    keys: dict[DocumentKind, str] = {"subagent": "agents", "command": "commands", "skill": "skills"}
    for kind, key in keys.items():
        places = [key, *(place for manifest in manifests for place in _places(manifest, key, files))]
        inside = (path for path in files if any(is_within(path, place) for place in places))
        documents |= {path: kind for path in inside if _is_document(path, kind)}
    handlers: list[PluginHandler] = []
    handler_files: set[str] = set()
    readers: tuple[tuple[str, str, Callable[[JsonObject], Iterator[PluginHandler]]], ...] = (
        ("hooks", HOOKS_FILE, hooks_of),
        ("mcpServers", ".mcp.json", servers_of),
    )
    for key, default, read in readers:
        declared = (place for manifest in manifests for place in _places(manifest, key, files))
        paths = [path for path in dict.fromkeys([default, *declared]) if path in files and path.endswith(".json")]
        inline = (one for manifest in manifests for one in _entries(manifest, key) if isinstance(one, JsonObject))
        for document in (*(read_object(path, files[path]) for path in paths), *inline):
            handlers += read(document)
        handler_files.update(paths)
    if len(handlers) > _MOST_HANDLERS:
        last = handlers[-1]
        raise MalformedFile(
            last.path, last.lines[0], f"a plugin may have {_MOST_HANDLERS} hooks and servers. Merge some"
        )
    return Plugin(
        names[0] if names else "",
        manifests,
        dict(sorted(documents.items())),
        tuple(dict.fromkeys(handlers)),
        frozenset(handler_files),
    )


def is_within(path: str, place: str) -> bool:
    return place in (".", path) or path.startswith(f"{place}/")


def _is_document(path: str, kind: DocumentKind) -> bool:
    name = posixpath.basename(path).lower()
    return name == bundle.MANIFEST.lower() if kind == "skill" else name.endswith(".md")


def _entries(manifest: JsonObject, key: str) -> list[object]:
    value = manifest.fields.get(key)
    return value if isinstance(value, list) else [] if value is None else [value]


def _places(manifest: JsonObject, key: str, files: Mapping[str, bytes]) -> Iterator[str]:
    """Yield the files and folders that the manifest names under this key."""
    for entry in _entries(manifest, key):
        if isinstance(entry, JsonObject):
            continue
        if not isinstance(entry, str):
            raise manifest.fault(key, f"`{key}` must be a path, an object or a list of those")
        place = posixpath.normpath(entry.removeprefix("${CLAUDE_PLUGIN_ROOT}/"))
        is_outside = place.startswith("/") or place.split("/")[0] == ".."
        # Git keeps no empty folder, so a folder of skills or commands may be absent.
        if is_outside or (key in ("hooks", "mcpServers") and place not in files):
            problem = f"`{key}` names {entry[:80]!r}, which is not a file of the plugin"
            raise manifest.fault(key, f"{problem}. Give a path from the plugin's folder, starting with ./")
        yield place
