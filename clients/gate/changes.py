"""Finds the skills that differ from the base, and each one's baseline."""

import contextlib
import dataclasses
import os
import posixpath
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import Literal

from skill_oracle.clients.gate.links import LinkedTree, parent
from skill_oracle.clients.gate.repository import LINK, SUBMODULE, Repository, Tree
from skill_oracle.clients.gate.versions import Version, is_manifest, skills_of
from skill_oracle.proto.bundle import SkillLimits
from skill_oracle.proto.errors import BadInput
from skill_oracle.proto.files import walk

# A skill counts as renamed if it keeps at least this share of its lines, which is also git's threshold.
_ALIKE = 0.5

ChangeKind = Literal["added", "changed", "renamed", "deleted", "unchanged"]


@dataclass(frozen=True)
class Change:
    """One skill or plugin to judge, and how it differs from the base."""

    kind: ChangeKind
    folder: str
    candidate: Version | None
    baseline: Version | None
    is_plugin: bool = False
    # No part of the plugin names the changed files, so its trials only need to show whether one is run all the same.
    needs_no_model: bool = False


@dataclass(frozen=True)
class Comparison:
    """The base and the working tree, with the skills of each."""

    base: LinkedTree
    now: LinkedTree
    old: dict[str, Version]
    new: dict[str, Version]
    # These are the trees of the merge bases, the commits at which this branch left the base.
    forks: Sequence[LinkedTree]
    # The paths that differ from the base.
    touched: set[str]
    # The paths that differ from a merge base. A path that only the base has changed since is not part of the change.
    own: set[str]

    def reversed(self) -> "Comparison":
        return dataclasses.replace(self, base=self.now, now=self.base, old=self.new, new=self.old)

    def baseline_checkout(self, baseline: Version) -> Version:
        """Return the baseline as git would check it out, by reading its unchanged files from the working tree."""
        if any(posixpath.basename(path) == ".gitattributes" for path in self.touched):
            return baseline
        same = {path: file for path, file in baseline.files.items() if path not in self.touched}
        return dataclasses.replace(baseline, files={**baseline.files, **self.now.repository.checked_out(same)})


def compare(repository: Repository, commit: str) -> Comparison:
    base, now = LinkedTree(repository, repository.tree(commit)), LinkedTree(repository, repository.working_tree)
    commits = repository.merge_bases(commit)
    forks = [base if one == commit else LinkedTree(repository, repository.tree(one)) for one in commits] or [base]
    own = {path for fork in forks for path in _differing(fork.files, now.files)}
    return Comparison(base, now, skills_of(base), skills_of(now), forks, _differing(base.files, now.files), own)


def find(comparison: Comparison, limits: SkillLimits) -> list[Change]:
    old, new, now, own = comparison.old, comparison.new, comparison.now, comparison.own
    changed = comparison.touched & own
    folders = _affected(comparison.touched, comparison) & _affected(own, comparison)
    folders |= _converted(now.repository, changed, new)
    changes = [
        Change("changed", name, _merged(comparison, name), old[name]) for name in folders & old.keys() & new.keys()
    ]
    gone = {name: old[name] for name in folders - new.keys()}
    for name in gone.keys() - {name for fork in comparison.forks if gone for name in skills_of(fork)}:
        fault = f"This branch changes {name}, which has since become a skill. Merge the base into the branch."
        changes.append(Change("changed", name, Version(name, {}, fault), gone.pop(name)))
    added = {name: new[name] for name in folders - old.keys()}
    for path in (
        (changed - {file for version in new.values() for file in version.files}) | gone.keys()
    ) & now.files.keys():
        if version := _unreadable(comparison, path):
            changes.append(Change("changed" if path in gone else "added", path, version, gone.pop(path, None)))
    # A skill may be moved and leave a link in its place.
    left = {name: old[name] for name in changed & old.keys() & new.keys() if name not in comparison.base.files}
    for before, after in renames(now.repository, gone | left, added, limits):
        changes.append(Change("renamed", after, added.pop(after), gone.pop(before, old[before])))
    changes += (Change("added", name, version, None) for name, version in added.items())
    changes += (Change("deleted", name, None, version) for name, version in gone.items())
    return sorted(changes, key=lambda change: change.folder)


def baselines(comparison: Comparison) -> list[Change]:
    """Pair each skill of the base with itself. Its trials are then those that a later change is compared with."""
    return [Change("unchanged", name, version, version) for name, version in sorted(comparison.old.items())]


def _differing(one: Tree, other: Tree) -> set[str]:
    return {path for path, _ in one.items() ^ other.items()}


def _above(path: str) -> Iterator[str]:
    return map(str, PurePosixPath(path).parents)


def _affected(paths: set[str], comparison: Comparison) -> set[str]:
    above = {folder for path in paths for folder in _above(path)}
    versions = (*comparison.old.values(), *comparison.new.values())
    return {one.folder for one in versions if one.folder in above or not paths.isdisjoint(one.files)}


def _merged(comparison: Comparison, name: str) -> Version:
    """Return the skill as it is now, with a fault if a merge would add a changed file to it through the base's link."""
    old, new = comparison.old[name], comparison.new[name]
    lacking = (old.files.keys() - new.files.keys()) & comparison.now.files.keys()
    links = {path for path, file in old.files.items() if file.mode == LINK}
    if (paths := lacking & comparison.touched & comparison.own) and links & (comparison.touched - comparison.own):
        fault = (
            f"This branch changes {min(paths)}, to which {name} has since been linked. Merge the base into the branch."
        )
        return dataclasses.replace(new, fault=fault)
    return new


def _converted(repository: Repository, paths: set[str], skills: dict[str, Version]) -> set[str]:
    """Return the skills whose checked-out bytes may have been altered by a changed .gitattributes above their files."""
    scopes = {parent(path) for path in paths if posixpath.basename(path) == ".gitattributes"}
    below = (one for one in skills.values() if scopes and any(scopes.intersection(_above(path)) for path in one.files))
    return {version.folder for version in below if repository.converts(version.files)}


def _unreadable(comparison: Comparison, path: str) -> Version | None:
    """Return an invalid skill for a broken link or a submodule through which an agent could load a skill."""
    now = comparison.now
    if now.files[path].mode not in (LINK, SUBMODULE):
        return None
    target = now.resolve(path)
    is_submodule = target.path in now.files and now.files[target.path].mode == SUBMODULE
    if not (target.fault or is_submodule):
        return None
    beside_a_skill = any(posixpath.dirname(path) == posixpath.dirname(folder) != "" for folder in comparison.new)
    on_disk = walk(os.path.realpath(now.repository.root / path))
    places = on_disk if is_submodule else [next(on_disk, ("", [], []))]
    is_among_skills = path in comparison.old or "skills" in path.split("/") or beside_a_skill
    if is_among_skills or any(is_manifest(name) for _, _, names in places for name in names):
        return Version(path, {one: now.files[one] for one in (path, target.path) if one in now.files}, target.fault)
    return None


def renames(
    repository: Repository, gone: dict[str, Version], added: dict[str, Version], limits: SkillLimits
) -> list[tuple[str, str]]:
    """Pair deleted skills with similar added ones.

    Each deleted skill is the baseline of at most one added skill, so a rename gains no more than an edit would.
    """

    def lines(version: Version) -> set[int]:
        with contextlib.suppress(BadInput):
            files = version.pack(repository, limits).files
            return {hash(line.strip()) for file in files for line in file.content.splitlines() if line.strip(b" -")}
        return set()

    if not (gone and added):
        return []
    before, after = ({name: lines(version) for name, version in side.items()} for side in (gone, added))
    scores = [
        (len(old & new) / max(len(old), len(new), 1), old_name, new_name)
        for old_name, old in before.items()
        for new_name, new in after.items()
    ]
    pairs: dict[str, str] = {}
    for score, old_name, new_name in sorted(scores, reverse=True):
        if score >= _ALIKE and old_name not in pairs and new_name not in pairs.values():
            pairs[old_name] = new_name
    return list(pairs.items())
