"""Finds the plugins of a git tree, and reads what their manifests and marketplaces declare."""

import contextlib
import json
import posixpath
import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from skill_oracle.clients.gate.links import LinkedTree, join
from skill_oracle.proto.plugin_layout import DEFAULT_PLACES, DESCRIPTIVE_KEYS, PROMPT_PLACES

# Claude Code keeps these in .claude-plugin and Codex in .codex-plugin. Other agents follow that pattern.
_MANIFEST = re.compile(r"(?:(.*)/)?(?:\.[a-z]+-plugin|\.agents/plugins)/(plugin|marketplace)\.json", re.S | re.I)
# A plugin needs no manifest. Only plugins have this file, so it also marks a folder as a plugin.
_HOOKS = re.compile(r"(?:(.*)/)?hooks/hooks\.json", re.S)
_PROMPT_KEYS = {"commands": "command", "agents": "agent", "outputStyles": "output style", "rules": "rule"}
PROMPT_KINDS = frozenset(PROMPT_PLACES.values())


class Plugins:
    """The plugins of one tree."""

    def __init__(self, tree: LinkedTree) -> None:
        self._tree = tree
        # This maps each plugin's folder to the parts of its manifests and marketplace entries that may run something.
        self.declarations = defaultdict[str, list[dict[str, Any]]](list)
        # This maps each manifest and marketplace to the part that may run something, or to None if it is unreadable.
        self.manifests: dict[str, dict[str, Any] | None] = {}
        # The plugins to which a marketplace's entry adds something that may run.
        self.extended: set[str] = set()
        for path in self._paths():
            if found := _HOOKS.fullmatch(path):
                self.declarations.setdefault(found[1] or ".", [])
            elif found := _MANIFEST.fullmatch(path):
                folder, document = found[1] or ".", self._read(path)
                if found[2].lower() == "plugin":
                    self.manifests[path] = document and _active(document)
                    self.declarations[folder].append(self.manifests[path] or {})
                else:
                    self.manifests[path] = document and self._marketplace(folder, document)

    def components(self, folder: str) -> dict[str, str]:
        """The files and folders that an agent loads, by path from the plugin's folder, each with its kind."""
        places = dict(DEFAULT_PLACES)
        for key, value in (pair for declared in self.declarations[folder] for pair in declared.items()):
            for text in strings(value):
                if (place := posixpath.normpath(text)) != "." or key in _PROMPT_KEYS:
                    places[place] = _PROMPT_KEYS.get(key) or DEFAULT_PLACES.get(key) or "declared file"
        return places

    def _paths(self) -> Iterator[str]:
        """Yield every path of the tree, and also the paths inside a manifest folder that is a link."""
        for path in self._tree.files:
            yield path
            if re.search(r"(?:-plugin|\.agents/plugins)$", path) and not (target := self._tree.resolve(path)).fault:
                yield from (f"{path}/{name}" for name in self._tree.folders.get(target.path, ()))

    def _read(self, path: str) -> dict[str, Any] | None:
        target = self._tree.resolve(path)
        if not target.fault and target.path in self._tree.files:
            for _, content in self._tree.repository.contents({target.path: self._tree.files[target.path]}):
                with contextlib.suppress(ValueError, RecursionError):
                    return document if isinstance(document := json.loads(content), dict) else None
        return None

    def _marketplace(self, folder: str, document: dict[str, Any]) -> dict[str, Any]:
        """Return the parts of a marketplace that may run something. An entry that only names a local folder is none."""
        entries, metadata = document.get("plugins"), document.get("metadata")
        if not isinstance(entries, list) or not all(isinstance(entry, dict) for entry in entries):
            return _active(document)
        prefix = metadata.get("pluginRoot") if isinstance(metadata, dict) else None
        active = {key: value for key, value in _active(document).items() if key not in ("plugins", "metadata")}
        for entry in entries:
            declared, roots = _active(entry), self._local(folder, prefix, entry.get("source"))
            if roots:
                del declared["source"]
            for root in roots:
                self.declarations[root].append(declared)
            if declared:
                self.extended.update(roots)
                # The key is the entry's whole content, so that removing or reordering entries adds no new key.
                active[json.dumps([roots, declared], sort_keys=True)] = declared
        return active

    def _local(self, folder: str, prefix: object, source: object) -> list[str]:
        if isinstance(source, dict) and source.get("source") in ("local", "url") and len(source) == 2:
            source = source.get("path", source.get("url"))
        if not isinstance(source, str) or ":" in source:
            return []
        starts = [folder, join(folder, prefix)] if isinstance(prefix, str) else [folder]
        targets = (self._tree.resolve(join(start, source)) for start in starts)
        return [target.path for target in targets if not target.fault and target.path in self._tree.folders]


def is_marketplace(path: str) -> bool:
    return path.lower().endswith("/marketplace.json")


def _active(document: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in document.items() if key not in DESCRIPTIVE_KEYS}


def strings(value: object) -> Iterator[str]:
    """Every string among the values of a JSON document."""
    pending = [value]
    while pending:
        if isinstance(one := pending.pop(), str):
            yield one
        elif isinstance(one, dict | list):
            pending += reversed(one.values() if isinstance(one, dict) else one)
