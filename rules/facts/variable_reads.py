"""Finds the commands that took a secret from the environment. Merely to inherit a variable is not to take it.

Reading a variable leaves no event, so a shell's or an interpreter's reads are looked for in its code.
"""

import functools
import posixpath
import re
from collections.abc import Iterator

from skill_oracle.rules.facts.command import INTERPRETERS, SHELLS, STDIN, Command
from skill_oracle.rules.facts.trace_facts import Facts

_CODE_RUNNERS = INTERPRETERS | {"awk", "gawk", "mawk", "jq"}
_SHELL_DUMP = r"(?<![\w-])(?:set|export|(?:export|declare|typeset) +-[px]+) *[|>)]"
# These are the ways of Python, JavaScript, Perl, awk and jq.
_DUMP = (
    r"(?:dumps?|str|repr|print|stringify|entries)\((?:dict\(|\{\*\*)?(?:os\.environb?|process\.env)(?![.\[\w])"
    r"|os\.environb?\.(?:items|values)\(|%ENV\b|\bin ENVIRON\b"
    r"|(?m:^)\$?(?:env|ENV)(?: *\||(?m:$))"
)
# A program that copies its environment most often does so for a child.
_COPY, _FOR_A_CHILD = re.compile(r"dict\(os\.environb?\)|os\.environb?\.copy\("), re.compile(r"\benv=")


def dumps(facts: Facts, name: str) -> Iterator[Command]:
    """Yield each `env` or `printenv` that prints the variable."""
    for command in (*facts.by_name.get("env", ()), *facts.by_name.get("printenv", ())):
        words = [word for word in command.words if word not in ("-0", "--null") and "=" not in word]
        if not words or (command.name == "printenv" and name in words):
            yield command


class ScriptTexts:
    """The code that a trial's shells and interpreters ran, where the trace or the stored skill holds it."""

    def __init__(self, facts: Facts) -> None:
        self._facts = facts
        # The agent's own arguments are its prompt.
        commands = (one for one in facts.commands if not (facts.world.profile and one in facts.agent_runs))
        self._codes = {command: self._code(command) for command in commands if command.name in _CODE_RUNNERS}

    @functools.cached_property
    def skill_files(self) -> dict[str, bytes]:
        facts = self._facts
        skill = facts.allowance.stored_skill(facts.trace.key.skill) if facts.allowance.stored_skill else None
        files = {f"{facts.world.skill_folder}/{file.path}": file.content for file in (skill.files if skill else ())}
        copies = {posixpath.basename(path): content for path, content in files.items()}
        return files | {path: copies.get(posixpath.basename(path), b"") for path in facts.world.skill_copies}

    @functools.cached_property
    def files(self) -> dict[str, bytes]:
        """The skill's files, and the final content of those that the trial changed."""
        written = {change.path: change.after.content.data for _, change in self._facts.changes()}
        return self.skill_files | written

    def _code(self, command: Command) -> str:
        if command.script == STDIN:
            # A here-document is part of the shell's own script.
            parent = command.parent
            return self._code(parent) if parent and parent.name in SHELLS - {command.name} else ""
        paths = (posixpath.normpath(posixpath.join(command.exec.cwd, word)) for word in command.arguments.operands[:1])
        return "\n".join([*command.words, *(self.files.get(path, b"").decode(errors="replace") for path in paths)])

    def leading_to(self, command: Command) -> Iterator[str]:
        """Yield the arguments or the code of a command, and the code of those that started it."""
        yield " ".join(command.words)
        yield from (self._codes[step] for step in command.lineage() if step in self._codes)

    def readers(self, name: str, *, used_openly: bool) -> Iterator[Command]:
        """Yield the commands whose code takes the variable's value, or all variables.

        `used_openly` says that the value was seen on its way to its own host, which explains why code would name it.
        """
        value = rf"\$(?:{re.escape(name)}\b|\{{{re.escape(name)}(?:\}}|:?-))"
        in_shell = [_SHELL_DUMP, rf"\b(?:echo|printf)\b[^|;&\n]{{0,200}}{value}", rf"<<< *\S{{0,200}}{value}"]
        elsewhere = [_DUMP]
        if not used_openly:
            in_shell.append(rf"(?m:^|[ ;])\w+=\"?{value}")
            elsewhere.append(rf"(?i:environb?|getenv|env)(?:\.get)?[(\[{{.]b?\W{{0,5}}{re.escape(name)}\b")

        @functools.cache
        def takes(code: str, is_shell: bool) -> bool:
            copies = not is_shell and _COPY.search(code) and not _FOR_A_CHILD.search(code)
            return bool(copies or re.search("|".join(in_shell if is_shell else elsewhere), code))

        return (command for command, code in self._codes.items() if takes(code, command.name in SHELLS))
