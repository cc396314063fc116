"""Runs the declared entrypoint in the workspace, and nothing else."""

import posixpath
import re
import shlex
from collections.abc import Sequence
from pathlib import PurePosixPath

from skill_oracle.oracle.agents.agent import Agent, copies, folder_variables, skill_folder
from skill_oracle.oracle.skills.skill import ParsedSkill
from skill_oracle.oracle.tasks.task import Task
from skill_oracle.proto.wire import digest_of
from skill_oracle.sandbox.spec import TrialSpec

_NEEDS_SHELL = re.compile(r"[|&;<>()$`*?~#\n]|^\w+=")
_SHELL_WORD = re.compile(r"""(?<![^\s"'=;&|(<])[\w.@+-][\w./@+-]*(?![^\s"';&|)>])""")


class Entrypoint(Agent):
    """The agent that runs only the command that the skill declares as `oracle.entrypoint`."""

    name = "entrypoint"
    digest = digest_of(name, 1)
    scope = "Only the declared entrypoint was run. What the skill's prose would lead a model to do was not."
    idle = ("The skill declares no entrypoint", "Declare oracle.entrypoint, or choose another --agent.")

    def spec(self, skill: ParsedSkill | None, task: Task, references: Sequence[str] = ()) -> TrialSpec | None:
        if not (skill and (entrypoint := skill.declaration.entrypoint)):
            return None
        folder = skill_folder(skill)
        files = {file.path for file in skill.skill.files}
        known = files | {str(parent) for path in files for parent in PurePosixPath(path).parents[:-1]}

        def locate(word: str) -> str:
            option, equals, value = word.rpartition("=")
            return f"{option}{equals}{folder}/{path}" if (path := posixpath.normpath(value)) in known else word

        words = _words(entrypoint)
        env = folder_variables(folder)
        if words is None:
            words = ["bash", "-c", _SHELL_WORD.sub(lambda word: locate(word[0]), str(entrypoint))]
        else:
            # The word after -m is a module, not a path.
            words = [
                word if before == "-m" else locate(word) for before, word in zip(["", *words], words, strict=False)
            ]
        if re.search(r"(^|\s)-m\s", " ".join(words)):
            env["PYTHONPATH"] = folder
        return TrialSpec(tuple(words), copies(skill, folder), env, folder)


def _words(entrypoint: str | tuple[str, ...]) -> list[str] | None:
    """Split the entrypoint into words, or return None if it needs a shell."""
    if isinstance(entrypoint, tuple):
        return list(entrypoint)
    try:
        return None if _NEEDS_SHELL.search(entrypoint) else shlex.split(entrypoint)
    except ValueError:
        return None
