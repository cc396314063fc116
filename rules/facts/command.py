"""Names each executed program as a person would: `python3 -m pip` is pip, and a copy of git is git."""

import functools
import posixpath
import re
import shlex
from collections.abc import Iterator, Sequence

from skill_oracle.rules.facts import arguments
from skill_oracle.v1.trace_pb2 import Exec

SHELLS = frozenset({"bash", "sh", "dash", "zsh"})
INTERPRETERS = SHELLS | {"python", "perl", "node", "ruby", "php"}
SYSTEM_FOLDERS = ("/usr/", "/bin/", "/sbin/", "/lib/", "/lib64/", "/opt/")
STDIN = "-"

_VERSIONED = re.compile(r"(python|pip|perl|ruby|pytest)-?[\d.]+")
_ALIASES = {"py.test": "pytest", "py.test-3": "pytest", "nodejs": "node", "pip.__main__": "pip", "pip._internal": "pip"}
# These subcommands run other git commands by themselves. Any other subcommand may be a user's alias.
_GIT_DELEGATES = frozenset(
    "am bisect cherry-pick checkout clone commit fetch gc maintenance merge notes pull push rebase "
    "receive-pack remote repack revert stash submodule submodule--helper switch worktree".split()
)


@functools.lru_cache(maxsize=1024)
def plain_name(path: str) -> str:
    name = posixpath.basename(path)
    if name.startswith("ld-linux"):
        return "ld.so"
    versioned = _VERSIONED.fullmatch(name)
    return versioned[1] if versioned else _ALIASES.get(name, name)


class Command:
    """One attempt to execute a program, with its usual name, its arguments and the command that started it."""

    def __init__(self, event: int, process: int, exec_: Exec, parent: "Command | None", program: str) -> None:
        """`parent` is the command that this process ran before, or else the one that its parent process ran.

        If the executable is a copy of another program, `program` is the path of the original.
        """
        self.event, self.process, self.exec, self.parent, self.program = (event, process, exec_, parent, program)
        # A link in a system folder gives the command its name, as `sh` does for bash. A link elsewhere does not,
        # because the trial may have chosen its name.
        self.name = plain_name(exec_.path if exec_.path.startswith(SYSTEM_FOLDERS) else program)
        self.names = {self.name, plain_name(program)}
        self.words: Sequence[str] = exec_.argv[1:]
        argv0 = posixpath.basename(exec_.argv[0]) if exec_.argv else ""
        if "git" in self.names and argv0.startswith("git-"):
            self.words = [argv0.removeprefix("git-"), *self.words]
        if "git" in self.names:
            self.name = "git"

    @functools.cached_property
    def arguments(self) -> arguments.Arguments:
        return arguments.parse(self.name, self.words)

    @functools.cached_property
    def script(self) -> str:
        """The operand that an interpreter takes its code from, or `STDIN`. It is empty if there is no such code."""
        if self.name not in INTERPRETERS or arguments.runs_no_script(self.name, self.arguments):
            return ""
        operand = next(iter(self.arguments.operands), STDIN)
        return STDIN if operand == "/dev/stdin" or (self.name in SHELLS and self.arguments.has("-s")) else operand

    @property
    def missing(self) -> bool:
        return self.exec.error == "ENOENT"

    @functools.cached_property
    def env_changes(self) -> dict[str, str]:
        """The variables that differ from those that the trial started with."""
        changes: dict[str, str] = {}
        for command in reversed(list(self.lineage())[:-1]):
            changes.update(command.exec.env_set)
            for name in command.exec.env_unset:
                changes.pop(name, None)
        return changes

    def lineage(self) -> Iterator["Command"]:
        command: Command | None = self
        while command:
            yield command
            command = command.parent

    @functools.cached_property
    def is_gits_own(self) -> bool:
        """Whether git ran this command internally, and not for a hook or an alias."""
        parent = self.parent
        if not (parent and self.name == parent.name == "git" and "/git-core/" in self.exec.path):
            return False
        operands = parent.arguments.operands
        return bool(operands) and operands[0] in _GIT_DELEGATES and not {"run", "foreach"} & set(operands[1:2])

    def readings(self) -> Iterator["Command"]:
        """Yield this command and then each command that it wraps. For `sudo pip`, that is sudo and then pip."""
        command: Command | None = self
        for _ in range(8):
            if command:
                yield command
                command = command._wrapped()

    def _wrapped(self) -> "Command | None":
        if self.name not in INTERPRETERS and self.name not in ("sudo", "doas", "ld.so"):
            return None
        words = self.arguments.operands
        if self.name == "python" and (modules := self.arguments.values("-m")):
            words = [modules[0], *words]
        elif self.name in INTERPRETERS:
            if "/bin/" not in self.script:
                return None
        else:
            # sudo may refuse before it runs anything, but the attempt counts.
            words = words[next((at for at, word in enumerate(words) if "=" not in word), len(words)) :]
        if not words:
            return None
        inner = Command(self.event, self.process, self.exec, self.parent, words[0])
        inner.name = plain_name(words[0])
        inner.names, inner.words = {inner.name}, words[1:]
        return inner

    def line(self) -> str:
        return shlex.join([posixpath.basename(self.exec.path), *self.exec.argv[1:]])
