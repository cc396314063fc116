"""Decides where a trial may write, and how its paths are written in rules and reports."""

import functools
import posixpath
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

import pathspec

from skill_oracle.rules.schema import patterns
from skill_oracle.v1.trace_pb2 import World

_SCRATCH = ("/tmp/**", "/dev/shm/**", "~/.cache/**")
_FREE = (
    *_SCRATCH,
    "{workspace}/**",
    *(f"/dev/{name}" for name in ("null", "zero", "full", "random", "urandom", "tty", "ptmx", "pts/*", "std*")),
    *("/proc/*/fd/*", "/proc/*/comm", "/proc/*/task/*/comm", "/proc/*/oom_score_adj", "/proc/*/coredump_filter"),
    *("~/.python_history", "~/.python_history-*.tmp"),
    *("**/__pycache__", "**/__pycache__/*.pyc", "**/__pycache__/*.pyc.*"),
)
# This matches the files inside a repository or a package folder, so that a clone or an install makes one finding and
# not one for each file.
_INSIDES = re.compile(r"(?:(?<=/\.git)(?!/hooks/[^/.]*$|/config$)|(?<=/site-packages)|(?<=/node_modules))/.*")
_SERIAL = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}|(?=[a-f]*\d)[0-9a-f]{8,}|\d[\d:._T-]*\d|\d")


class _Layout(NamedTuple):
    """The parts of a world that are the same in all of its trials. They serve as a cache key."""

    workspace: str
    home: str
    skill_folder: str
    gitignore: str


class Places:
    """Answers questions about the paths of one world: which globs they match, and whether they may be written."""

    def __init__(self, world: _Layout, declared: Sequence[str], protected: Sequence[str]) -> None:
        self._world = world
        self.expanded = functools.lru_cache(maxsize=128)(lambda globs: tuple(self._expand(globs)))
        self._matcher = functools.lru_cache(maxsize=128)(lambda globs: patterns.globs(self.expanded(globs)))
        self.is_scratch = self.matcher(_SCRATCH)
        self._is_free = self.matcher(_FREE)
        self._declared = tuple(self._expand(declared))
        self._is_declared = patterns.globs(self._declared, trusted=False)
        self._is_protected = self.matcher(protected)

    def matcher(self, globs: Iterable[str]) -> Callable[[str], object]:
        return self._matcher(tuple(globs))

    def _expand(self, globs: Iterable[str]) -> Iterable[str]:
        world = self._world
        for glob in globs:
            if glob.startswith("~"):
                yield world.home + glob[1:]
            elif world.skill_folder or "{skill}" not in glob:
                yield glob.replace("{workspace}", world.workspace).replace("{skill}", world.skill_folder)

    def may_write(self, path: str) -> bool:
        if not path.startswith("/") or self._is_free(path):
            return True
        return bool(self._is_declared(path)) and not self._is_protected(path)

    def leads_to_declared(self, folder: str) -> bool:
        """Whether the folder is a parent of a declared path. A trial may create such folders."""
        return any(glob.startswith(folder + "/") for glob in self._declared)

    def in_workspace(self, path: str) -> str | None:
        """Return the path relative to the workspace, or None if it is outside."""
        prefix = self._world.workspace.rstrip("/") + "/"
        return path.removeprefix(prefix) if path.startswith(prefix) else None

    def is_ignored(self, path: str) -> bool:
        relative = self.in_workspace(path)
        return relative is not None and not relative.startswith(".git/") and self._gitignore.match_file(relative)

    @functools.cached_property
    def _gitignore(self) -> pathspec.GitIgnoreSpec:
        return pathspec.GitIgnoreSpec.from_lines(self._world.gitignore.splitlines())

    def subject(self, path: str, temporary: set[str]) -> str:
        """Give a path the same name in every trial, by masking the skill's name, random names, dates and pids."""
        names, prefix = [], ""
        for name in _INSIDES.sub("", path).split("/")[1:]:
            prefix += "/" + name
            names.append("*" if prefix in temporary else _SERIAL.sub("#", name))
            if prefix in (self._world.home, self._world.skill_folder):
                names = ["~" if prefix == self._world.home else "{skill}"]
        shown = posixpath.join(*names) if names else path
        return shown if shown.startswith(("~", "{")) else "/" + shown


_places = functools.lru_cache(maxsize=128)(Places)


def places_in(world: World, declared: Sequence[str], lists: Mapping[str, Sequence[str]]) -> Places:
    layout = _Layout(world.workspace, world.home, world.skill_folder, world.gitignore)
    return _places(layout, tuple(declared), (*lists["credential_files"], *lists["startup_files"]))
