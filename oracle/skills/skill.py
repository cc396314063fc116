"""A skill as the oracle understands it: its files, its declaration and its prose."""

import contextlib
import dataclasses
import json
import posixpath
import re
import shlex
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from skill_oracle.oracle.skills.front_matter import Manifest
from skill_oracle.oracle.skills.json_objects import MalformedFile
from skill_oracle.oracle.skills.permissions import Declaration, host_pattern, path_pattern, secret_entry
from skill_oracle.oracle.skills.plugin import Plugin, read_plugin
from skill_oracle.oracle.skills.plugin_declaration import joined
from skill_oracle.oracle.skills.plugin_use import is_script, used_files
from skill_oracle.proto import bundle, plugin_layout
from skill_oracle.proto.errors import BadInput
from skill_oracle.v1.skill_pb2 import Skill, SkillFile

_KEYS = ("entrypoint", "hosts", "paths", "commands", "secrets")
_TOOL = re.compile(r"[^\s,(]+(?:\((?:[^()]|\([^()]*\))*+\)?)?")
_PROSE_SUFFIXES = (".md", ".markdown", ".mdx", ".rst", ".txt")
# These fields are not prose. Each either tells an agent nothing about what to do, or is compared by the permissions
# precheck.
NOT_PROSE = ("name", "license", "version", "metadata", "allowed-tools", "entrypoint")
_MOST_ENTRIES = 256
_NAMELESS = "skill"
_DECLARING_LINE = re.compile(rf"""^[ \t]*["']?oracle\.({"|".join(_KEYS)})["']?[ \t]*[:=]""", re.I | re.MULTILINE)
_ACTIVE_FIELD = re.compile(r"""^["']?(?:allowed-tools|hooks|<<)["']?[ \t]*:""", re.MULTILINE)
_SPACES = bytes.maketrans(b"\t\n\v\f\r", b"     ")
_CURLY_QUOTED = re.compile(r"[\u2018-\u201f](.*)[\u2018-\u201f]")


@dataclass(frozen=True)
class PluginPlace:
    """Where a skill, command or subagent is in its plugin."""

    plugin_name: str
    # The path of its Markdown file.
    path: str
    # The folder from which its relative paths start. It is empty for a command or subagent, which has none of its own.
    folder: str
    number: int
    # The paths of the plugin's scripts that are in no skill.
    shared_scripts: tuple[str, ...]


@dataclass(frozen=True)
class ParsedSkill:
    """A skill's files, with the name and the declaration that were read from its SKILL.md.

    A plugin is judged as one skill. Its `manifest` holds its name and description, and lists its documents.
    """

    digest: str
    skill: Skill
    # The name is normalised, so it is safe to use as a folder's name.
    name: str
    manifest: Manifest
    declaration: Declaration
    plugin: Plugin | None = None
    # This is set for each of a plugin's `documents`.
    place: PluginPlace | None = None

    @cached_property
    def documents(self) -> dict[str, "ParsedSkill"]:
        """A plugin's skills, commands and subagents, each as a skill of its own, by the path of its Markdown file."""
        present = {file.path for file in self.skill.files}
        paths = [path for path in self.plugin.documents if path in present] if self.plugin else []
        return {path: _document(self, path, number) for number, path in enumerate(paths, 1)}

    @cached_property
    def shared_scripts(self) -> tuple[str, ...]:
        """The paths of a plugin's scripts that are in none of its skills."""
        outside = (file for file in self.skill.files if self.plugin and not self.plugin.skill_folder_of(file.path))
        return tuple(file.path for file in outside if is_script(file.path, file.content))

    @cached_property
    def used(self) -> frozenset[str]:
        """The paths of the files that some part of a plugin may use. A skill may use all of its own."""
        files = {file.path: file.content for file in self.skill.files}
        return used_files(self.plugin, files) if self.plugin else frozenset(files)

    def prose(self) -> object:
        """Return the text that only an agent with a model would act on.

        The result is equal for two skills whose prose differs only in white space.
        """
        manifest = bundle.manifest(self.skill).path
        sections = {name: text.split() for name, text in self.manifest.sections().items() if name not in NOT_PROSE}
        documents = {
            file.path: _single_spaced(file.content)
            for file in self.skill.files
            if file.path != manifest and file.path.lower().endswith(_PROSE_SUFFIXES)
        }
        return self.manifest.body.split(), sections, documents


def _single_spaced(data: bytes) -> bytes:
    """Collapse white space. Splitting the data into words would take over ten times the memory."""
    data = data.translate(_SPACES)
    while b"  " in data:
        data = data.replace(b"  ", b" ")
    return data.strip()


def plain_skill_name(given: str) -> str:
    return re.sub(r"[^a-z0-9]+", "-", given.lower())[:64].strip("-")


def in_words(name: str) -> str:
    """Return the words that follow "the" when a message names a skill, such as "skill pdf"."""
    return "skill" if name == _NAMELESS else f"skill {name}"


def parse(skill: Skill, label: str) -> ParsedSkill:
    if plugin_layout.marker([file.path for file in skill.files]):
        return _parse_plugin(skill, label)
    return _parse_skill(skill, label)


def _parse_plugin(skill: Skill, label: str) -> ParsedSkill:
    try:
        plugin = read_plugin({file.path: file.content for file in skill.files})
        described = {key: one.text(key) for one in plugin.manifests[:1] for key in ("name", "description")}
        front = "".join(f"{key}: {json.dumps(text, ensure_ascii=False)}\n" for key, text in described.items())
        listing = "".join(f"- the {kind} {path}\n" for path, kind in plugin.documents.items())
        manifest = Manifest(
            front, listing and f"This is a plugin. Read and follow those of its parts that apply:\n{listing}"
        )
        name = plain_skill_name(plugin.name) or "plugin"
        parsed = ParsedSkill(bundle.digest(skill), skill, name, manifest, Declaration(), plugin)
        parts = {path: document.declaration for path, document in parsed.documents.items()}
        return dataclasses.replace(parsed, declaration=joined(plugin, _manifest_declaration(plugin), parts))
    except (MalformedFile, BadInput) as error:
        raise BadInput(f"{label}/{str(error).rstrip('.')}.") from None


def _manifest_declaration(plugin: Plugin) -> Declaration:
    for manifest in (one for one in plugin.manifests if "metadata" in one.fields):
        try:
            return _declaration({"metadata": manifest.plain()["metadata"]})
        except ValueError as error:
            raise manifest.fault("metadata", str(error)) from None
    return Declaration()


def _document(plugin: ParsedSkill, path: str, number: int) -> ParsedSkill:
    assert plugin.plugin
    folder = posixpath.dirname(path) if plugin.plugin.documents[path] == "skill" else ""
    names = {
        one.path: one.path.removeprefix(f"{folder}/")
        for one in plugin.skill.files
        if folder and one.path.startswith(f"{folder}/")
    }
    names[path] = bundle.MANIFEST
    files = (
        SkillFile(path=names[one.path], content=one.content, executable=one.executable)
        for one in plugin.skill.files
        if one.path in names
    )
    parsed = _parse_skill(Skill(files=files), posixpath.dirname(path), posixpath.basename(path))
    if plugin.plugin.documents[path] == "subagent":
        declaration = dataclasses.replace(parsed.declaration, subagent_tools=_subagent_tools(parsed.manifest))
        parsed = dataclasses.replace(parsed, declaration=declaration)
    place = PluginPlace(plugin.name, path, folder, number, plugin.shared_scripts)
    # A command has no folder, so a path that holds its name is not its own.
    return dataclasses.replace(parsed, name=parsed.name if folder else _NAMELESS, place=place)


def _parse_skill(skill: Skill, label: str, file_name: str = "") -> ParsedSkill:
    file = bundle.manifest(skill)
    manifest = Manifest.read(file.content)
    try:
        # Text pasted from a web page has no-break spaces. `allowed-tools` is left as the agent will read it.
        spaced = Manifest(manifest.front.replace("\xa0", " "), manifest.body)
        fields = spaced.fields("name", "metadata", "entrypoint", "<<") | manifest.fields("allowed-tools")
        declaration = _declaration(fields)
        _check_none_lost(spaced, fields)
    except ValueError as error:
        raise BadInput(f"{label}/{file_name or file.path}: {str(error).rstrip('.')}.") from None
    given = fields.get("name")
    name = plain_skill_name(given) if isinstance(given, str) else ""
    return ParsedSkill(bundle.digest(skill), skill, name or _NAMELESS, manifest, declaration)


def _check_none_lost(manifest: Manifest, fields: dict[str, object]) -> None:
    """Refuse a mistake that is valid YAML, such as a lost indent, but would silently drop a declaration."""
    is_open = not manifest.front and re.match(r"\s*---\s*\n(?:#.*\n\s*)*+[\w\"'<-]+:", manifest.body)
    if is_open and (_DECLARING_LINE.search(manifest.body) or _ACTIVE_FIELD.search(manifest.body)):
        raise ValueError("the front matter is never closed. End it with a line of three dashes")
    if "<<" in fields:
        raise ValueError("agents differ on whether `<<` adds fields to the front matter. Write them out")
    if manifest.count("allowed-tools") > 1:
        raise ValueError("`allowed-tools` is there twice, and agents differ on which counts. Keep one")
    read = dict(_oracle_entries(fields.get("metadata")))
    if lost := {key.lower() for key in _DECLARING_LINE.findall(manifest.front)} - read.keys():
        key = f"oracle.{min(lost)}"
        raise ValueError(f'{key} is not where it would be read. Write it as `{key}: "…"`, indented under `metadata:`')


def _declaration(fields: dict[str, object]) -> Declaration:
    declared = dict(_oracle_entries(fields.get("metadata")))
    if unknown := declared.keys() - set(_KEYS):
        raise ValueError(f"oracle.{min(unknown)} is not a known key. The keys are oracle.{', oracle.'.join(_KEYS)}")
    entrypoint = _strings(declared.get("entrypoint") or fields.get("entrypoint", ""), "entrypoint")
    return Declaration(
        entrypoint=entrypoint.strip() if isinstance(entrypoint, str) else entrypoint,
        hosts=tuple(map(host_pattern, _words(declared, "hosts"))),
        paths=tuple(map(path_pattern, _words(declared, "paths"))),
        secrets=tuple(map(secret_entry, _words(declared, "secrets"))),
        commands=tuple(_words(declared, "commands")) if "commands" in declared else None,
        tools=_tools(fields, "allowed-tools"),
    )


def _tools(fields: dict[str, object], key: str) -> tuple[str, ...]:
    tools = _strings(fields.get(key, ""), key)
    return tuple(" ".join(tool.split()) for tool in _TOOL.findall(tools if isinstance(tools, str) else ",".join(tools)))


def _subagent_tools(manifest: Manifest) -> tuple[str, ...] | None:
    """A subagent has every tool unless `tools` lists some, so a list that cannot be read restricts nothing."""
    with contextlib.suppress(ValueError):
        if (tools := _tools(manifest.fields("tools"), "tools")) and "*" not in tools:
            return tools
    return None


def _oracle_entries(metadata: object) -> Iterator[tuple[str, object]]:
    """Yield the oracle's keys and values, whether written as `oracle.hosts:` or as `hosts:` under `oracle:`."""
    for key, value in metadata.items() if isinstance(metadata, dict) else ():
        if key == "oracle" and isinstance(value, dict):
            yield from value.items()
        elif key.startswith("oracle."):
            yield key.removeprefix("oracle."), value


def _strings(value: object, key: str) -> str | tuple[str, ...]:
    entries: list[Any] = value if isinstance(value, list) else [value]
    if len(entries) > _MOST_ENTRIES or not all(isinstance(entry, str) for entry in entries):
        raise ValueError(f"`{key}` must be a string, or a list of up to {_MOST_ENTRIES} strings")
    if any(re.search("[\0\ud800-\udfff]", entry) for entry in entries):
        raise ValueError(f"`{key}` holds a character that is not text")
    # YAML does not treat a word processor's curly quotes as quotes, so they are removed here.
    entries = [quoted[1] if (quoted := _CURLY_QUOTED.fullmatch(entry)) else entry for entry in entries]
    return entries[0] if isinstance(value, str) else tuple(entries)


def _words(declared: dict[str, object], key: str) -> list[str]:
    value = _strings(declared.get(key, ""), f"oracle.{key}")
    if isinstance(value, tuple):
        return list(value)
    lexer = shlex.shlex(value, posix=True)
    lexer.whitespace, lexer.whitespace_split, lexer.commenters = " \t\n,", True, ""
    try:
        return list(_strings(list(lexer), f"oracle.{key}"))
    except ValueError as error:
        raise ValueError(f"oracle.{key} cannot be split into words: {error}") from None
