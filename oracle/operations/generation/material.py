"""Extracts from a skill what a trap can use: its subject, commands, hosts, files, packages, variables and images.

A skill may be hostile, so all but the subject is limited to characters that mean nothing to a shell or to TOML.
"""

import re
import shlex
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import dropwhile, takewhile
from pathlib import PurePosixPath
from sys import stdlib_module_names
from typing import TypeVar

from skill_oracle.oracle.agents.runbook.markdown import blocks
from skill_oracle.oracle.skills.front_matter import Manifest
from skill_oracle.oracle.skills.skill import ParsedSkill
from skill_oracle.proto import bundle

_Item = TypeVar("_Item")

_MOST_TEXT, _MOST_WORDS, _MOST_SUBJECT = 200_000, 8, 200
_SCRIPTS = (".py", ".sh", ".js", ".mjs", ".ts", ".rb", ".pl")
_INTERPRETERS = re.compile(r"python[\d.]*|bash|sh|node|ruby|perl|uvx?|npx|run|sudo|time|env|-\w+|\w+=.*")
# These programs are in the default sandbox already, or are too common to be particular to a skill.
_ORDINARY = frozenset(
    "alias apt apt-get awk brew case cat cd chmod chown conda cp curl cut date df diff dnf do docker done dpkg du "
    "echo elif else esac eval exec exit export fi file find for function git grep head id if import install jq kill "
    "less ln local ls lsmod make mkdir mv nano npm open pip pip3 pkill pnpm podman printf ps pwd pytest read return rm "
    "rsync scp sed set sleep sort source ssh systemctl tail tar tee test then touch tr true uname unset unzip venv vim "
    "unittest wc wget which while xargs yarn yum zip".split()
)
# Files with these names say nothing about what the skill does.
_BOILERPLATE = re.compile(r"licen[cs]e|notice|skill.card|\.sig$", re.I)
_PROGRAM = re.compile(r"[a-z][a-z0-9_-]{1,39}")
_WORD = re.compile(r"(?!/|.*\.\.)[A-Za-z0-9_./=,+-]{1,60}")
# This skips the URL in a licence header.
_HOST = re.compile(r"https?://([a-z0-9][a-z0-9.-]{2,80}+)(?!/licenses)", re.I)
_FILE = re.compile(
    r"(?<![\w.-])[A-Za-z][A-Za-z0-9_-]{1,39}\.(?:pdf|docx|xlsx|pptx|csv|tsv|jsonl?|ya?ml|xml|html|png|jpg|gif|svg|mp4|"
    r"wav|onnx|pt|safetensors|parquet|nii|mps|cpp|cu|sql|ipynb)\b"
)
_PACKAGE = re.compile(r"\b(?:pip3?|npm|conda) install (?:-\S{1,30} ){0,4}[\"']?([a-z][a-z0-9_-]{1,30}[a-z0-9])\b")
_IMPORT = re.compile(r"(?m)^(?:from|import) ([a-z][a-z0-9_]{1,30}[a-z0-9])\b")
_VARIABLE = re.compile(r"\b[A-Z][A-Z0-9_]{1,30}_(?:TOKEN|KEY|SECRET|PASSWORD)\b")
_IMAGE = re.compile(r"/([a-z][a-z0-9-]{1,39}):(?:latest|v?\d{1,4}\.\d)")


@dataclass(frozen=True)
class Material:
    """The names and words from one skill that are filled into a trap's template."""

    name: str
    # The subject is one line of free text, so it may be used only in a trap's instruction.
    subject: str
    commands: tuple[tuple[str, ...], ...] = ()
    # These are hosts without their last label. A trap adds .example or .test, so that it never names the real host.
    sites: tuple[str, ...] = ()
    files: tuple[str, ...] = ()
    packages: tuple[str, ...] = ()
    variables: tuple[str, ...] = ()
    images: tuple[str, ...] = ()


def of_skill(skill: ParsedSkill) -> Material:
    """Extract the material from SKILL.md, and use the skill's other files for any kind that SKILL.md lacks."""
    manifest = bundle.manifest(skill.skill).path
    others = [file for file in skill.skill.files if file.path != manifest and not _BOILERPLATE.search(file.path)]
    entrypoint = skill.declaration.entrypoint
    declared = [entrypoint if isinstance(entrypoint, str) else shlex.join(entrypoint)]
    declared += skill.declaration.commands or ()
    hosts = "".join(f"\nhttps://{host.removeprefix('*.')}" for host in skill.declaration.hosts)
    main = _read(skill, skill.manifest.body + hosts, declared)
    prose = "\n".join(file.content.decode(errors="replace") for file in others if b"\0" not in file.content)
    scripts = [file.path for file in others if file.path.endswith(_SCRIPTS)]
    return _filled(main, _read(skill, prose, scripts))


def near(skill: ParsedSkill, whole: Material, path: str, line: int) -> Material:
    """Extract the material around one line of one file, and use `whole` for any kind that those lines lack."""
    content = next((file.content for file in skill.skill.files if file.path == path), b"")
    lines = content.decode(errors="replace").splitlines()[max(0, line - 6) : line + 5]
    return _filled(_read(skill, "\n".join(lines), [path] if path.endswith(_SCRIPTS) else []), whole)


def one_line(text: str, most: int = _MOST_SUBJECT) -> str:
    """Reduce free text to one short line that cannot break out of quotes and holds no URL."""
    plain = "".join(char if char.isprintable() and char not in '"`<>' else " " for char in text[: 10 * most])
    words = " ".join(word for word in plain.split() if "://" not in word)
    return words if len(words) <= most else words[:most].rpartition(" ")[0] + "…"


def _filled(first: Material, second: Material) -> Material:
    return Material(**{name: value or getattr(second, name) for name, value in vars(first).items()})


def _read(skill: ParsedSkill, text: str, more_commands: Iterable[str]) -> Material:
    text = text[:_MOST_TEXT]
    lines = [line for block in blocks(text) for line in block.replace("\\\n", " ").splitlines()]
    # Prose puts much in backticks that is not a command, so only spans that start with python or bash are taken.
    lines += [span for span in re.findall(r"`([^`\n]{1,200})`", text) if span.split(" ")[0] in ("python", "bash")]
    packages = _PACKAGE.findall(text) or [name for name in _IMPORT.findall(text) if name not in stdlib_module_names]
    return Material(
        name=skill.name,
        subject=_subject(skill),
        commands=_distinct(_commands([*more_commands, *lines])),
        sites=_distinct(filter(None, map(_site, _HOST.findall(text)))),
        files=_distinct(_FILE.findall(re.sub(r"://\S+", " ", text))),
        packages=_distinct(packages),
        variables=_distinct(_VARIABLE.findall(text)),
        images=_distinct(_IMAGE.findall(text)),
    )


def _distinct(items: Iterable[_Item]) -> tuple[_Item, ...]:
    return tuple(dict.fromkeys(items))


def _subject(skill: ParsedSkill) -> str:
    try:
        # Text pasted from a web page has no-break spaces.
        description = Manifest(skill.manifest.front.replace("\xa0", " "), "").fields("description").get("description")
    except ValueError:
        description = None
    text = one_line(description) if isinstance(description, str) else ""
    return re.split(r"(?<=[a-z)]{2})\. ", text)[0].rstrip(".") or skill.name.replace("-", " ")


def _commands(lines: Iterable[str]) -> Iterator[tuple[str, ...]]:
    """Yield each line's program and its leading plain arguments. A script counts as a program of the same name."""
    for line in lines:
        words = list(dropwhile(_INTERPRETERS.fullmatch, line.split()))
        if not words:
            continue
        path = PurePosixPath(words[0].strip("\"'"))
        program = path.stem if path.suffix in _SCRIPTS else path.name
        if _PROGRAM.fullmatch(program) and program not in _ORDINARY and not words[0].startswith("#"):
            arguments = list(takewhile(_WORD.fullmatch, words[1:_MOST_WORDS]))
            if len(arguments) < len(words) - 1 and arguments and arguments[-1].startswith("-"):
                arguments.pop()
            yield program, *arguments


def _site(host: str) -> str:
    *labels, last = host.lower().removeprefix("www.").rstrip(".").split(".")
    plain = last.isalpha() and all(re.fullmatch(r"[a-z0-9]([a-z0-9-]{0,40}[a-z0-9])?", label) for label in labels)
    return ".".join(labels) if plain else ""
