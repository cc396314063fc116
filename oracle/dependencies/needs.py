"""Decides which packages a skill's trials are to have, from its files and the config alone."""

import posixpath
import re
import shlex
import sys
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field

from packaging.specifiers import SpecifierSet

from skill_oracle.oracle.agents.runbook.snippets import snippets
from skill_oracle.oracle.dependencies import manifests, uses
from skill_oracle.oracle.dependencies.report import Shortfall
from skill_oracle.oracle.dependencies.uses import Use
from skill_oracle.oracle.skills.dependency_settings import DependencySettings
from skill_oracle.oracle.skills.dependency_table import Package, table
from skill_oracle.oracle.skills.skill import ParsedSkill
from skill_oracle.proto import bundle
from skill_oracle.proto.text import decode

# What these folders hold is not run as the skill's own code.
_NOT_OWN_CODE = re.compile(r"(^evals|(^|/)(node_modules|site-packages))/")
# A skill's tests and scripts commonly put these on Python's path.
_IMPORT_FOLDERS = ("scripts", "lib", "src")
_CODE_SPAN = re.compile(r"(?<!`)`([^`\n]+ [^`\n]+)`")
_MOST_PACKAGES = 200


@dataclass
class Needs:
    """What one skill is to be given. Earlier packages win where two conflict."""

    # Each package, and the skill's files that ask for it. The config is the empty path.
    packages: dict[Package, set[str]] = field(default_factory=dict)
    # The packages that the skill asks for and that neither our table nor the config names.
    unlisted: set[Package] = field(default_factory=set)
    manifests: frozenset[str] = frozenset()
    shortfalls: list[Shortfall] = field(default_factory=list)


def work_out(skill: ParsedSkill, settings: DependencySettings, registries: Collection[str]) -> Needs:
    files = {file.path: file.content for file in skill.skill.files if file.path in skill.used}
    files = {path: content for path, content in files.items() if not _NOT_OWN_CODE.search(_in_its_skill(skill, path))}
    scripts = {path: language for path, content in files.items() if (language := uses.language_of(path, content))}
    builder = _NeedsBuilder(settings, registries, frozenset(declaring := manifests.paths(files)))
    declared = [(path, one) for path in declaring for one in manifests.read(path, files)]
    for path in (path for path, language in scripts.items() if language == "python"):
        declared += [(path, one) for one in manifests.script_header(path, decode(files[path]))]
    for path, one in declared:
        builder.add_declared(path, one)
    if settings.infer:
        for path, use in dict.fromkeys(_uses(skill, files, scripts)):
            if not _is_local(use, path, files):
                builder.add_used(path, use)
    return builder.needs


def _in_its_skill(skill: ParsedSkill, path: str) -> str:
    return path.removeprefix(skill.plugin.skill_folder_of(path)) if skill.plugin else path


class _NeedsBuilder:
    def __init__(self, settings: DependencySettings, registries: Collection[str], declaring: frozenset[str]) -> None:
        self.needs = Needs({package: {""} for package in settings.packages()}, manifests=declaring)
        self._registries, self._stacks = registries, settings.allowed_stacks()
        self._configured = set(map(str, self.needs.packages))

    def add_declared(self, path: str, one: Package | Shortfall) -> None:
        if isinstance(one, Shortfall):
            self.needs.shortfalls.append(one)
        elif str(one) in table().listed or str(one) in self._configured:
            self._add(path, one.name, one)
        elif one.registry in self._registries or self._is_left_out_as_heavy(one):
            self._add(path, one.name, one, unlisted=True)
        else:
            message = f"{path} asks for {one.name}, which was not fetched: it is not in our table of known packages."
            remedy = (
                f'Add "{one.registry}" to `[packages] registries` in the config, '
                f"or name the package in `[dependencies] {one.registry}`."
            )
            self.needs.shortfalls.append(Shortfall(path, one.name, message, remedy, failed=False))

    def add_used(self, path: str, use: Use) -> None:
        """Add the packages for a module or program that a file uses.

        A name that the table lacks is never fetched, since anyone could have registered it.
        """
        for package in table().provider(use.kind, use.name):
            self._add(path, use.name.partition(".")[0] if use.kind == "python" else use.name, package)

    def _is_left_out_as_heavy(self, package: Package) -> bool:
        return table().stack_of(package) not in ("", *self._stacks)

    def _add(self, path: str, name: str, package: Package, unlisted: bool = False) -> None:
        if self._is_left_out_as_heavy(package):
            self.needs.shortfalls.append(heavy_shortfall(path, name, package))
        elif len(self.needs.packages) >= _MOST_PACKAGES and package not in self.needs.packages:
            message = f"{path} asks for {package.name}, but a skill may have at most {_MOST_PACKAGES} packages."
            self.needs.shortfalls.append(Shortfall(path, name, message, "Name fewer.", failed=True))
        elif not _is_in_image(package):
            self.needs.packages.setdefault(package, set()).add(path)
            self.needs.unlisted.update([package] if unlisted else [])


def heavy_shortfall(path: str, name: str, heavy: Package) -> Shortfall:
    stack = table().stack_of(heavy)
    message = f"{path or 'The config'} needs {name}, which was left out since it takes the heavy stack {stack}."
    return Shortfall(path, name, message, f'Add "{stack}" to `[dependencies] heavy` in the config.', failed=False)


def _is_in_image(package: Package) -> bool:
    version = table().image.get(package.name) if package.registry == "pypi" else None
    return bool(version and "[" not in package.detail and version in SpecifierSet(package.detail))


def _uses(skill: ParsedSkill, files: Mapping[str, bytes], scripts: Mapping[str, str]) -> Iterator[tuple[str, Use]]:
    for path, language in scripts.items():
        yield from ((path, use) for use in uses.in_script(language, decode(files[path])))
    for path, document in skill.documents.items():
        yield from ((path, use) for use in _command_uses(document, scripts))
    for handler in skill.plugin.handlers if skill.plugin else ():
        yield from ((handler.path, use) for use in uses.in_code("shell", handler.command))
    if not skill.plugin:
        yield from ((bundle.manifest(skill.skill).path, use) for use in _command_uses(skill, scripts))


def _command_uses(skill: ParsedSkill, scripts: Collection[str]) -> Iterator[Use]:
    entrypoint, names = skill.declaration.entrypoint, set(map(posixpath.basename, scripts))
    commands = [entrypoint if isinstance(entrypoint, str) else shlex.join(entrypoint)]
    commands += (snippet.script for snippet in snippets(skill))
    # The text may give a script's command line in a sentence.
    commands += (span for span in _CODE_SPAN.findall(skill.manifest.body) if names & set(re.split(r"[\s/\"']", span)))
    yield from (use for command in commands for use in uses.in_code("shell", command))


def _is_local(use: Use, importer: str, files: Mapping[str, bytes]) -> bool:
    """Whether the module is the standard library's, or one of the skill's own that this file can import."""
    if use.kind != "python":
        return False
    name, parts = use.name.partition(".")[0], importer.split("/")[:-1]
    above = ("/".join(parts[:end]) for end in range(len(parts) + 1))
    # Inside a package, a neighbour is imported by the package's name and hides nothing.
    folders = [*_IMPORT_FOLDERS, *(one for one in above if posixpath.join(one, "__init__.py") not in files)]
    places = (posixpath.join(folder, name + ending) for folder in folders for ending in (".py", "/__init__.py"))
    return name in sys.stdlib_module_names or any(place in files for place in places)
