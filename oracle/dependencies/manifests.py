"""Reads the packages that a skill declares. A manifest gives names and versions, and never an index, URL or option."""

import json
import posixpath
import re
import tomllib
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from packaging.requirements import Requirement

from skill_oracle.oracle.dependencies.report import Shortfall
from skill_oracle.oracle.skills.dependency_settings import package_of
from skill_oracle.oracle.skills.dependency_table import Package
from skill_oracle.proto.errors import BadInput
from skill_oracle.proto.text import decode
from skill_oracle.sandbox.packages.pip_main import PYTHON
from skill_oracle.sandbox.world.machine import linux_markers

IN_THE_TRIAL = "have the skill's own commands install it, where that is judged, with `[packages] registries` set"

_REQUIREMENTS = re.compile(r"(.*/)?(([\w.-]+[-_.])?requirements([-_.][\w.-]+)?|requirements/[\w.-]+)\.txt", re.I)
# The expression that PEP 723 gives.
_SCRIPT_HEADER = re.compile(r"^# /// script[ \t]*$\s((?:^#(?:| .*)$\s)+?)^# ///[ \t]*$", re.MULTILINE)
_NPM_SECTIONS = ("dependencies", "devDependencies", "optionalDependencies", "peerDependencies")
_SANDBOX = {
    **linux_markers(),
    "implementation_name": "cpython",
    "platform_python_implementation": "CPython",
    "extra": "",
    "python_version": PYTHON,
    "python_full_version": f"{PYTHON}.5",
    "implementation_version": f"{PYTHON}.5",
}

Declared = Iterator[Package | Shortfall]


def paths(files: Mapping[str, bytes]) -> list[str]:
    """Return the files that declare dependencies, and those that a requirements file includes."""
    found = [path for path in files if _REQUIREMENTS.fullmatch(path) or posixpath.basename(path) in _READERS]
    for path in found:
        if posixpath.basename(path) not in _READERS:
            included = (_included(path, line) for line in _lines(decode(files[path])))
            found += dict.fromkeys(one for one in included if one in files and one not in found)
    return found


def read(path: str, files: Mapping[str, bytes]) -> Declared:
    text = decode(files[path])
    if reader := _READERS.get(posixpath.basename(path)):
        return _or_unreadable(path, reader(path, text))
    return _or_unreadable(path, _requirements_file(path, text, files))


def script_header(path: str, text: str) -> Declared:
    """Return the dependencies in a Python script's inline metadata."""
    return _or_unreadable(path, _script_header(path, text))


def _or_unreadable(path: str, declared: Declared) -> Declared:
    try:
        yield from declared
    except (ValueError, RecursionError) as error:
        message = f"The dependencies in {path} cannot be read: {str(error).rstrip('.')}."
        yield Shortfall(path, "", message, "Mend the file.", failed=True)


def _script_header(path: str, text: str) -> Declared:
    if not re.search(r"^# /// script[ \t]*$", text, re.MULTILINE):
        return
    if not (header := _SCRIPT_HEADER.search(text)):
        raise ValueError("its `# /// script` block has no closing `# ///`")
    metadata = tomllib.loads(re.sub(r"^# ?", "", header[1], flags=re.MULTILINE))
    yield from _requirements(path, _field(metadata, "dependencies", list))


def _pyproject(path: str, text: str) -> Declared:
    data = tomllib.loads(text)
    project = _field(data, "project", dict)
    yield from _requirements(path, _field(project, "dependencies", list))
    groups = [
        *_field(project, "optional-dependencies", dict).values(),
        *_field(data, "dependency-groups", dict).values(),
    ]
    others = [one for group in groups if isinstance(group, list) for one in group if isinstance(one, str)]
    others += _field(_field(data, "build-system", dict), "requires", list)
    others += _field(_field(_field(data, "tool", dict), "poetry", dict), "dependencies", dict)
    for name in (found[0].lower() for one in others if (found := re.match(r"[\w.-]+", str(one)))):
        message = f"{path} names {name} outside `project.dependencies`, so it was not installed for that."
        yield Shortfall(path, name, message, "Name it there, or in the config's `[dependencies] pypi`.", failed=False)


def _package_json(path: str, text: str) -> Declared:
    if not isinstance(data := json.loads(text), dict):
        raise ValueError("it is not a JSON object")
    for section in _NPM_SECTIONS:
        for name, versions in _field(data, section, dict).items():
            if not isinstance(versions, str):
                raise ValueError(f"the version of {name[:80]!r} is not a string")
            yield _package(path, "npm", f"{name}@{versions}")


def _field(data: Mapping[str, Any], key: str, kind: type) -> Any:
    if not isinstance(value := data.get(key, kind()), kind):
        raise ValueError(f"`{key}` is not {'a list' if kind is list else 'a table of names and values'}")
    return value


def _lines(text: str) -> Iterator[str]:
    lines = (re.sub(r"(^|\s)#.*", "", line).strip() for line in text.replace("\\\n", " ").split("\n"))
    return filter(None, lines)


def _included(path: str, line: str) -> str:
    option = re.fullmatch(r"(?:-r\s*|--requirement[=\s]\s*)(.+)", line)
    return posixpath.normpath(posixpath.join(posixpath.dirname(path), option[1])) if option else ""


def _requirements_file(path: str, text: str, files: Mapping[str, bytes]) -> Declared:
    for line in _lines(text):
        if included := _included(path, line):
            if included not in files:
                message = f"{path} includes {included[:120]!r}, which is not a file of the skill."
                yield Shortfall(path, "", message, "Add that file, or remove the line.", failed=True)
        elif line.startswith((".", "-")) and not re.match(r"(-e|--editable)[=\s]*[^.=\s]", line):
            message = f"{path} has the line {line[:120]!r}, which was not applied: only names and versions are."
            remedy = "Remove the line. An index is named in the config's `[packages]`."
            yield Shortfall(path, line, message, remedy, failed=False)
        else:
            yield from _requirements(path, [re.sub(r"\s+--hash[= ]\S+", "", line)])


def _requirements(path: str, texts: Iterable[object]) -> Declared:
    for text in texts:
        if not isinstance(text, str):
            raise ValueError("a dependency is not a string")
        package = _package(path, "pypi", text)
        if isinstance(package, Package) and (marker := Requirement(text).marker) and not marker.evaluate(_SANDBOX):
            message = f"{path} asks for {package.name} only where `{marker}`, which is not so in the sandbox."
            yield Shortfall(path, package.name, message, "Remove the marker, or review the package.", failed=False)
        else:
            yield package


def _package(path: str, registry: str, text: str) -> Package | Shortfall:
    try:
        return package_of(registry, text)
    except BadInput as error:
        remedy = f"Name a package of the registry, or {IN_THE_TRIAL}."
        return Shortfall(path, text[:120], f"In {path}, {error}", remedy, failed=True)


_READERS = {"pyproject.toml": _pyproject, "package.json": _package_json}
