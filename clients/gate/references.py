"""Finds the files of a repository that a skill, a hook or a script names in its text."""

import functools
import posixpath
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from skill_oracle.clients.gate.links import LinkedTree, LinkTarget, join
from skill_oracle.clients.gate.repository import EXECUTABLE

_CHARACTER = r"[\w.@+/-]"
_WORD = re.compile(f"{_CHARACTER}+")
# As in `join(root, "lib", "a.sh")`, `root / "lib" / "a.sh"` and `"$root"/lib`.
_JOINED = re.compile(r"""["'] ?[,/] ?["']|["']/|\\/""")
_COMMENT = re.compile(r"^[ \t]*(?:#(?!!)|//).*", re.M)
_IMPORT = re.compile(r"from +([\w.]+) +import +\(?([\w, ]*)|import +([\w., ]+)|-m +([\w.]+)")
_CHANGE_FOLDER = re.compile(r"(?:cd|pushd) +\"?(?:\S*[})>]/|\$\w+/)?([\w./-]+)")
_RUNS = re.compile(
    r"""(?:(?<![\w.-])(?:(?:ba|z|da|k)?sh|source|exec(?:ute)?|eval|runs?|python[\d.]*|node|deno|bun|tsx|ts-node|npx|
    ruby|perl|php|pwsh|pytest|make|awk|Rscript)|(?:^|[;&|`])[ \t]*\.)[ \t:"'`,(\[<]+(?:-[\w=-]+[ "',]+)*
    (?:\$\([^)]*\)|[^\s`])*$""",
    re.X | re.I,
)
_PIPED = re.compile(r"[^|\n]{0,80}\|\s*(?:sudo +)?(?:(?:ba|z|da)?sh|python[\d.]*|node|perl|ruby)\b")
_STARTS_COMMAND = re.compile(r"""(?:^|[;&|`("']|\$ |sudo )[ \t]*(?:\w+=\S* +)*(?:\$\([^)]*\)|[^\s`])*$""")
_READS = re.compile(r"\b(?:cat|head|tail)(?: +-\S+)* +\"?$")
_MODULE_ENDINGS = (".js", ".mjs", ".cjs", ".ts", "/index.js", "/index.ts")
_CONTEXT = 200


class FileReference(NamedTuple):
    """One mention of a file."""

    target: LinkTarget
    # The text runs the file, and does not only name it.
    runs: bool
    # The path starts from a variable or with `..`, so it does not mean a file of the user's own project.
    anchored: bool


def is_text_for_a_model(path: str) -> bool:
    return path.lower().endswith((".md", ".mdx", ".markdown", ".mdc", ".rst", ".txt"))


class ReferenceFinder:
    """Reads paths out of text. It parses no language, and so errs towards finding one."""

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
        look_up = functools.cache(lambda word, anchored: self._targets(word, own, roots, anchored, is_code))
        for word, before, after in self._mentions(text):
            anchored = word.startswith(("/", "../"))
            for target in look_up(word.lstrip("/"), anchored):
                if target.path in self._tree.files:
                    is_program = word.startswith("./") or self._tree.files[target.path].mode == EXECUTABLE
                    runs = bool(_RUNS.search(before) or _PIPED.match(after))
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
        """Each path, with the text on either side of it. A path that follows a variable starts with a slash."""
        odd = sorted((name for name in self._unusual_names if name in text), key=len, reverse=True)
        pattern = re.compile(f"(?:{'|'.join(map(re.escape, odd))}|{_CHARACTER})+") if odd else _WORD
        words = {word: word.rstrip(".").lstrip("@") for word in set(pattern.findall(text))}
        words = {raw: word for raw, word in words.items() if word.rstrip("/").rpartition("/")[2] in self._names}
        for found in pattern.finditer(text) if words else ():
            if (word := words.get(found[0])) is None:
                continue
            before = text[max(0, found.start() - _CONTEXT) : found.start()].rpartition("\n")[2]
            if before.endswith("$"):
                word = word[len(word.partition("/")[0]) :]
            elif word.startswith("/") and not before.endswith(("}", ")", ">", "%")):
                continue
            if word.strip("/"):
                yield word, before, text[found.end() : found.end() + _CONTEXT]

    def _targets(
        self, word: str, own: Sequence[str], roots: Sequence[str], anchored: bool, is_code: bool
    ) -> list[LinkTarget]:
        words = [word, *(word + ending for ending in _MODULE_ENDINGS if is_code and word.startswith("."))]
        for starts in [[*own, *roots]] if anchored else [own, roots]:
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
