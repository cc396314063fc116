"""Makes the gate read its config, and every file that the config names, from the base commit and not the change."""

import contextlib
import dataclasses
import os
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from skill_oracle.clients.cli.options import Shared
from skill_oracle.clients.gate.repository import Repository
from skill_oracle.proto.errors import BadInput

# Python makes and removes folders by recursion. No config, rule file or task may be nearly this deep.
_MOST_DEPTH = 300
_CONFIG = "skill-oracle.toml"


@dataclass(frozen=True)
class Pinned(Shared):
    """The shared options of the gate, with `config` pointing into a temporary copy of the base commit."""

    repository: Repository
    copy: Path
    # The folder in the copy that corresponds to the current folder.
    folder: Path

    def check_source(self, path: Path) -> None:
        """Raise if the path is in the working tree, where the change could edit the file."""
        root = self.repository.root
        places = (Path(os.path.abspath(path)), Path(os.path.realpath(path)))
        if any(place.is_relative_to(root) for place in places):
            raise BadInput(
                f"{path} is in the working tree, where the change could edit it. "
                "Name it by a relative path, which is read from --base."
            )

    def cache_at(self, path: Path) -> Path:
        """Return the cache's real location. Raise if git tracks files there, as a change could then forge trials."""
        root, place = self.repository.root, Path(os.path.abspath(path))
        if place.is_relative_to(self.copy.parent):
            place = Path(os.path.normpath(root / os.path.relpath(place, self.copy)))
        for step in (place, *place.parents):
            # Check each ancestor separately, because a committed link could lead the rest of the path out of the tree.
            real = Path(os.path.realpath(step.parent), step.name)
            if real.is_relative_to(root):
                inside = real.relative_to(root).as_posix().lower()
                below = ("" if inside == "." else f"{inside}/", f"{inside}-") if step == place else ()
                if tracked := [p for p in self.repository.index if p.lower() == inside or p.lower().startswith(below)]:
                    raise BadInput(
                        f"The cache {place} could hold forged trials, because git tracks {tracked[0]}. "
                        "Remove that, or name a --cache outside the repository."
                    )
        if (target := Path(os.path.realpath(place))) != place:
            self.cache_at(target)
        return place


@contextlib.contextmanager
def pinned(given: Shared, repository: Repository, commit: str) -> Iterator[Pinned]:
    """Yield the options with the config taken from `commit`. The base is copied out only if something reads it."""
    base, here = repository.tree(commit), Path.cwd().resolve().relative_to(repository.root)
    with tempfile.TemporaryDirectory(prefix="skill-oracle-") as name:
        scratch = Path(name).resolve()
        copy, empty = scratch / "base", scratch / "empty"
        empty.mkdir()
        config = given.config and given.config.absolute()
        if not config:
            config = next((copy / f / _CONFIG for f in (here, *here.parents) if (f / _CONFIG).as_posix() in base), None)
        elif (inside := _inside(config, repository.root)) is not None:
            config = copy / inside
        if (config and config.is_relative_to(copy)) or (given.suite and not given.server):
            repository.write({path: file for path, file in base.items() if path.count("/") < _MOST_DEPTH}, copy)
        (copy / here).mkdir(parents=True, exist_ok=True)
        options = vars(dataclasses.replace(given, config=config))
        if given.cache and "://" not in given.cache:
            options["cache"] = str(Path(given.cache).expanduser().absolute())
        settings = Pinned(**options, repository=repository, copy=copy, folder=copy / here)
        try:
            if config:
                settings.check_source(config)
                if config.is_relative_to(copy) and not config.is_file():
                    raise BadInput(f"{config} does not exist, and the config is read from --base. Merge it first.")
            # An oracle in this process works from an empty folder, so that it cannot pick up a file of the change.
            with contextlib.nullcontext() if given.server else contextlib.chdir(empty):
                yield settings
        except BadInput as error:
            raise BadInput(str(error).replace(f"{copy}/", f"{commit[:12]}:")) from None


def _inside(path: Path, root: Path) -> Path | None:
    """`path` from the root, if it passes through there. No link within the working tree is followed."""
    path = Path(os.path.abspath(path))
    for parent in reversed(path.parents):
        if (real := Path(os.path.realpath(parent))).is_relative_to(root):
            return real.relative_to(root) / path.relative_to(parent)
    return None
