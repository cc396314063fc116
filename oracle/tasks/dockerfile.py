"""Rewrites BuildKit's additions to a Dockerfile for Docker's classic builder, and names those that it cannot.

Harbor builds with BuildKit. The classic builder is the one that every daemon has, and it needs no image from a registry
to read a Dockerfile.
"""

import json
import posixpath
import re
import shlex
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from typing import NamedTuple

from skill_oracle.sandbox.spec import SeedFile

_FLAG = re.compile(r"\s*--([a-z-]+)(?:=(\S*))?")
# Quoted text is matched too, so that a `<<` inside it is passed over.
_HEREDOC = re.compile(r"""(?<!\S)\d*<<(-?)[ \t]*(['"]?)([\w.-]+)\2|\\.|'[^']*'|"(?:\\.|[^"\\])*\"""")
_FRONTEND = re.compile(r"\A(?:#.*\n)*?#\s*syntax\s*=\s*(?!(?:docker\.io/)?docker/dockerfile\b)(\S+)", re.IGNORECASE)
# These mounts only make a build faster.
_SPARE_MOUNT = re.compile(r"(.*,)?type=(cache|tmpfs)(?!.*from=)(,.*)?")
_CLASSIC_FLAGS = ("from", "chown", "platform")
_IDLE_PROGRAMS = ("", "sh", "bash", "-c", "-l", "tini", "dumb-init", "--", "env", "sleep", "infinity")


class _Heredoc(NamedTuple):
    marker: str
    name: str
    is_quoted: bool
    text: str


class _Instruction(NamedTuple):
    source: str
    keyword: str
    flags: list[tuple[str, str]]
    arguments: str
    heredocs: list[_Heredoc]


@dataclass
class _Stage:
    user: str = ""
    shell: list[str] = field(default_factory=lambda: ["/bin/sh", "-c"])
    entrypoint: list[str] = field(default_factory=list)


class ClassicBuild:
    """A build context as the classic builder can take it, and what its Dockerfile needs that cannot be given."""

    def __init__(self, context: tuple[SeedFile, ...]) -> None:
        self._files = {file.path: file for file in context}
        dockerfile = self._files["Dockerfile"]
        text = dockerfile.content.decode("utf-8-sig", errors="surrogateescape").replace("\r\n", "\n")
        self.needs = [f"the Dockerfile frontend {found[1]}"] if (found := _FRONTEND.match(text)) else []
        self._stage = _Stage()
        self._stages: dict[str, _Stage] = {}
        rewritten = "".join(self._rewrite(instruction) for instruction in _instructions(text))
        if rewritten != text:
            self._files["Dockerfile"] = replace(dockerfile, content=rewritten.encode(errors="surrogateescape"))
        # Harbor starts the image's entrypoint beside the agent. A trial has no process but the agent's.
        if any(posixpath.basename(word) not in _IDLE_PROGRAMS for word in self._stage.entrypoint):
            self.needs.append(f"its image's ENTRYPOINT ({' '.join(self._stage.entrypoint)}) to run beside the agent")
        self.files = tuple(self._files.values())

    def _rewrite(self, instruction: _Instruction) -> str:
        self._follow(instruction)
        keyword, heredocs = instruction.keyword, instruction.heredocs
        if keyword not in ("FROM", "RUN", "COPY", "ADD"):
            return instruction.source
        kept = [(name, value) for name, value in instruction.flags if self._keeps(instruction, name, value)]
        if heredocs:
            return self._run_heredoc(instruction) if keyword == "RUN" else self._copy_heredocs(instruction)
        if kept == instruction.flags:
            return instruction.source
        return " ".join([keyword, *(f"--{name}={value}" for name, value in kept), instruction.arguments]) + "\n"

    def _follow(self, instruction: _Instruction) -> None:
        """Keep track of what the current stage has set, or has from the stage on which it is built."""
        words = _words(instruction.arguments)
        if instruction.keyword == "FROM" and words:
            self._stage = self._stages[words[-1].lower()] = replace(self._stages.get(words[0].lower(), _Stage()))
        elif instruction.keyword == "USER":
            self._stage.user = instruction.arguments
        elif instruction.keyword == "SHELL":
            self._stage.shell = words
        elif instruction.keyword == "ENTRYPOINT":
            self._stage.entrypoint = words

    def _keeps(self, instruction: _Instruction, name: str, value: str) -> bool:
        """Say whether a flag stays. One that goes has no effect on the image, is done otherwise, or is a need."""
        if name in _CLASSIC_FLAGS:
            return not re.search("(BUILD|TARGET)PLATFORM", value)
        is_spare = name == "link" or (name, value) == ("network", "default")
        is_spare = is_spare or (name == "mount" and bool(_SPARE_MOUNT.fullmatch(value)))
        if not (is_spare or (name == "chmod" and (instruction.heredocs or self._change_modes(instruction, value)))):
            self.needs.append(f"BuildKit's {instruction.keyword} --{name}={value}".rstrip("="))
        return False

    def _change_modes(self, instruction: _Instruction, mode: str) -> bool:
        """The classic builder copies a file with the mode that it has in the context."""
        sources = [posixpath.normpath(f"/{source}").lstrip("/") for source in _words(instruction.arguments)[:-1]]
        globs = [glob for source in sources for glob in (source, posixpath.join(source, "*"))]
        chosen = [path for path in self._files if any(fnmatchcase(path, glob) for glob in globs)]
        if "from" in dict(instruction.flags) or not (chosen and re.fullmatch("[0-7]{3,4}", mode)):
            return False
        self._files.update({path: replace(self._files[path], mode=int(mode, 8)) for path in chosen})
        return True

    def _run_heredoc(self, instruction: _Instruction) -> str:
        first = instruction.heredocs[0]
        if instruction.arguments != first.marker:
            bodies = "".join(f"{heredoc.text}{heredoc.name}\n" for heredoc in instruction.heredocs)
            return _run([*self._stage.shell, f"{instruction.arguments}\n{bodies}"])
        if not first.text.startswith("#!"):
            return _run([*self._stage.shell, first.text])
        script = 'f=$(mktemp) && printf %s "$1" >"$f" && chmod +x "$f" && "$f" && rm "$f"'
        return _run(["/bin/sh", "-c", script, "sh", first.text])

    def _copy_heredocs(self, instruction: _Instruction) -> str:
        flags, rest = dict(instruction.flags), instruction.arguments
        for heredoc in instruction.heredocs:
            rest = rest.replace(heredoc.marker, "", 1)
        if len(places := _words(rest)) != 1:
            self.needs.append(f"BuildKit's {instruction.keyword} of both files and here-documents")
            return instruction.source
        lines = ["set -e"]
        for _, name, is_quoted, text in instruction.heredocs:
            # BuildKit expands variables in an unquoted here-document, but runs no command in it.
            word, body = (f"'{name}'", text) if is_quoted else (name, re.sub(r"(?<!\\)(`|\$\()", r"\\\1", text))
            lines += [f'f="{places[0]}"', f'case $f in */) f="$f"{name} ;; *) [ ! -d "$f" ] || f=$f/{name} ;; esac']
            lines += ['mkdir -p "$(dirname "$f")"', f'cat >"$f" <<{word}\n{body}{name}']
            lines += [f'{change} "{flags[change]}" "$f"' for change in ("chown", "chmod") if change in flags]
        run = _run(["/bin/sh", "-c", "\n".join(lines)])
        return f"USER 0\n{run}USER {self._stage.user}\n" if self._stage.user else run


def _run(argv: list[str]) -> str:
    return f"RUN {json.dumps(argv)}\n"


def _words(arguments: str) -> list[str]:
    """Split arguments that are written as a JSON list, or as a shell's words."""
    try:
        return list(map(str, json.loads(arguments))) if arguments.startswith("[") else shlex.split(arguments)
    except ValueError:
        return arguments.split()


def _instructions(text: str) -> Iterator[_Instruction]:
    """Yield each instruction, comment and blank line. Their sources, joined, are the text."""
    lines, at = re.findall(r".*\n|.+", text), 0
    while at < len(lines):
        start, joined = at, ""
        while at < len(lines):
            line, at = lines[at].rstrip(), at + 1
            is_comment = not line or line.lstrip().startswith("#")
            joined += "" if is_comment else line.removesuffix("\\")
            if not (joined if is_comment else line.endswith("\\")):
                break
        keyword, arguments = [*joined.split(None, 1), "", ""][:2]
        flags = []
        while flag := _FLAG.match(arguments):
            flags.append((flag[1], flag[2] or ""))
            arguments = arguments[flag.end() :]
        heredocs = []
        for found in _HEREDOC.finditer(arguments) if keyword.upper() in ("RUN", "COPY", "ADD") else ():
            rest = [line.lstrip("\t") if found[1] else line for line in lines[at:]] if found[3] else []
            if (end := next((n for n, line in enumerate(rest) if line.rstrip("\n") == found[3]), None)) is not None:
                heredocs.append(_Heredoc(found[0], found[3], bool(found[2]), "".join(rest[:end])))
                at += end + 1
        yield _Instruction("".join(lines[start:at]), keyword.upper(), flags, arguments.strip(), heredocs)
