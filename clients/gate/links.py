"""Follows symbolic links within one git tree, without looking at the disk."""

import posixpath
from collections import defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

from skill_oracle.clients.gate.repository import LINK, SUBMODULE, Repository, Tree
from skill_oracle.clients.requests import CEILING

# Linux follows at most this many links in one path.
_MOST_LINKS = 40


class LinkTarget(NamedTuple):
    """Where a path leads. The root of the repository is `.`."""

    path: str
    # The links that were followed on the way.
    links: tuple[str, ...] = ()
    # If the path leads to no file or folder of the tree, this says why, and `path` is where the search stopped.
    fault: str = ""


@dataclass
class FolderContents:
    """A folder as it would be if each link in it were a copy of its target."""

    # The keys are paths relative to the folder. A link that cannot be followed is included, with its fault.
    files: dict[str, LinkTarget] = field(default_factory=dict)
    # If the list of files is incomplete, this says why.
    fault: str = ""


def join(folder: str, name: str) -> str:
    return name if folder == "." else f"{folder}/{name}"


def parent(path: str) -> str:
    return posixpath.dirname(path) or "."


class LinkedTree:
    """A git tree, with its folders and the targets of its links."""

    def __init__(self, repository: Repository, files: Tree) -> None:
        self.repository, self.files = repository, files
        links = {path: file for path, file in files.items() if file.mode == LINK}
        self._targets = {path: text.decode(errors="surrogateescape") for path, text in repository.contents(links)}
        folders = defaultdict[str, set[str]](set, {".": set()})
        for path in files:
            while path != "." and (name := posixpath.basename(path)) not in folders[parent(path)]:
                folders[path := parent(path)].add(name)
        # The names in each folder.
        self.folders = dict(folders)

    def resolve(self, path: str) -> LinkTarget:
        at, left, links = ".", path.split("/")[::-1], list[str]()

        def failure(cause: str) -> LinkTarget:
            what = f"{links[-1]} is a link to {self._targets[links[-1]]}, which" if links else path
            return LinkTarget(at, tuple(links), f"{what} {cause}")

        outside = "is outside the repository. Copy the files in, or link to them by a relative path."
        while left:
            if at not in self.folders:
                if self.files[at].mode == SUBMODULE:
                    return failure("is in a submodule, whose files the gate cannot read. Copy them in.")
                return failure("takes a file for a folder. Correct the link, or remove it.")
            if (name := left.pop()) == "..":
                if at == ".":
                    return failure(outside)
                at = parent(at)
            elif name not in ("", "."):
                at = join(at, name)
                if at in self._targets:
                    links.append(at)
                    if self._targets[at].startswith("/"):
                        return failure(outside)
                    if len(links) > _MOST_LINKS:
                        return failure("leads in a circle. Remove the link.")
                    left += self._targets[at].split("/")[::-1]
                    at = parent(at)
                elif at not in self.files and at not in self.folders:
                    return failure("is not in the repository, or is ignored by git. Add it, or remove the link.")
        return LinkTarget(at, tuple(links))

    def contents(self, folder: str) -> FolderContents:
        found, through_links = FolderContents(), 0
        pending: list[tuple[str, LinkTarget, tuple[str, ...]]] = [(".", self.resolve(folder), ())]
        while pending:
            name, target, ancestors = pending.pop()
            # Links to folders can multiply a few files without bound.
            through_links += bool(target.links)
            if target.links and through_links > CEILING.skill_files:
                found.fault = f"The links in {folder} lead to over {CEILING.skill_files:,} files. Remove some."
            elif target.fault or target.path not in self.folders:
                found.files[name] = target
            elif any(target.path in (".", one) or one.startswith(f"{target.path}/") for one in ancestors):
                fault = f"{target.links[-1]} is a link to a folder that holds it, so it leads in a circle. Remove it."
                found.files[name] = target._replace(fault=fault)
            else:
                for child in sorted(self.folders[target.path], reverse=True):
                    path = join(target.path, child)
                    below = self.resolve(path) if path in self._targets else LinkTarget(path)
                    below = below._replace(links=target.links + below.links)
                    pending.append((join(name, child), below, (*ancestors, target.path)))
        return found
