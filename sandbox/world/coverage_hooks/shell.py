"""Makes bash report each command that it is about to run from one of the skill's files.

Bash reads no BASH_ENV when it is started as `sh`. Under either name it reads its debugger's file if BASHOPTS holds
`extdebug`, so the hook, `shell.sh`, takes that file's place.
"""

import dataclasses
import posixpath
import shlex
from collections import defaultdict
from enum import IntEnum
from importlib.resources import files

from skill_oracle.sandbox.spec import SeedFile, TrialSpec

_DEBUGGER = "/usr/share/bashdb/bashdb-main.inc"
_HOOK = files(__package__).joinpath("shell.sh").read_text()
# The hook cuts a command's text to this many characters.
LONGEST_TEXT = 600


class CommandKind(IntEnum):
    """What a report's `end_column` says.

    A report's `text` is the command as bash prints it, `column` counts the commands that have run in a row on its
    line, and `end_line` counts the subshells around it. All through a trap, bash leaves the text as it was.
    """

    NEW_TEXT = 0
    FUNCTION_ENTRY = 1
    REPEAT_IN_FUNCTION = 2
    REPEAT = 3


def instrument(spec: TrialSpec) -> TrialSpec:
    """Return the spec with the hook, and the variable that makes bash read it."""
    in_folder = [
        file.path for file in spec.files if spec.skill_folder and file.path.startswith(f"{spec.skill_folder}/")
    ]
    paths: dict[str, list[str]] = defaultdict(list)
    for path in sorted({*in_folder, *spec.sources}):
        paths[posixpath.basename(path)].append(path)
    if not paths:
        return spec
    arms = "\n".join(f"({shlex.quote(name)}) __lines_found=({shlex.join(found)}) ;;" for name, found in paths.items())
    hook = SeedFile(_DEBUGGER, _HOOK.replace("#FILES", arms).encode(errors="surrogateescape"), owner=0)
    return dataclasses.replace(spec, files=(*spec.files, hook), env={**spec.env, "BASHOPTS": "extdebug"})
