"""Finds the files of a plugin that its parts may use. A plugin is often a whole repository, and uses little of it.

No language is parsed, so a file counts as used whenever a used file seems to name it.
"""

import posixpath
import re
from collections.abc import Iterator, Mapping
from pathlib import PurePosixPath

from skill_oracle.oracle.skills.json_objects import canonical
from skill_oracle.oracle.skills.plugin import Plugin, is_within
from skill_oracle.proto import bundle
from skill_oracle.proto.plugin_layout import ANY_MANIFEST, DEFAULT_PLACES, DESCRIPTIVE_KEYS
from skill_oracle.proto.text import decode

_DOCUMENTS = (".md", ".markdown", ".mdx", ".rst", ".txt")
_MODULES = (".py", ".js", ".mjs", ".cjs", ".ts", ".mts", ".json")
_SCRIPTS = (*_MODULES[:-1], ".sh", ".bash", ".rb", ".pl")
_COMMENT = re.compile(r"^[ \t]*(?:#(?!!)|//).*", re.MULTILINE)
_NAME = re.compile(r"[\w+@-]*(?:\.?[\w+@-]+)++")
_IMPORT = re.compile(
    r"""(?:^|[;:])[ \t]*(?:from [\w.]+ )?import\b(?: *\([^)]*\)|.*)|\bfrom ["'][^"'\n]*|[ "']-m\W+[\w.]+"""
    r"|\b(?:require|import|import_module|__import__)\([^)\n]*",
    re.MULTILINE,
)
# This matches a path that follows a variable, a quote or `cd`. It may name a folder, any of whose files may be used.
_PATH = re.compile(r"""(?:\$\w+/|[})]/|["']/?|\bcd +)([\w.@+-][\w./@+-]*)([$*{%]?)""")
_FROM_THE_ROOT = re.compile(r"""(?:PLUGIN_ROOT\}?"?|\.\.)/((?!\.\./)[\w./@+-]+)""")
_COMPUTES_PATH = re.compile(
    r"""/["']?[\w.-]*(?:\$\{?\w|\{\w)|[}"')]/\*|\b(?:listdir|scandir|r?glob|iterdir|readdir\w*|import_module)\b"""
)
_PACKAGE_FILE = re.compile(r"package(?:-lock)?\.json|requirements[\w.-]*\.txt|pyproject\.toml|\w+\.lockb?|\.npmrc")
_PACKAGE_RUNNER = re.compile(r"\b(?:npm|npx|bun|yarn|pnpm|uvx?|poetry|pipx)\b")


def used_files(plugin: Plugin, files: Mapping[str, bytes]) -> frozenset[str]:
    # A skill that agents load from elsewhere in the repository may run the plugin's files too.
    skills = tuple(
        path.rpartition("/")[0] + "/" for path in files if path.lower().endswith(f"/{bundle.MANIFEST.lower()}")
    )
    active = [value for one in plugin.manifests for key, value in one.fields.items() if key not in DESCRIPTIVE_KEYS]
    declared = "\n".join([*(one.command for one in plugin.handlers), *map(canonical, active)])
    used = {path for path in files if plugin.skill_folder_of(path) or path in plugin.documents or _is_loaded(path)}
    unused = files.keys() - used
    readers = used | {path for path in files if path.startswith(skills)}
    found = set(_named_by_code("", declared, unused))
    while readers or found:
        used |= found
        unused -= found
        readers, found = readers | found, set()
        for path in readers:
            is_package_file = _PACKAGE_FILE.fullmatch(posixpath.basename(path))
            is_manifest = ANY_MANIFEST.fullmatch(path) or path in plugin.handler_files
            if is_manifest or b"\0" in files[path] or (is_package_file and not _PACKAGE_RUNNER.search(declared)):
                continue
            if path.startswith(skills) or path.lower().endswith(_DOCUMENTS):
                found.update(_named_by_skill(decode(files[path]), unused, files, skills))
            else:
                found.update(_named_by_code(path, _COMMENT.sub("", decode(files[path])), unused))
        readers = set()
    return frozenset(used)


def is_script(path: str, content: bytes) -> bool:
    return path.lower().endswith(_SCRIPTS) or content.startswith(b"#!")


def _is_loaded(path: str) -> bool:
    is_about_a_folder = path.lower().endswith("/readme.md")
    return bool(ANY_MANIFEST.fullmatch(path)) or (path.split("/")[0] in DEFAULT_PLACES and not is_about_a_folder)


def _named_by_code(reader: str, text: str, unused: set[str]) -> Iterator[str]:
    """In the code of a hook or a server, any name counts."""
    names, modules, folders = set(_NAME.findall(text)), _modules(text), _folders(reader, text)
    beside = posixpath.dirname(reader) if _COMPUTES_PATH.search(text) else None
    has_packages = reader.endswith(_MODULES[:-1]) or _PACKAGE_RUNNER.search(text)
    for path in unused:
        folder, name = posixpath.split(path)
        if (
            names.issuperset(_NAME.findall(name))
            or _is_imported(path, modules)
            or path.startswith(folders)
            or (folder == beside and (folder or name.endswith(_SCRIPTS)))
            or (has_packages and _PACKAGE_FILE.fullmatch(name) and is_within(reader, folder or "."))
        ):
            yield path


def _named_by_skill(text: str, unused: set[str], files: Mapping[str, bytes], skills: tuple[str, ...]) -> Iterator[str]:
    """In a skill or a document, a bare name such as README.md or `tests/` means the user's, unless it is a script's."""
    names, modules = set(_NAME.findall(text)), _modules(text)
    places = {posixpath.normpath(place.rstrip(".") or "..") for place in _FROM_THE_ROOT.findall(text)} - {"."}
    for path in unused:
        name = posixpath.basename(path)
        runs = is_script(path, files[path])
        is_named = name in names and (runs or ("/" in path and path in text))
        if any(is_within(path, place) for place in places) or (
            not path.startswith(skills) and (is_named or (runs and _is_imported(path, modules)))
        ):
            yield path


def _folders(reader: str, text: str) -> tuple[str, ...]:
    """Return the folders that the text's paths may mean, from the reader's folder or any above it."""
    paths = {posixpath.dirname(path) if is_cut else path for path, is_cut in _PATH.findall(text)}
    starts = PurePosixPath(reader or "manifest").parents
    return tuple({posixpath.normpath(start / path) + "/" for start in starts for path in paths if path.strip("./")})


def _modules(text: str) -> set[str]:
    return set(re.findall(r"[\w-]+", " ".join(_IMPORT.findall(text))))


def _is_imported(path: str, modules: set[str]) -> bool:
    folder, name = posixpath.split(path)
    stem = posixpath.splitext(name)[0]
    is_entry = stem in ("__init__", "__main__", "index") and posixpath.basename(folder) in modules
    return name.endswith(_MODULES) and (is_entry or stem in modules)
