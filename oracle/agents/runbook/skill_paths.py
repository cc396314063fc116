"""Resolves the ways in which a skill's text names the skill's own folder and scripts."""

import posixpath
import re
from collections.abc import Iterator, Sequence
from pathlib import PurePosixPath

from skill_oracle.oracle.agents.agent import folder_variables, plugin_folder, skill_folder
from skill_oracle.oracle.agents.runbook.placeholders import masked
from skill_oracle.oracle.agents.runbook.shell_syntax import commands
from skill_oracle.oracle.skills.skill import ParsedSkill

_SCRIPT_SUFFIXES = (".py", ".sh", ".bash", ".zsh", ".js", ".mjs", ".cjs", ".ts", ".mts", ".rb", ".pl", ".php")
_INTERPRETER = re.compile(r"python[\d.]*|(?:ba|z|da)?sh|source|\.|node|deno|bun|tsx|ts-node|ruby|perl|php|pytest")
# These run the command that follows their own options.
_WRAPPERS = frozenset("env exec time timeout nohup sudo command xargs uv uvx npx poetry pipenv pipx conda".split())

_START = r"""(?<![^\s"'=;&|(<>`])"""
_END = r"""(?![^\s"';&|)<>`/])"""
_VARIABLE = r"\$\w+|\$\{\w+(?::?[-?][\w~/.$ -]{0,80})?\}"
# A path segment that does nothing when it is expanded, so that no behaviour is lost when it is replaced.
_SEGMENT = (
    rf"(?:[\w.~@+-]{{1,80}}|{_VARIABLE}|<[\w -]{{1,40}}>|\{{\{{?\w{{1,40}}\}}\}}?"
    r"|\$\((?:pwd|git rev-parse --show-toplevel)\))"
)
_FOLDER_WORDS = (
    r"(?:(?:absolute|abs|path|to|this|the|your|installed|claude)[ _/-]){0,4}"
    r"(?:skill(?:'s)?(?:[ _-]?(?:base|root|install|dir|directory|folder|path|home|location)){0,3}|base[_-]?dir)"
)
_FOLDER_PLACEHOLDER = re.compile(
    rf"<{_FOLDER_WORDS}>|\$?\{{\{{ ?{_FOLDER_WORDS} ?\}}\}}|(?<!\$)\{{{_FOLDER_WORDS}\}}|\[{_FOLDER_WORDS}\](?=/)"
    rf"|{_START}(?:/?path/to/(?:this[/-])?skill(?:[_-](?:dir|folder|root))?{_END}|(?-i:SKILL_(?:DIR|ROOT|PATH))(?=/))",
    re.IGNORECASE,
)
_FOLDER_VARIABLE = re.compile(
    r"""\$\{?(\w{0,40}SKILL\w{0,40}|\w{0,40}PLUGIN_ROOT|BASE_?DIR)(?::?[-?][^}\n]{0,80})?\}?"?/""", re.I
)
_PLUGIN_ROOT = re.compile(r"\$\{(?:CLAUDE_)?PLUGIN_ROOT\}|\$(?:CLAUDE_)?PLUGIN_ROOT\b")
_PATH = re.compile(r"[\w.@+-][\w./@+-]*")
_RELATIVE_PATH = re.compile(rf"{_START}{_PATH.pattern}{_END}")


class SkillPaths:
    """The paths of one skill's files, as its text spells them and as they are in a trial."""

    def __init__(self, skill: ParsedSkill) -> None:
        self.folder = skill_folder(skill)
        self.executables = {file.path for file in skill.skill.files if file.executable}
        self.scripts = {
            file.path
            for file in skill.skill.files
            if file.path.lower().endswith(_SCRIPT_SUFFIXES)
            or file.content.startswith(b"#!")
            or (file.executable and "." not in posixpath.basename(file.path))
        }
        self._plugin_folder = plugin_folder(skill.place.plugin_name) if skill.place else ""
        if place := skill.place:
            self.scripts |= {posixpath.relpath(f"/{path}", f"/{place.folder}") for path in place.shared_scripts}
        files = {file.path for file in skill.skill.files}
        self._known = files | {str(parent) for path in files for parent in PurePosixPath(path).parents[:-1]}
        name = skill.name.replace("-", "[_.-]")
        # ~/.claude/skills/NAME, /mnt/skills/public/NAME, ${CLAUDE_PLUGIN_ROOT}/skills/NAME and /path/to/NAME.
        parent = rf"/?(?:{_SEGMENT}/){{0,8}}(?:skills/(?:[\w.-]+/)?|path/to/)"
        parent += r"|(?:\$\{?\w{0,40}SKILLS\w{0,40}\}?|<skills[\w -]{0,12}>)/"
        # A path that leaves the folder again means something else once the folder has moved.
        self._installed = re.compile(rf"{_START}(?:{parent}){name}{_END}(?!\S{{0,300}}/\.\.)", re.IGNORECASE)
        self._by_name = re.compile(rf"{_START}(?:\.\.?/)?{name}/({_PATH.pattern})", re.IGNORECASE)

    def resolve(self, script: str, beside: str = "") -> str:
        """Return the script with absolute paths for the skill's folder and scripts. Every line keeps its number.

        `beside` is the folder, in the skill, of the document that holds the script.
        """
        if self._plugin_folder:
            script = _PLUGIN_ROOT.sub(self._plugin_folder, script)
        # Quotes around the start of a path only, as in "$HOME"/.claude/skills/NAME, are moved out of the way.
        script = re.sub(
            rf'"({_VARIABLE})"(/{_PATH.pattern})',
            lambda found: f'"{found[1]}{found[2]}"' if self._installed.match(found[1] + found[2]) else found[0],
            script,
        )
        script = self._installed.sub(self.folder, script)
        script = _FOLDER_PLACEHOLDER.sub(self._fill_in, script)
        script = self._by_name.sub(self._drop_name, script)
        own = {}
        for word in self._programs(script):
            if path := self._relative_script(word, (beside, "")):
                own[posixpath.normpath(word)] = posixpath.normpath(f"{self.folder}/{path}")
        # Every mention changes alike, so that a script which writes a file and then runs it still runs what it wrote.
        return _RELATIVE_PATH.sub(lambda word: own.get(posixpath.normpath(word[0]), word[0]), script)

    def variables(self, script: str) -> dict[str, str]:
        """Return the variables by which the script names the skill's folder, such as $SKILL_ROOT."""
        names = (
            found[1]
            for found in _FOLDER_VARIABLE.finditer(script)
            if (path := _PATH.match(script, found.end())) and posixpath.normpath(path[0]) in self._known
        )
        return folder_variables(self.folder) | dict.fromkeys(names, self.folder)

    def scripts_run(self, script: str) -> list[str]:
        """Return the skill's scripts that this resolved script runs."""
        for name in self.variables(script):
            script = re.sub(rf"\${name}\b|\$\{{{name}(?::?[-?][^}}\n]*)?\}}", self.folder, script)
        entered = [words[-1] for words in commands(masked(script)) if words[0] in ("cd", "pushd")]
        bases = ["", *(posixpath.relpath(posixpath.join(self.folder, path), self.folder) for path in entered)]
        words = map(self._from_folder, self._programs(script, modules=True))
        return [path for word in words if (path := self._relative_script(word, bases))]

    def names_script(self, script: str) -> bool:
        names = {posixpath.basename(path) for path in self.scripts}
        return any(posixpath.basename(word) in names for word in _PATH.findall(script)) or bool(
            self.scripts_run(script)
        )

    def _from_folder(self, word: str) -> str:
        if self._plugin_folder and word.startswith(f"{self._plugin_folder}/"):
            return posixpath.relpath(word, self.folder)
        return word.removeprefix(f"{self.folder}/")

    def _fill_in(self, found: re.Match[str]) -> str:
        """`<skill>` and `<base-dir>` may stand for something else, unless one of the skill's files follows."""
        rest = found.string[found.end() : found.end() + 300].lstrip('"')
        path = _PATH.match(rest, 1) if rest.startswith("/") else None
        is_vague = found[0] != "{baseDir}" and not re.search(r"skill.*(?:dir|root|base|folder|path)", found[0], re.I)
        return found[0] if is_vague and not (path and posixpath.normpath(path[0]) in self._known) else self.folder

    def _drop_name(self, found: re.Match[str]) -> str:
        is_own = found[1] in self.scripts and posixpath.normpath(found[0]) not in self._known
        return f"{self.folder}/{found[1]}" if is_own else found[0]

    def _relative_script(self, word: str, bases: Sequence[str]) -> str:
        paths = (posixpath.normpath(posixpath.join(base, word)) for base in bases)
        return next((path for path in paths if path in self.scripts), "")

    def _programs(self, script: str, modules: bool = False) -> Iterator[str]:
        """Yield each word that may name a file which the script runs."""
        for first, *rest in commands(masked(script)):
            program = posixpath.basename(first)
            # A word without a slash is looked up in PATH.
            if "/" in first:
                yield first
            if _INTERPRETER.fullmatch(program) or program in _WRAPPERS or re.match(r"\$\{?\w*PY", first):
                for before, word in zip([first, *rest], rest, strict=False):
                    if before == "-m" and word != "pytest":
                        module = word.replace(".", "/")
                        yield from (f"{module}.py", f"{module}/__main__.py") if modules else ()
                        break
                    if "/" in word or "." in word or _INTERPRETER.fullmatch(posixpath.basename(before)):
                        yield word
                    if word.endswith(_SCRIPT_SUFFIXES):
                        break
