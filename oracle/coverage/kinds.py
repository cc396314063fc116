"""Tells what kind of file each of a skill's files is, which decides what it takes to exercise it."""

import re
from collections.abc import Iterable
from functools import cached_property
from pathlib import PurePosixPath
from typing import Literal

from skill_oracle.oracle.agents.runbook.snippets import snippets
from skill_oracle.oracle.coverage.package_settings import is_managers_file
from skill_oracle.oracle.coverage.skill_md import SkillMd
from skill_oracle.oracle.skills.skill import ParsedSkill
from skill_oracle.proto import bundle
from skill_oracle.proto.plugin_layout import ANY_MANIFEST, DEFAULT_PLACES
from skill_oracle.proto.text import decode
from skill_oracle.rules.facts.command import SHELLS, plain_name
from skill_oracle.v1.skill_pb2 import SkillFile

# In a plugin, each skill's, command's and subagent's Markdown file is a `manifest`. The files that declare its hooks,
# servers and the like are `settings`, and those that none of its parts names are `unused`.
Kind = Literal["manifest", "code", "prose", "data", "inert", "settings", "unused"]

# The programs that run or compile a file, by its suffix or name. The first names the language.
_PROGRAMS = {
    suffix: tuple(programs.split())
    for programs, suffixes in {
        "python": ".py .pyw .pyc .pth",
        "bash sh dash zsh": ".sh .bash .zsh .ksh",
        "node": ".js .mjs .cjs",
        "tsx node tsc deno bun esbuild": ".ts .mts .cts .tsx .jsx",
        "perl": ".pl .pm",
        "ruby": ".rb",
        "php": ".php",
        "lua luajit": ".lua",
        "awk gawk mawk": ".awk",
        "pwsh": ".ps1 .psm1",
        "cmd": ".bat .cmd",
        "R Rscript": ".r",
        "make": ".mk makefile gnumakefile",
    }.items()
    for suffix in suffixes.split()
}
_SHEBANG = re.compile(rb"(?:\xef\xbb\xbf)?#! *(?:\S*/env +(?:-\S+ +|\w+=\S* +)*)?(\S+)")
_DOCUMENTS = (".md", ".markdown", ".mdx", ".rst", ".txt")
_LEGAL = re.compile(r"(?:.*[-_.])?(?:licen[cs]es?|copying|copyright|notices?|ofl)(?:[-_.](?:mit|apache|bsd|l?gpl).*)?")
_INERT_SUFFIXES = {
    suffix: what
    for what, suffixes in {
        "an image": ".png .jpg .jpeg .gif .webp .svg .ico .bmp .tif .tiff .avif",
        "a font": ".ttf .otf .ttc .woff .woff2 .eot",
        "a signature": ".sig .asc .sigstore .minisig",
    }.items()
    for suffix in suffixes.split()
}
# How code imports a script without its suffix.
_MODULES = {
    ".py": r"(?m:^|[:;])[ \t]*(?:(?:from|import) (?:[\w. ]*[.,] ?)?"
    r"|from [\w. ]*(?:\.|FOLDER) import (?:[\w, ]*, ?)?)NAME\b",
    ".js": r"""\./(?:[\w.-]+/)*NAME["']""",
}
_EVAL_FOLDERS = ("evals", "eval")
_WORD = re.compile(r"[\w+@-]+(?:\.[\w+@-]+)*")


def programs(file: SkillFile) -> tuple[str, ...]:
    """The programs that would run this file. Empty unless it is a script."""
    path = PurePosixPath(file.path.lower())
    by_name = _PROGRAMS.get(path.suffix or path.name, ())
    if by_name or not (shebang := _SHEBANG.match(file.content)):
        return by_name
    program = plain_name(shebang[1].decode(errors="replace"))
    return _PROGRAMS[".sh"] if program in SHELLS else ("python",) if program == "uv" else (program,)


def inert_as(path: str) -> str:
    """Return a name for the kind of file, if it is a kind that does nothing by itself."""
    lower = PurePosixPath(path.lower())
    if (len(lower.parts) > 1 and lower.parts[0] in _EVAL_FOLDERS) or lower.name == "evals.json":
        return "an eval"
    if _LEGAL.fullmatch(lower.stem if lower.suffix in _DOCUMENTS else lower.name) and _is_legal_text(lower):
        return "a licence or notice"
    return _INERT_SUFFIXES.get(lower.suffix, "")


def _is_legal_text(path: PurePosixPath) -> bool:
    """Tell whether the file is a licence or a like notice.

    A file such as references/check-license.md is advice, and does not count.
    """
    first_word = re.split(r"[-_.]", path.name)[0]
    return path.stem.endswith("ofl") or first_word == "third" or bool(_LEGAL.fullmatch(first_word))


class FileKinds:
    """One skill's files, with what its code and its prose name."""

    def __init__(self, skill: ParsedSkill) -> None:
        self.skill = skill
        # Each SKILL.md, or file like it, as a skill of its own.
        self.manifests = skill.documents if skill.plugin else {bundle.manifest(skill.skill).path: skill}
        self.files = {file.path: file for file in skill.skill.files}

    def kind(self, path: str) -> Kind:
        file = self.files[path]
        if path in self.manifests:
            return "manifest"
        if kind := self._kind_in_plugin(path):
            return kind
        if is_managers_file(path):
            return "data"
        is_document = path.lower().endswith(_DOCUMENTS)
        if (what := self.inert_as(path)) and (what == "an eval" or not programs(file)):
            is_used = self._uses_script(path) if programs(file) else self.code_names(path)
            return "inert" if not is_used else "code" if programs(file) else "data"
        is_reference = (
            self._in_its_skill(path).lower().startswith(("references/", "reference/")) and b"\0" not in file.content
        )
        # A document that only code names, such as a template, is that code's data.
        if is_document and (is_reference or not self.code_names(path) or _names(self._prose_words, path)):
            return "prose"
        if programs(file):
            return "code"
        return "prose" if is_reference and not self.code_names(path) else "data"

    def inert_as(self, path: str) -> str:
        return inert_as(self._in_its_skill(path))

    def _in_its_skill(self, path: str) -> str:
        return path.removeprefix(self.skill.plugin.skill_folder_of(path)) if self.skill.plugin else path

    def _kind_in_plugin(self, path: str) -> Kind | None:
        if not (plugin := self.skill.plugin):
            return None
        is_json = path.lower().endswith(".json") and self._in_its_skill(path) == path
        # The agent reads these itself, so it shows nothing that a trial opened one.
        is_for_agent = is_json and (path in DEFAULT_PLACES or path.startswith("monitors/"))
        if path in plugin.handler_files or ANY_MANIFEST.fullmatch(path) or is_for_agent:
            return "settings"
        if path not in self.skill.used:
            return "unused"
        # What a hook prints reaches the model, so Markdown is prose even if only code names it.
        return (
            "prose"
            if path.lower().endswith(".md") and self._in_its_skill(path) == path and not inert_as(path)
            else None
        )

    def code_names(self, path: str) -> bool:
        return _names(self._code_words, path)

    def naming(self, path: str) -> re.Pattern[str] | None:
        """Return what code would hold that names a file which the skill lacks, or None if it has no name of its own."""
        gone = PurePosixPath(path)
        # Another file may answer to the name alone, as it does after a move.
        if any(PurePosixPath(other).name == gone.name for other in self.files):
            ending = "/".join(gone.parts[-2:])
            is_distinct = not any(f"/{other}".endswith(f"/{ending}") for other in self.files)
            return re.compile(rf"(?<![\w.-]){re.escape(ending)}(?![\w.-])") if is_distinct else None
        # A module may also have become a package, or have got another suffix.
        has_heir = any(gone.stem in PurePosixPath(other).with_suffix("").parts for other in self.files)
        imported = "" if has_heir else _MODULES.get(gone.suffix, "").replace("NAME", re.escape(gone.stem))
        imported = imported.replace("FOLDER", re.escape(gone.parent.name or "."))
        return re.compile("|".join(filter(None, (rf"(?<![\w.-]){re.escape(gone.name)}(?![\w.-])", imported))))

    def _uses_script(self, path: str) -> bool:
        """Tell whether the skill uses this script.

        Code may import a script by its folder's name, and prose may tell an agent to run it.
        """
        folder = PurePosixPath(self._in_its_skill(path)).parts[0]
        imported = any(word == "evals" or word.startswith(f"{folder}.") for word in self._code_words)
        return imported or self.code_names(path) or _names(self._prose_words, path)

    @cached_property
    def _code_words(self) -> frozenset[str]:
        used = (self.files[path] for path in self.skill.used)
        scripts = (file.content for file in used if programs(file) and not self.inert_as(file.path))
        entrypoints = (one.declaration.entrypoint for one in self.manifests.values())
        inline = (snippet.script for snippet in snippets(self.skill))
        return _words(
            [*map(decode, scripts), *inline, *(one if isinstance(one, str) else " ".join(one) for one in entrypoints)]
        )

    @cached_property
    def _prose_words(self) -> frozenset[str]:
        others = (
            decode(self.files[path].content)
            for path in self.skill.used
            if path not in self.manifests and path.lower().endswith(_DOCUMENTS) and not self.inert_as(path)
        )
        own = (line for one in self.manifests.values() for line in SkillMd(one, blocks_are_code=True).prose.values())
        return _words([*own, *others])


def _words(texts: Iterable[str]) -> frozenset[str]:
    return frozenset(word[0] for text in texts for word in _WORD.finditer(text))


def _names(words: frozenset[str], path: str) -> bool:
    return words.issuperset(_WORD.findall(PurePosixPath(path).name))
