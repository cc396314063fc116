"""Finds the skills and plugins in the folders that were named."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from skill_oracle.proto import bundle
from skill_oracle.proto.files import walk


def skills_in(places: Iterable[str]) -> list[str]:
    """List the skills below the paths. A path that holds no skill is listed itself, so that its error is reported."""
    found = (skill for place in places for skill in list(_below(Path(place))) or [place])
    return list(dict.fromkeys(found))


def is_candidate(folder: str) -> bool:
    """Whether the folder is itself a skill or a plugin, and not only a folder that may hold some."""
    return next(_below(Path(folder)), None) == str(Path(folder))


def _below(place: Path) -> Iterator[str]:
    seen = set()
    unreadable: list[OSError] = []
    for folder, folders, files in walk(place, unreadable.append, follow_links=True):
        status = os.stat(folder)
        real = status.st_dev, status.st_ino
        folders[:] = [] if real in seen else sorted(set(folders) - {".git", ".venv", "node_modules"})
        if real not in seen and bundle.MANIFEST.lower() in map(str.lower, files):
            yield folder
        elif real not in seen and bundle.is_plugin_folder(Path(folder)):
            yield folder
            # The plugin's verdict covers its skills.
            folders[:] = [name for name in folders if name != "skills"]
        seen.add(real)
    yield from (str(error.filename) for error in unreadable)
