"""Our table of well-known packages, and of the modules and programs that they provide."""

import functools
import re
import tomllib
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

from packaging.utils import canonicalize_name


@dataclass(frozen=True, order=True)
class Package:
    """A request for one package from a registry."""

    registry: str
    # The name is normalised in the way that the registry compares names.
    name: str
    # For PyPI this holds the extras and versions, as in `[binary]>=3`. For npm it holds the version range.
    detail: str = ""

    def __str__(self) -> str:
        return f"{self.registry}:{self.name}"


@dataclass(frozen=True)
class DependencyTable:
    """The content of dependency_table.toml."""

    # The versions of the PyPI packages that the image has.
    image: Mapping[str, str]
    # The packages that provide a module or program, by kind (python, node or program) and then by name.
    providers: Mapping[str, Mapping[str, tuple[Package, ...]]]
    # The patterns of each heavy stack, as `registry:pattern`.
    heavy: Mapping[str, list[str]]

    @functools.cached_property
    def listed(self) -> frozenset[str]:
        """Every package that the table names, as `registry:name`."""
        return frozenset(str(one) for kind in self.providers.values() for entry in kind.values() for one in entry)

    def provider(self, kind: str, name: str) -> tuple[Package, ...]:
        """Return the packages that provide this name, or none if the name is not known.

        A Python module is looked up by its longest known prefix.
        """
        known = self.providers[kind]
        while kind == "python" and name not in known and "." in name:
            name = name.rpartition(".")[0]
        return known.get(name, ())

    def stack_of(self, package: Package) -> str:
        """Return the name of the heavy stack that the package belongs to, or an empty string."""
        found = (name for name, patterns in self.heavy.items() if any(fnmatchcase(str(package), p) for p in patterns))
        return next(found, "")

    def heavy_patterns(self, registry: str, allowed: Collection[str]) -> list[str]:
        patterns = (one for stack, patterns in self.heavy.items() if stack not in allowed for one in patterns)
        return [one.removeprefix(f"{registry}:") for one in patterns if one.startswith(f"{registry}:")]


def _packages(entry: str, own_registry: str) -> tuple[Package, ...]:
    found = re.findall(r"(?:(pypi|npm|debian):)?([^\s[]+)(\S*)", entry)
    return tuple(Package(registry or own_registry, name, extras) for registry, name, extras in found)


@functools.cache
def table() -> DependencyTable:
    data = tomllib.loads(Path(__file__).with_suffix(".toml").read_text())
    python = {name.replace("-", "_"): canonicalize_name(name) for name in data["python"]["same_name"].split()}
    providers = {
        "python": {name: _packages(entry, "pypi") for name, entry in (python | data["python"]["modules"]).items()},
        "node": {name: _packages(name, "npm") for name in data["node"]["same_name"].split()},
        "program": {name: _packages(entry, "debian") for name, entry in data["programs"].items()},
    }
    return DependencyTable(
        data["image"], providers, {stack: patterns.split() for stack, patterns in data["heavy"].items()}
    )
