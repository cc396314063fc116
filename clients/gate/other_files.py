"""Finds the changed files that an agent loads or runs, but that are in no skill and so in no trial."""

import itertools
import json
import posixpath
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import Literal, NamedTuple

from skill_oracle.clients.gate.changes import Comparison
from skill_oracle.clients.gate.links import LinkedTree, LinkTarget, parent
from skill_oracle.clients.gate.plugins import PROMPT_KINDS, Plugins, is_marketplace, strings
from skill_oracle.clients.gate.references import ReferenceFinder, is_text_for_a_model
from skill_oracle.clients.gate.repository import LINK

# A file that is `unjudged` is only named. The others are not exercised. The mildest comes first.
FileKind = Literal["unjudged", "prose", "code"]
_KINDS: tuple[FileKind, ...] = ("unjudged", "prose", "code")

_INSTRUCTIONS = re.compile(r"(?:.*/)?(?:AGENTS|CLAUDE|GEMINI)(?:\.local|\.override)?\.md", re.S | re.I)
_PROJECT_SETTINGS = re.compile(
    r"(?:.*/)?(?:\.mcp\.json|\.claude/(?:settings.*\.json|(?:commands|agents|hooks|rules)/.*)|\.codex/[^/]*)", re.S
)
# The oracle needs no trial for files like these in a skill, unless the skill's own code names them.
_INERT = re.compile(
    r"""(?:.*/)?(?:(?:licen[cs]e|notice|copying|third.party.notices)(?:[-_][\w.-]*)?(?<!\.sh)(?<!\.py)(?<!\.js)
    (?:\.md|\.txt)?|evals/.*|.*\.(?:png|jpe?g|gif|svg|ico|webp|avif|ttf|otf|woff2?|sig|asc))""",
    re.S | re.I | re.X,
)
# What a plugin's maintainers use, and no agent loads.
_DEVELOPMENT = re.compile(
    r"""(?:.*/)?(?:(?:\.github|\.gitlab|\.circleci|\.buildkite|\.devcontainer|\.vscode|\.idea|\.changeset|docs?|tests?|
    __tests__)/.*|readme|changelog|authors|codeowners|version|jenkinsfile|citation\.cff|skill-oracle\.toml|
    azure-pipelines\.ya?ml|renovate\.json5?|\.(?:git(?:ignore|attributes|keep|lab-ci\.ya?ml)|travis\.yml|editorconfig|
    mailmap|(?:npm|docker)ignore|pre-commit-config\.yaml|version-bump\.json|release-please-manifest\.json|
    (?:prettier|eslint|markdownlint|yamllint|shellcheck)[\w.-]*))""",
    re.S | re.I | re.X,
)
_REQUIREMENTS = re.compile(r"(?:requirements|constraints)[^/]*\.txt$|requirements/|CMakeLists\.txt$")
# A key with an escape in it could spell `hooks`.
_ACTIVE_KEY = re.compile(r"""(?:^|[{,?])[ \t]*["']?(?:hooks|mcp_?servers|[\w-]*\\[\w\\]*)["']?\s*:""", re.M | re.I)
_VERSION = re.compile(r"""(?m)^(version *[=:] *["']?)\d[\w.+-]*""")


@dataclass(frozen=True)
class OtherFile:
    """A changed file that no trial runs."""

    path: str
    change: Literal["added", "changed", "deleted"]
    kind: FileKind
    reason: str


class _Use(NamedTuple):
    target: LinkTarget
    kind: FileKind
    reason: str


class _Reader(NamedTuple):
    """A text that may name other files."""

    path: str
    # The folder that its relative paths start from, beside its own.
    folder: str
    # A hook or a server, or a file that one of them names.
    is_plugin_code: bool
    # A skill's, or else one that is run or read from outside any skill.
    in_skill: bool = False


def find(comparison: Comparison) -> list[OtherFile]:
    base, now = comparison.base, comparison.now
    changed = comparison.touched & comparison.own
    if not changed:
        return []
    plugins, earlier = Plugins(now), Plugins(base)
    uses = _Uses(comparison, plugins, earlier)
    # What a folder already held starts to run when the folder becomes a plugin.
    new_folders = plugins.declarations.keys() - earlier.declarations.keys()
    for fork in comparison.forks if new_folders else ():
        new_folders -= Plugins(fork).declarations.keys()
    found = [(path, use) for use in uses.all() for path in changed.intersection((use.target.path, *use.target.links))]
    found += ((use.target.path, use) for folder in new_folders for use in uses.components(folder))
    files = {}
    for path, use in sorted(found, key=lambda pair: _KINDS.index(pair[1].kind), reverse=True):
        if path in now.files and path not in files and not _is_version_bump(path, base, now):
            files[path] = OtherFile(path, "changed" if path in base.files else "added", use.kind, use.reason)
    if deleted := changed - now.files.keys():
        before = _Uses(comparison.reversed(), earlier, plugins)
        loaded = {use.target.path for use in (*before.loaded(), *before.shared())}
        for path in deleted & loaded:
            files[path] = OtherFile(
                path, "deleted", "unjudged", "It was deleted, and no trial shows what that changes."
            )
    return [files[path] for path in sorted(files)]


class _Uses:
    """All that agents load or run from the newer tree, apart from the skills."""

    def __init__(self, comparison: Comparison, plugins: Plugins, earlier: Plugins) -> None:
        self._tree, self._skills, self._plugins, self._earlier = comparison.now, comparison.new, plugins, earlier
        self._changed = comparison.touched & comparison.own
        self._in_skills = {path for version in self._skills.values() for path in version.files}
        self._contents = {folder: self._tree.contents(folder).files for folder in plugins.declarations}
        self._in_plugins = {target.path for files in self._contents.values() for target in files.values()}

    def all(self) -> Iterator[_Use]:
        """Of two uses of one kind, the first gives the reason."""
        return itertools.chain(self.loaded(), self._named(), self.shared())

    def shared(self) -> Iterator[_Use]:
        tasks = {parent(path) for path in self._tree.files if posixpath.basename(path) == "task.toml"}
        for folder, files in self._contents.items():
            for name, target in files.items():
                is_task = not tasks.isdisjoint(map(str, PurePosixPath(target.path).parents[:-1]))
                is_manifest = posixpath.normpath(f"{folder}/{name}") in self._plugins.manifests
                if not (target.path in self._in_skills or is_task or is_manifest or _is_unused(name)):
                    yield _Use(target, "code", f"It is a shared file of {_plugin(folder)}, which no trial runs.")

    def loaded(self) -> Iterator[_Use]:
        yield from self._manifests()
        for folder in self._contents:
            yield from self.components(folder)
        for path in self._tree.files.keys() - self._in_skills:
            if _INSTRUCTIONS.fullmatch(path) or _PROJECT_SETTINGS.fullmatch(path):
                reason = "It instructs agents that work in this repository. The gate judges only skills."
                yield _Use(self._tree.resolve(path), "unjudged", reason)

    def components(self, folder: str) -> Iterator[_Use]:
        places, found = self._plugins.components(folder), {}
        for name, target in self._contents[folder].items():
            kind = next((places[one] for one in (name, *map(str, PurePosixPath(name).parents)) if one in places), "")
            is_about_it = name not in places and (_INERT.fullmatch(name) or name.lower().endswith("/readme.md"))
            is_prompt = kind in PROMPT_KINDS and name.lower().endswith((".md", ".mdc"))
            if kind and (is_prompt or not is_about_it or kind == "program"):
                found[target] = kind, is_prompt
        prompts = _texts(self._tree, [target.path for target, (_, is_prompt) in found.items() if is_prompt])
        for target, (kind, is_prompt) in found.items():
            what = f"It belongs to {_plugin(folder)} as {'an' if kind[0] in 'aeiou' else 'a'} {kind}"
            if target.fault:
                yield _Use(target, "code", target.fault)
            elif not is_prompt:
                yield _Use(target, "code", f"{what}, which no trial runs.")
            elif _runs_when_loaded(prompts.get(target.path, "")):
                yield _Use(target, "code", f"{what} with load-time commands or hooks, which no trial runs.")
            else:
                yield _Use(target, "prose", f"{what}, which no model reads in a trial.")

    def _manifests(self) -> Iterator[_Use]:
        for path, active in self._plugins.manifests.items():
            target, before = self._tree.resolve(path), self._earlier.manifests.get(path) or {}
            if active is None:
                yield _Use(target, "code", target.fault or "This manifest cannot be read as a JSON object.")
            elif is_marketplace(path):
                if any(key not in before or before[key] != value for key, value in active.items()):
                    yield _Use(target, "code", "It changes where a plugin comes from or what it runs.")
            elif keys := sorted(key for key in {*active, *before} if active.get(key) != before.get(key)):
                yield _Use(target, "code", f"It changes the plugin's {', '.join(keys)}, which no trial runs.")

    def _named(self) -> Iterator[_Use]:
        """The files that skills and plugins name, and those that these name in turn."""
        links = {path for path, file in self._tree.files.items() if file.mode == LINK}
        inert = {path for path in self._changed if _INERT.fullmatch(path)}
        if not inert and self._changed <= self._in_skills:
            return
        finder = ReferenceFinder(self._tree, (self._tree.files.keys() - self._in_skills) | links | inert)
        waiting = {
            _Reader(path, folder, False, True)
            for folder, version in self._skills.items()
            for name, path in version.sources.items()
            if not _INERT.fullmatch(name)
        }
        declared = {}
        for folder in self._contents:
            paths = (component.target.path for component in self.components(folder))
            waiting |= {_Reader(path, folder, not is_text_for_a_model(path)) for path in paths}
            manifest = _Reader(f"the manifest of {_plugin(folder)}", folder, True)
            declared[manifest.path] = "\n".join(strings(self._plugins.declarations[folder]))
            waiting.add(manifest)
        seen: set[_Reader] = set()
        while readers := sorted(waiting - seen):
            seen |= waiting
            texts = declared | _texts(self._tree, [reader.path for reader in readers])
            for reader in readers:
                own = [reader.folder] if reader.path in declared else [parent(reader.path), reader.folder]
                above = map(str, PurePosixPath(reader.folder, "_").parents)
                roots = [folder for folder in above if folder in self._contents or folder == "."]
                text = texts.get(reader.path, "")
                for target, runs, anchored in finder.find(reader.path, text, own, roots, reader.is_plugin_code):
                    if use := self._use(reader, target, runs, anchored):
                        yield use
                        if use.kind != "unjudged":
                            waiting.add(_Reader(target.path, reader.folder, reader.is_plugin_code))

    def _use(self, reader: _Reader, target: LinkTarget, runs: bool, anchored: bool) -> _Use | None:
        path = target.path
        if reader.in_skill and path in self._skills[reader.folder].files:
            return None
        # A skill's own trials cover its files, except for those that its own code does not need.
        if path in self._in_skills and not (_INERT.fullmatch(path) and (runs or (reader.is_plugin_code and anchored))):
            return None
        reason = f"It is {'run' if runs else 'named'} by {reader.path}, and no trial has it."
        is_prose = is_text_for_a_model(path) and not _REQUIREMENTS.search(path)
        by_script = not reader.in_skill and not is_text_for_a_model(reader.path)
        if runs or reader.is_plugin_code or (by_script and anchored and not is_prose):
            return _Use(target, "code", reason)
        if path in self._in_plugins:
            return _Use(target, "prose" if is_prose else "code", reason)
        return _Use(target, "unjudged", reason) if anchored else None


def _plugin(folder: str) -> str:
    return "the plugin at the repository's root" if folder == "." else f"the plugin {folder}"


def _is_unused(name: str) -> bool:
    is_document = is_text_for_a_model(name) and not _REQUIREMENTS.search(name)
    return bool(is_document or _INERT.fullmatch(name) or _DEVELOPMENT.fullmatch(name))


def _texts(tree: LinkedTree, paths: list[str]) -> dict[str, str]:
    contents = tree.repository.contents({path: tree.files[path] for path in paths if path in tree.files})
    return {path: content.decode(json.detect_encoding(content), "replace") for path, content in contents}


def _runs_when_loaded(markdown: str) -> bool:
    front_matter = re.match(r"\s*---.*?(?:^---|\Z)", markdown, re.S | re.M)
    return bool(
        re.search(r"(?<![\w`])!`|(?:```|~~~) *!", markdown)
        or _ACTIVE_KEY.search(front_matter[0] if front_matter else "")
    )


def _is_version_bump(path: str, base: LinkedTree, now: LinkedTree) -> bool:
    """Whether only the package's own version differs. The version of a dependency is not that."""
    if path not in base.files or base.files[path].mode != now.files[path].mode or base.files[path] == now.files[path]:
        return False
    old, new = (_texts(tree, [path]).get(path, "") for tree in (base, now))
    if posixpath.basename(path) in ("pyproject.toml", "Cargo.toml"):
        return _VERSION.sub(r"\1", old, count=1) == _VERSION.sub(r"\1", new, count=1)
    try:
        return path.endswith(".json") and _without_version(old) == _without_version(new)
    except (ValueError, RecursionError, AttributeError):
        return False


def _without_version(text: str) -> Mapping[str, object]:
    document: dict[str, dict[str, dict[str, object]]] = json.loads(text)
    # npm's lock file repeats the version under the name "".
    for table in (document, document.get("packages", {}).get("", {})):
        if re.fullmatch(r"v?\d[\w.+-]*", str(table.get("version"))):
            del table["version"]
    return document
