"""Finds what a skill tells package managers, beyond the names and versions that the dependency layer reads."""

import contextlib
import json
import posixpath
import tomllib
from collections.abc import Iterator
from typing import Any

# Lock files and settings, which only a package manager applies.
_MANAGERS_FILES = frozenset(
    "package-lock.json npm-shrinkwrap.json yarn.lock pnpm-lock.yaml pnpm-workspace.yaml bun.lock bunfig.toml .npmrc "
    ".yarnrc .yarnrc.yml uv.lock uv.toml poetry.lock pdm.lock pylock.toml Pipfile Pipfile.lock pip.conf "
    "constraints.txt".split()
)
_DESCRIPTIVE = "name version description keywords license readme authors maintainers classifiers homepage repository"
# These keys describe the package, choose among its own files, set up a linter or a test, or have coverage of their own.
_PLAIN_KEYS = frozenset(
    prefix + key
    for prefix, keys in {
        "": f"{_DESCRIPTIVE} $schema author contributors bugs funding private engines files type main module exports "
        "types bin directories prettier eslintConfig scripts dependencies devDependencies optionalDependencies "
        "peerDependencies peerDependenciesMeta dependency-groups requires-python",
        "project.": f"{_DESCRIPTIVE} license-files urls requires-python dependencies optional-dependencies",
        "build-system.": "requires",
        "tool.": "black codespell coverage flake8 isort mypy pylint pyright pytest ruff ty",
        "tool.poetry.": _DESCRIPTIVE,
    }.items()
    for key in keys.split()
)
_POETRY_PACKAGES = ("tool.poetry.dependencies", "tool.poetry.dev-dependencies")
_TABLES = ("project", "build-system", "tool", "tool.poetry", "tool.uv", *_POETRY_PACKAGES)


def is_managers_file(path: str) -> bool:
    return posixpath.basename(path) in _MANAGERS_FILES


def changed_keys(path: str, new: str, old: str) -> list[str]:
    """Return the keys that only a package manager applies and that differ, in two texts of a manifest or header.

    A package that is only dropped installs nothing new.
    """
    after, before = (dict(_settings(_read(path, text))) for text in (new, old))
    changed = (key for key in after | before if after.get(key) != before.get(key))
    return [key for key in changed if key in after or not key.startswith(_POETRY_PACKAGES)]


def _read(path: str, text: str) -> dict[str, Any]:
    data = None
    with contextlib.suppress(ValueError, RecursionError):
        data = json.loads(text) if path.endswith(".json") else tomllib.loads(text)
    return data if isinstance(data, dict) else {}


def _settings(table: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, object]]:
    for name, value in table.items():
        if (key := prefix + name) in _TABLES and isinstance(value, dict):
            yield from _settings(value, f"{key}.")
        elif key not in _PLAIN_KEYS:
            yield key, value
