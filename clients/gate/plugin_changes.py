"""Finds the plugins that must be judged whole, and the skills and other files for which their verdicts stand.

A change to a skill alone is judged as that skill, which takes fewer and more telling trials.
"""

import dataclasses
import posixpath
from collections.abc import Iterator

from skill_oracle.clients.gate import changes
from skill_oracle.clients.gate.changes import Change, Comparison
from skill_oracle.clients.gate.file_kinds import INERT, is_document, texts_of
from skill_oracle.clients.gate.links import LinkedTree, join, parent
from skill_oracle.clients.gate.other_files import OtherFile
from skill_oracle.clients.gate.plugins import Plugins, strings
from skill_oracle.clients.gate.references import ReferenceFinder
from skill_oracle.clients.gate.repository import SUBMODULE
from skill_oracle.clients.gate.versions import Version, version_of
from skill_oracle.proto.bundle import SkillLimits
from skill_oracle.proto.plugin_layout import DEFAULT_PLACES, marker


def with_plugins(
    comparison: Comparison, skills: list[Change], files: list[OtherFile], limits: SkillLimits
) -> tuple[list[Change], list[OtherFile]]:
    """Return the skills and plugins to judge, and the files that are in no trial."""
    if not (skills or files):
        return skills, files
    plugins = Plugins(comparison.now)
    new, old = (
        _versions(comparison, comparison.now, plugins),
        _versions(comparison, comparison.base, Plugins(comparison.base)),
    )
    gone, added = ({name: one[name] for name in one.keys() - other.keys()} for one, other in ((old, new), (new, old)))
    moved = {after: old[before] for before, after in changes.renames(comparison.now.repository, gone, added, limits)}
    found, left = [], {file.path: file for file in files}
    for folder, version in new.items():
        baseline = old.get(folder) or moved.get(folder)
        held = version.files.keys() | (baseline.files.keys() if baseline else set())
        own = [file for file in files if file.path in held and any(_is_part(user, folder) for user in file.users)]
        bound = list(_bound_skills(comparison, plugins, version, skills))
        if not (own or bound):
            continue
        skills = [change for change in skills if change not in bound]
        is_named = bool(bound) or any(file.is_named for file in own)
        kind: changes.ChangeKind = "changed" if folder in old else "renamed" if baseline else "added"
        found.append(Change(kind, folder, version, baseline, is_plugin=True, needs_no_model=not is_named))
        # A marketplace's entry is no part of the plugin, so no trial has what the entry declares.
        for file in own if folder not in plugins.extended else ():
            left[file.path] = dataclasses.replace(
                left[file.path], users=frozenset(one for one in left[file.path].users if not _is_part(one, folder))
            )
    remaining = [left[file.path] for file in files if left[file.path].users or not file.users]
    return sorted([*skills, *found], key=lambda change: change.folder), remaining


def baselines(comparison: Comparison) -> list[Change]:
    """Pair with itself each plugin of the base that has more than skills."""
    plugins = Plugins(comparison.base)
    return [
        Change("unchanged", folder, version, version, is_plugin=True)
        for folder, version in sorted(_versions(comparison, comparison.base, plugins).items())
        if any(plugins.declarations[folder]) or any(name.split("/")[0] in DEFAULT_PLACES for name in version.sources)
    ]


def _is_part(user: str, plugin: str) -> bool:
    return user == plugin or user.startswith(join(plugin, "skills/"))


def _versions(comparison: Comparison, tree: LinkedTree, plugins: Plugins) -> dict[str, Version]:
    """Return the plugins that the oracle can load. A folder that only a marketplace names is not one."""
    found = {}
    for folder in plugins.declarations:
        contents = tree.contents(folder)
        for name, target in list(contents.files.items()):
            is_unreadable = target.fault or tree.files[target.path].mode == SUBMODULE
            is_loaded = name.split("/")[0] in (*DEFAULT_PLACES, "skills") or "-plugin/" in name
            # A repository may hold a submodule or a broken link that is no concern of the plugin at its root.
            if is_unreadable and not is_loaded and comparison.touched.isdisjoint((target.path, *target.links)):
                del contents.files[name]
        if marker(contents.files):
            found[folder] = version_of(tree, folder, contents)
    return found


def _bound_skills(comparison: Comparison, plugins: Plugins, plugin: Version, skills: list[Change]) -> Iterator[Change]:
    """Yield the changed skills that cannot be judged alone.

    Such a skill runs a shared file of the plugin, or has a changed script that a hook or a server names.
    """
    own = [
        (one, one.candidate)
        for one in skills
        if one.candidate and one.folder.startswith(join(plugin.folder, "skills/"))
    ]
    if not own:
        return
    tree = comparison.now
    shared = {path for name, path in plugin.sources.items() if not name.startswith("skills/")}
    finder = ReferenceFinder(tree, shared)
    places = plugins.components(plugin.folder)
    loaded = [path for name, path in plugin.sources.items() if not places.keys().isdisjoint((name, name.split("/")[0]))]
    handlers = "\n".join([*texts_of(tree, loaded).values(), *strings(plugins.declarations[plugin.folder])])
    for change, skill in own:
        texts = texts_of(tree, [path for name, path in skill.sources.items() if not INERT.fullmatch(name)])
        references = (
            one
            for path, text in texts.items()
            for one in finder.find(path, text, [parent(path), skill.folder], [plugin.folder], False)
        )
        scripts = (name for name, path in skill.sources.items() if path in comparison.touched and not is_document(name))
        if any(f"{posixpath.basename(skill.folder)}/{name}" in handlers for name in scripts) or any(
            one.runs and one.anchored and one.target.path in shared - skill.files.keys() for one in references
        ):
            yield change
