"""One of a skill's eval cases, whichever format it came in."""

import posixpath
import re
from collections.abc import Mapping
from dataclasses import dataclass, field

from skill_oracle.oracle.skills.json_objects import MalformedFile
from skill_oracle.v1.skill_pb2 import SkillFile

Files = Mapping[str, SkillFile]

NOT_USED = "it is about the skill not being used, and a trial always loads the skill"
# A prompt goes to the agent as one argument, and Linux takes no more than 128 KiB in one.
_MOST_PROMPT_BYTES = 90_000
_ANSWERS = re.compile(
    r"(^|/)(evals\.json|case\.yaml|prompt\.md)$|(^|/)graders/[^/]*\.md$|(^|/)evals/results/", re.IGNORECASE
)


@dataclass(frozen=True)
class EvalCase:
    """What a case gives an agent. It has no field for the expected answer, so that cannot reach a trial."""

    name: str
    prompt: str
    # The input files, by their paths in the workspace.
    inputs: Files = field(default_factory=dict)
    # The path in the skill of a script that fills an empty workspace.
    scaffold: str = ""
    env: Mapping[str, str] = field(default_factory=dict)
    # Why the case makes no task. This is empty if it makes one.
    left_out: str = ""


@dataclass(frozen=True)
class SourceLine:
    """A line of one of the skill's files, for an error to name."""

    path: str
    number: int

    def error(self, message: str) -> MalformedFile:
        return MalformedFile(self.path, self.number, message)


def holds_answers(path: str) -> bool:
    """Tell whether a file of this path, in a folder of evals, defines or grades a case."""
    return bool(_ANSWERS.search(path))


def checked_prompt(prompt: object, line: SourceLine) -> str:
    if not isinstance(prompt, str) or not prompt.strip() or re.search("[\0\ud800-\udfff]", prompt):
        raise line.error("the case's prompt is empty, or is not text. Say there what the agent is to do.")
    if len(prompt.encode()) > _MOST_PROMPT_BYTES:
        raise line.error(f"the case's prompt is over {_MOST_PROMPT_BYTES:,} bytes. Move the bulk into an input file.")
    return prompt.strip()


def files_at(files: Files, path: str) -> dict[str, SkillFile]:
    """Return the file of this path, or the files below it, leaving out those that hold answers."""
    below = (name for name in files if name == path or name.startswith(f"{path}/"))
    return {name: files[name] for name in below if not holds_answers(name)}


def find_input(files: Files, given: str, folders: tuple[str, ...], line: SourceLine) -> str:
    """Return the path in the skill that a case means by `given`, which is relative to one of `folders`."""
    written = given.strip().replace("\\", "/")
    paths = [posixpath.normpath(posixpath.join(folder, written)) for folder in folders]
    for path in paths:
        if files_at(files, path):
            return path
    if any(path in files for path in paths):
        raise line.error(f"{given!r:.200} holds the expected answers, so it cannot be an input. Remove the entry.")
    if re.match(r"/|~|[A-Za-z]:", written) or paths[0].split("/")[0] == "..":
        raise line.error(f"{given!r:.200} is outside the skill. Copy the file in, and give its relative path.")
    raise line.error(f"{given!r:.200} is not a file of the skill. Add the file, or correct the path.")
