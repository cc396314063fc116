"""Finds the skills that differ from the base, and each one's baseline."""

import contextlib
import os
import posixpath
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Literal

from skill_oracle.clients.gate.repository import LINK, SUBMODULE, Repository, Tree
from skill_oracle.proto import bundle
from skill_oracle.proto.bundle import SkillLimits
from skill_oracle.proto.errors import BadInput
from skill_oracle.v1.skill_pb2 import Skill

# The share of lines that a renamed skill keeps, as in git.
_ALIKE = 0.5


@dataclass(frozen=True)
class Version:
    """A skill's files in one tree."""

    folder: str
    files: Tree
    # Why it cannot be judged.
    fault: str = ""

    def pack(self, repository: Repository, limits: SkillLimits) -> Skill:
        if inner := [path for path, file in self.files.items() if file.mode == SUBMODULE]:
            raise BadInput(f"{inner[0]} is a submodule, whose files the gate cannot read. Copy them in.")
        if self.fault:
            raise BadInput(self.fault)
        with tempfile.TemporaryDirectory(prefix="skill-oracle-") as scratch:
            copy = Path(scratch).resolve()
            repository.write(self.files, copy)
            try:
                return bundle.pack(copy / self.folder, limits)
            except BadInput as error:
                raise BadInput(str(error).replace(f"{copy}/", "").replace(str(copy), ".")) from None


@dataclass(frozen=True)
class Change:
    kind: Literal["added", "changed", "renamed", "deleted"]
    folder: str
    candidate: Version | None
    baseline: Version | None


def find(repository: Repository, commit: str, limits: SkillLimits) -> list[Change]:
    base, now = repository.tree(commit), repository.working_tree
    touched = _differing(base, now)
    # What only the base has changed since this branch left it is no part of the change.
    if forks := repository.merge_bases(commit):
        own = set().union(*(_differing(repository.tree(fork), now) for fork in forks))
    else:
        own = touched
    old, new = _skills(base), _skills(now)
    folders = (_affected(touched, old, new) & _affected(own, old, new)) | _converted(repository, touched & own, new)
    changes = [Change("changed", name, new[name], old[name]) for name in folders & old.keys() & new.keys()]
    gone = {name: old[name] for name in folders - new.keys()}
    for name in gone.keys() - {next(_above(path)) for path in own if _is_manifest(path)}:
        fault = f"This branch changes {name}, which has since become a skill. Merge the base into the branch."
        changes.append(Change("changed", name, Version(name, {}, fault), gone.pop(name)))
    added = {name: new[name] for name in folders - old.keys()}
    for before, after in _renames(repository, gone, added, limits):
        changes.append(Change("renamed", after, added.pop(after), gone.pop(before)))
    changes += (Change("added", name, version, None) for name, version in added.items())
    for path in (touched & own & now.keys()) - {file for version in new.values() for file in version.files}:
        if version := _stand_in(repository, path, new):
            changes.append(Change("changed" if path in gone else "added", path, version, gone.pop(path, None)))
    changes += (Change("deleted", name, None, version) for name, version in gone.items())
    return sorted(changes, key=lambda change: change.folder)


def _differing(one: Tree, other: Tree) -> set[str]:
    return {path for path, _ in one.items() ^ other.items()}


def _above(path: str) -> Iterator[str]:
    return map(str, PurePosixPath(path).parents)


def _is_manifest(path: str) -> bool:
    return posixpath.basename(path).lower() == bundle.MANIFEST.lower()


def _skills(tree: Tree) -> dict[str, Version]:
    """By folder. A nested skill's files are the outer one's too, as they are when that is installed."""
    folders = {next(_above(path)) for path in tree if _is_manifest(path)}
    files = defaultdict[str, list[str]](list)
    for path in tree:
        for folder in folders.intersection(_above(path)):
            files[folder].append(path)
    return {folder: Version(folder, {path: tree[path] for path in paths}) for folder, paths in files.items()}


def _affected(paths: set[str], old: dict[str, Version], new: dict[str, Version]) -> set[str]:
    return {folder for path in paths for folder in _above(path) if folder in old or folder in new}


def _converted(repository: Repository, paths: set[str], skills: dict[str, Version]) -> set[str]:
    """The skills whose checkout a changed .gitattributes above them may have altered."""
    scopes = {next(_above(path)) for path in paths if posixpath.basename(path) == ".gitattributes"}
    below = (version for folder, version in skills.items() if scopes.intersection(_above(folder)))
    return {version.folder for version in below if repository.converts(version.files)}


def _stand_in(repository: Repository, path: str, skills: dict[str, Version]) -> Version | None:
    """What an agent would load through a link or a submodule, if that is a skill or could be one."""
    file = repository.working_tree[path]
    if file.mode not in (LINK, SUBMODULE):
        return None
    target = Path(os.path.realpath(repository.root / path))
    if file.mode == LINK and target.is_relative_to(repository.root):
        inside = target.relative_to(repository.root).as_posix()
        if inside in skills:
            return skills[inside]
        if target.is_file() or any(inside in _above(folder) for folder in skills):
            return None
    among_skills = "skills" in path.split("/") or any(
        posixpath.dirname(path) == posixpath.dirname(s) != "" for s in skills
    )
    places = os.walk(target) if file.mode == SUBMODULE else [next(os.walk(target), ("", [], []))]
    if among_skills or any(_is_manifest(name) for _, _, names in places for name in names):
        return Version(
            path, {path: file}, f"{path} is a link, and not to a skill of this repository. Copy the skill in."
        )
    return None


def _renames(
    repository: Repository, gone: dict[str, Version], added: dict[str, Version], limits: SkillLimits
) -> list[tuple[str, str]]:
    """Each deleted skill is the baseline of at most one other, so a rename gains no more than an edit would."""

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
