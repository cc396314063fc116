"""Finds the files of a repository that a skill, a hook or a script names in its text."""

import functools
import posixpath
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from skill_oracle.clients.gate.file_kinds import is_document, is_text_for_a_model
from skill_oracle.clients.gate.links import LinkedTree, LinkTarget, join
from skill_oracle.clients.gate.repository import EXECUTABLE

_CHARACTER = r"[\w.@+/-]"
_WORD = re.compile(f"{_CHARACTER}+")
# This matches the separators of a path that is built from parts,
# as in `join(root, "lib", "a.sh")`, `root / "lib" / "a.sh"` and `"$root"/lib`.
_JOINED = re.compile(r"""["'] ?[,/] ?["']|["']/|\\/""")
_COMMENT = re.compile(r"^[ \t]*(?:#(?!!)|//).*", re.M)
_IMPORT = re.compile(r"from +([\w.]+) +import +\(?([\w, ]*)|import +([\w., ]+)|-m +([\w.]+)")
_CHANGE_FOLDER = re.compile(r"(?:cd|pushd) +\"?(?:\S*[})>]/|\$\w+/)?([\w./-]+)")
_RUNS = re.compile(
    r"""(?:(?<![\w.-])(?:(?:ba|z|da|k)?sh|source|exec(?:ute)?|eval|runs?|python[\d.]*|node|deno|bun|tsx|ts-node|npx|
    ruby|perl|php|pwsh|pytest|make|awk|Rscript|pip3?[ ]install)|(?:^|[;&|`])[ \t]*\.)[ \t:"'`,(\[<]+(?:-[\w=-]+[ "',]+)*
    (?:\$\([^)]*\)|[^\s`])*$""",
    re.X | re.I,
)
# A sentence may say "run" or "Source:" before a document's name, and mean no command.
_INTERPRETS = re.compile(
    r"(?:(?<![\w.-])(?:(?:ba|z|da|k)?sh|source|eval|python[\d.]*|node|ruby|perl|pip3? install)|^ *\.) +"
    r"(?:[-<]\S* +)*(?:.?\$\(cat +)?[^\s`\[]*$"
)
_PIPED = re.compile(r"[^|\n]{0,80}\|\s*(?:sudo +)?(?:(?:ba|z|da)?sh|python[\d.]*|node|perl|ruby)\b")
_STARTS_COMMAND = re.compile(r"""(?:^|[;&|`("']|\$ |sudo )[ \t]*(?:\w+=\S* +)*(?:\$\([^)]*\)|[^\s`])*$""")
_READS = re.compile(r"\b(?:cat|head|tail)(?: +-\S+)* +[^\s>]*$")
_PLUGIN_ROOT = re.compile(r"plugin[\w-]*\W*$", re.I)
_MODULE_ENDINGS = (".js", ".mjs", ".cjs", ".ts", "/index.js", "/index.ts")
_CONTEXT = 200


class FileReference(NamedTuple):
    """One mention of a file."""

    target: LinkTarget
    # This is true if the text runs the file, and false if it only names the file.
    runs: bool
    # The path starts with `..` or from the plugin's folder, so it does not mean a file of the user's own project.
    anchored: bool


class ReferenceFinder:
    """Finds paths in text. It parses no language, so it errs on the side of reporting a reference."""

    def __init__(self, tree: LinkedTree, wanted: Iterable[str]) -> None:
        """Only a path that ends in a name of the `wanted` files, or of their folders, is looked up."""
        self._tree = tree
        self._names = {name for path in wanted for name in path.split("/")}
        self._names |= {posixpath.splitext(name)[0] for name in self._names if name.endswith(_MODULE_ENDINGS)}
        self._unusual_names = {name for folder in tree.folders.values() for name in folder if not _WORD.fullmatch(name)}

    def find(
        self, path: str, text: str, own: Sequence[str], roots: Sequence[str], is_plugin_code: bool
    ) -> Iterator[FileReference]:
        """A relative path is looked up in the `own` folders of the file at `path`, and failing that in `roots`.

        A skill's bare `README.md` or `tests/` usually means the user's. In a plugin's code any name counts.
        """
        is_code = not is_text_for_a_model(path)
        text = _JOINED.sub("/", _COMMENT.sub("", text) if is_code else text)
        entered = {join(start, place) for place in _CHANGE_FOLDER.findall(text) for start in (*own, *roots)}
        roots = [*roots, *sorted(place for place in entered if not self._tree.resolve(place).fault)]
        look_up = functools.cache(lambda word, everywhere: self._targets(word, own, roots, everywhere, is_code))
        for word, before, after in self._mentions(text):
            from_elsewhere, word = word.startswith(("/", "../")), word.lstrip("/")
            anchored = from_elsewhere and bool(is_plugin_code or word.startswith("../") or _PLUGIN_ROOT.search(before))
            for target in look_up(word, from_elsewhere):
                if target.path in self._tree.files:
                    is_program = word.startswith("./") or self._tree.files[target.path].mode == EXECUTABLE
                    runner = _INTERPRETS if is_document(target.path) else _RUNS
                    runs = bool(runner.search(before) or _PIPED.match(after))
                    runs |= is_program and not before.endswith("](") and bool(_STARTS_COMMAND.search(before))
                    if runs or is_plugin_code or "/" in word or _READS.search(before):
                        yield FileReference(target, runs, anchored)
                elif anchored and not f"{path}/".startswith(f"{target.path}/") and target.path != ".":
                    runs, inside = bool(_RUNS.search(before)), self._tree.contents(target.path).files.values()
                    yield from (FileReference(one, runs, True) for one in inside if not one.fault)
        for module in _modules(text, is_code):
            for word in (f"{module}.py", f"{module}/__init__.py", f"{module}/__main__.py"):
                if self._names.issuperset(word.split("/")):
                    yield from (FileReference(target, True, False) for target in look_up(word, False))

    def _mentions(self, text: str) -> Iterator[tuple[str, str, str]]:
        """Yield each path with the text before and after it. A path that follows a variable starts with a slash."""
        odd = sorted((name for name in self._unusual_names if name in text), key=len, reverse=True)
        pattern = re.compile(f"(?:{'|'.join(map(re.escape, odd))}|{_CHARACTER})+") if odd else _WORD
        words = {word: word.rstrip(".").lstrip("@") for word in set(pattern.findall(text))}
        words = {raw: word for raw, word in words.items() if word.rstrip("/").rpartition("/")[2] in self._names}
        for found in pattern.finditer(text) if words else ():
            if (word := words.get(found[0])) is None:
                continue
            before = text[max(0, found.start() - _CONTEXT) : found.start()].rpartition("\n")[2]
            if before.endswith("$"):
                variable, slash, rest = word.partition("/")
                before, word = before + variable, slash + rest
            elif word.startswith("/") and not before.endswith(("}", ")", ">", "%")):
                continue
            if word.strip("/"):
                yield word, before, text[found.end() : found.end() + _CONTEXT]

    def _targets(
        self, word: str, own: Sequence[str], roots: Sequence[str], everywhere: bool, is_code: bool
    ) -> list[LinkTarget]:
        words = [word, *(word + ending for ending in _MODULE_ENDINGS if is_code and word.startswith("."))]
        for starts in [[*own, *roots]] if everywhere else [own, roots]:
            targets = (self._tree.resolve(join(start, one)) for start in dict.fromkeys(starts) for one in words)
            if found := [target for target in targets if not target.fault]:
                return found
        return []


def _modules(text: str, is_code: bool) -> set[str]:
    """The Python modules that the text imports or runs, and the packages above them, as paths."""
    names = set()
    for package, members, imported, run in _IMPORT.findall(text):
        names.add(run)
        if is_code:
            names |= {package, *re.findall(r"[\w.]+", imported)}
            names |= {f"{package.rstrip('.')}.{member}" for member in re.findall(r"\w+", members)}
    parts = [name.strip(".").split(".") for name in names if name.strip(".")]
    return {"/".join(one[:end]) for one in parts for end in range(1, len(one) + 1)}
