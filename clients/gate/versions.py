"""Finds the skills of one git tree, each with all the files that its links lead to."""

import os
import posixpath
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from skill_oracle.clients.gate.links import FolderContents, LinkedTree, parent
from skill_oracle.clients.gate.repository import LINK, SUBMODULE, Repository, Tree
from skill_oracle.proto import bundle
from skill_oracle.proto.bundle import SkillLimits
from skill_oracle.proto.errors import BadInput
from skill_oracle.v1.skill_pb2 import Skill


@dataclass(frozen=True)
class Version:
    """A skill's files in one tree."""

    folder: str
    # Every file that the skill is made of, wherever it is kept, and every link on the way to one.
    files: Tree
    # If the skill cannot be judged, this says why.
    fault: str = ""
    # For each path in the skill, the key in `files` of its content.
    sources: Mapping[str, str] = field(default_factory=dict)

    def pack(self, repository: Repository, limits: SkillLimits) -> Skill:
        if inner := [path for path, file in self.files.items() if file.mode == SUBMODULE]:
            raise BadInput(f"{inner[0]} is a submodule, whose files the gate cannot read. Copy them in.")
        if self.fault:
            raise BadInput(self.fault)
        bundle.check_depths(self.sources, limits, self.folder)
        with tempfile.TemporaryDirectory(prefix="skill-oracle-") as scratch:
            kept, copy = Path(scratch).resolve() / "kept", Path(scratch).resolve() / "skill"
            repository.write({path: self.files[path] for path in self.sources.values()}, kept)
            for name, source in self.sources.items():
                try:
                    if not (place := Path(os.path.normpath(copy / self.folder / name))).is_relative_to(copy):
                        raise BadInput(f"{source} leads out of the repository. Remove it.")
                    place.parent.mkdir(parents=True, exist_ok=True)
                    os.link(kept / source, place)
                except OSError as error:
                    raise BadInput(f"{source} cannot be copied: {error.strerror}. Fix or remove it.") from None
            try:
                return bundle.pack(copy / self.folder, limits)
            except BadInput as error:
                raise BadInput(str(error).replace(f"{copy}/", "").replace(str(copy), ".")) from None


def is_manifest(path: str) -> bool:
    return posixpath.basename(path).lower() == bundle.MANIFEST.lower()


def skills_of(tree: LinkedTree) -> dict[str, Version]:
    """Return the tree's skills by folder. A nested skill's files also belong to the outer skill, as when installed.

    A link to a skill's folder is a skill of its own, at the link's path.
    """
    folders = {parent(path) for path in tree.files if is_manifest(path)}
    targets = {path: tree.resolve(path) for path, file in tree.files.items() if file.mode == LINK}
    linked = {path for path, target in targets.items() if not target.fault and target.path in folders}
    return {folder: version_of(tree, folder, tree.contents(folder)) for folder in folders | linked}


def version_of(tree: LinkedTree, folder: str, contents: FolderContents) -> Version:
    targets = contents.files.values()
    paths = {path for target in targets for path in (target.path, *target.links)}
    return Version(
        folder,
        {path: tree.files[path] for path in sorted(paths) if path in tree.files},
        contents.fault or next((target.fault for target in targets if target.fault), ""),
        {name: target.path for name, target in contents.files.items() if not target.fault},
    )
