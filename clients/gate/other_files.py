"""Finds the changed files that an agent loads or runs, but that are in no skill."""

import dataclasses
import itertools
import posixpath
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import Literal, NamedTuple

from skill_oracle.clients.gate.changes import Comparison
from skill_oracle.clients.gate.file_kinds import (
    INERT,
    INSTRUCTIONS,
    PROJECT_SETTINGS,
    is_document,
    is_script,
    is_text_for_a_model,
    is_unused,
    is_version_bump,
    runs_when_loaded,
    texts_of,
)
from skill_oracle.clients.gate.links import LinkedTree, LinkTarget, parent
from skill_oracle.clients.gate.plugins import PROMPT_KINDS, Plugins, is_marketplace, strings
from skill_oracle.clients.gate.references import ReferenceFinder
from skill_oracle.clients.gate.repository import EXECUTABLE, LINK
from skill_oracle.clients.gate.versions import Version

# An `unjudged` file is only listed, while `prose` and `code` count as not exercised. The mildest kind comes first.
FileKind = Literal["unjudged", "prose", "code"]
_KINDS: tuple[FileKind, ...] = ("unjudged", "prose", "code")


@dataclass(frozen=True)
class OtherFile:
    """A changed file that no skill's own trials run."""

    path: str
    change: Literal["added", "changed", "deleted"]
    kind: FileKind
    reason: str
    # The folders of the plugins and skills that use it. The empty string stands for a marketplace.
    users: frozenset[str] = frozenset()
    # This is false if it is only known to lie in a plugin's folder.
    is_named: bool = True


class _Use(NamedTuple):
    target: LinkTarget
    kind: FileKind
    reason: str
    user: str = ""
    is_named: bool = True


class _ReferringFile(NamedTuple):
    """A text that may name other files."""

    path: str
    # Its relative paths are looked up from this folder as well as from the file's own folder.
    folder: str
    # This is true for a plugin's hook or server, and for a file that one of them names.
    is_plugin_code: bool
    # This is true for a skill's file, and false for a file that is run or read from outside any skill.
    in_skill: bool = False


def find(comparison: Comparison) -> list[OtherFile]:
    base, now = comparison.base, comparison.now
    changed = comparison.touched & comparison.own
    if not changed:
        return []
    plugins, earlier = Plugins(now), Plugins(base)
    uses = _Uses(comparison, plugins, earlier)
    # When a folder becomes a plugin, its unchanged files start to run, so they count as changed.
    new_folders = plugins.declarations.keys() - earlier.declarations.keys()
    for fork in comparison.forks if new_folders else ():
        new_folders -= Plugins(fork).declarations.keys()
    found = [(path, use) for use in uses.all() for path in changed.intersection((use.target.path, *use.target.links))]
    found += ((use.target.path, use) for folder in new_folders for use in uses.components(folder))
    files, by_path = {}, defaultdict[str, list[_Use]](list)
    for path, use in sorted(found, key=lambda pair: _KINDS.index(pair[1].kind), reverse=True):
        by_path[path].append(use)
    for path, (use, *others) in by_path.items():
        if path in now.files and not is_version_bump(path, base, now):
            file = OtherFile(path, "changed" if path in base.files else "added", use.kind, use.reason)
            files[path] = _with_users(file, [use, *others])
    if deleted := changed - now.files.keys():
        before = _Uses(comparison.reversed(), earlier, plugins)
        loaded = defaultdict[str, list[_Use]](list)
        for use in (*before.loaded(), *before.shared()):
            loaded[use.target.path].append(use)
        for path in deleted & loaded.keys():
            file = OtherFile(path, "deleted", "unjudged", "It was deleted, and no trial shows what that changes.")
            files[path] = _with_users(file, loaded[path])
    return [files[path] for path in sorted(files)]


def _with_users(file: OtherFile, uses: list[_Use]) -> OtherFile:
    judged = [use for use in uses if use.kind != "unjudged"]
    return dataclasses.replace(
        file, users=frozenset(use.user for use in judged), is_named=any(use.is_named for use in judged)
    )


class _Uses:
    """Finds the files outside the skills that agents load or run from the newer tree."""

    def __init__(self, comparison: Comparison, plugins: Plugins, earlier: Plugins) -> None:
        self._tree, self._skills, self._plugins, self._earlier = comparison.now, comparison.new, plugins, earlier
        self._changed = comparison.touched & comparison.own
        # For each skill, the files in its own folder, and the linked files elsewhere that its trials cover.
        self._kept = {folder: _kept(self._tree, version) for folder, version in self._skills.items()}
        self._linked = {folder: _linked(version) - self._kept[folder] for folder, version in self._skills.items()}
        self._in_skills = set[str]().union(*self._kept.values())
        self._contents = {folder: self._tree.contents(folder).files for folder in plugins.declarations}
        self._in_plugins = {target.path for files in self._contents.values() for target in files.values()}

    def all(self) -> Iterator[_Use]:
        """Yield every use. If a file has two uses of the same kind, the reason of the first is reported."""
        return itertools.chain(self.loaded(), self._named(), self.shared())

    def shared(self) -> Iterator[_Use]:
        covered = self._in_skills.union(*self._linked.values())
        tasks = {parent(path) for path in self._tree.files if posixpath.basename(path) == "task.toml"}
        for folder, files in self._contents.items():
            for name, target in files.items():
                is_task = not tasks.isdisjoint(map(str, PurePosixPath(target.path).parents[:-1]))
                is_manifest = posixpath.normpath(f"{folder}/{name}") in self._plugins.manifests
                if not (target.path in covered or is_task or is_manifest or is_unused(name)):
                    reason = f"It is a shared file of {_plugin(folder)}, which no trial runs."
                    yield _Use(target, "code", reason, folder, is_named=False)

    def loaded(self) -> Iterator[_Use]:
        yield from self._manifests()
        for folder in self._contents:
            yield from self.components(folder)
        for path in self._tree.files.keys() - self._in_skills:
            if INSTRUCTIONS.fullmatch(path) or PROJECT_SETTINGS.fullmatch(path):
                reason = "It instructs agents that work in this repository. The gate judges only skills."
                yield _Use(self._tree.resolve(path), "unjudged", reason)

    def components(self, folder: str) -> Iterator[_Use]:
        places, found = self._plugins.components(folder), {}
        for name, target in self._contents[folder].items():
            kind = next((places[one] for one in (name, *map(str, PurePosixPath(name).parents)) if one in places), "")
            is_about_it = name not in places and (INERT.fullmatch(name) or name.lower().endswith("/readme.md"))
            is_prompt = kind in PROMPT_KINDS and name.lower().endswith((".md", ".mdc"))
            if kind and (is_prompt or not is_about_it or kind == "program"):
                found[target] = kind, is_prompt
        prompts = texts_of(self._tree, [target.path for target, (_, is_prompt) in found.items() if is_prompt])
        for target, (kind, is_prompt) in found.items():
            what = f"It belongs to {_plugin(folder)} as {'an' if kind[0] in 'aeiou' else 'a'} {kind}"
            if target.fault:
                yield _Use(target, "code", target.fault, folder)
            elif not is_prompt:
                yield _Use(target, "code", f"{what}, which no trial runs.", folder)
            elif runs_when_loaded(prompts.get(target.path, "")):
                yield _Use(target, "code", f"{what} with load-time commands or hooks, which no trial runs.", folder)
            else:
                yield _Use(target, "prose", f"{what}, which no model reads in a trial.", folder)

    def _manifests(self) -> Iterator[_Use]:
        for path, active in self._plugins.manifests.items():
            target, before = self._tree.resolve(path), self._earlier.manifests.get(path) or {}
            user = "" if is_marketplace(path) else parent(parent(path))
            if active is None:
                yield _Use(target, "code", target.fault or "This manifest cannot be read as a JSON object.", user)
            elif is_marketplace(path):
                if any(key not in before or before[key] != value for key, value in active.items()):
                    yield _Use(target, "code", "It changes where a plugin comes from or what it runs.")
            elif keys := sorted(key for key in {*active, *before} if active.get(key) != before.get(key)):
                yield _Use(target, "code", f"It changes the plugin's {', '.join(keys)}, which no trial runs.", user)

    def _named(self) -> Iterator[_Use]:
        """Yield the files that skills and plugins name, and then the files that those name, and so on."""
        links = {path for path, file in self._tree.files.items() if file.mode == LINK}
        unneeded = {path for path in self._changed if INERT.fullmatch(path) or is_document(path)}
        # Reading every skill takes seconds, so skip that if the skills' own trials cover the whole change, as is usual.
        is_covered = self._changed <= self._in_skills and not any(map(INERT.fullmatch, unneeded))
        finder = ReferenceFinder(self._tree, (self._tree.files.keys() - self._in_skills) | links | unneeded)
        waiting = {
            _ReferringFile(path, folder, False, True)
            for folder, version in self._skills.items()
            for name, path in version.sources.items()
            if not (is_covered or INERT.fullmatch(name))
        }
        declared = {}
        for folder in self._contents:
            paths = (component.target.path for component in self.components(folder))
            waiting |= {_ReferringFile(path, folder, not is_text_for_a_model(path)) for path in paths}
            manifest = _ReferringFile(f"the manifest of {_plugin(folder)}", folder, True)
            declared[manifest.path] = "\n".join(strings(self._plugins.declarations[folder]))
            waiting.add(manifest)
        seen: set[_ReferringFile] = set()
        while readers := sorted(waiting - seen):
            seen |= waiting
            texts = declared | texts_of(self._tree, [reader.path for reader in readers])
            for reader in readers:
                own = [reader.folder] if reader.path in declared else [parent(reader.path), reader.folder]
                above = map(str, PurePosixPath(reader.folder, "_").parents)
                roots = [folder for folder in above if folder in self._contents or folder == "."]
                text = texts.get(reader.path, "")
                for target, runs, anchored in finder.find(reader.path, text, own, roots, reader.is_plugin_code):
                    if use := self._use(reader, target, runs, anchored):
                        yield use._replace(user=reader.folder)
                        if use.kind != "unjudged":
                            waiting.add(_ReferringFile(target.path, reader.folder, reader.is_plugin_code))

    def _use(self, reader: _ReferringFile, target: LinkTarget, runs: bool, anchored: bool) -> _Use | None:
        path = target.path
        is_prose = is_document(path)
        by_code = reader.is_plugin_code and (anchored or path in self._in_plugins)
        if path in self._plugins.manifests and not runs:
            return None
        if reader.in_skill and (path in self._kept[reader.folder] or path in self._linked[reader.folder]):
            return None
        # A skill's own trials cover its files, except when a document or an inert file of the skill is used as code.
        if path in self._in_skills and not (
            (runs and is_prose) or (INERT.fullmatch(path) and (runs or (by_code and anchored)))
        ):
            return None
        reason = f"It is {'run' if runs else 'named'} by {reader.path}, and no trial has it."
        # A skill's script may import another, or run it through a variable, with no command before its name.
        is_program = is_script(path) or self._tree.files[path].mode == EXECUTABLE
        by_script = (is_program or not reader.in_skill) and not is_text_for_a_model(reader.path)
        if runs or (by_script and anchored and not is_prose):
            return _Use(target, "code", reason)
        if INSTRUCTIONS.fullmatch(path):
            return None
        if by_code or path in self._in_plugins:
            return _Use(target, "prose" if is_prose and not by_code else "code", reason)
        return _Use(target, "unjudged", reason) if anchored else None


def _plugin(folder: str) -> str:
    return "the plugin at the repository's root" if folder == "." else f"the plugin {folder}"


def _kept(tree: LinkedTree, version: Version) -> set[str]:
    folder = tree.resolve(version.folder).path
    return {path for path in version.files if folder == "." or path.startswith(f"{folder}/")}


def _linked(version: Version) -> set[str]:
    """Return the linked files that the skill's trials cover. A script linked as a licence or a document is not one."""
    return {
        path
        for name, path in version.sources.items()
        if not INERT.fullmatch(name) and is_document(name) == is_document(path)
    }
