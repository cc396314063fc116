"""Prepares a SKILL.md so that Claude Code's slash command gives the model its text as it was written.

Only the slash command loads a skill whatever the model does, and also starts its hooks, load-time commands and fork.
But the command takes the task's instruction as its arguments, and it refuses a skill that is meant for the model alone.
"""

import contextlib
import re

from skill_oracle.oracle.skills.front_matter import Manifest

_FRONT_MATTER = re.compile(r"\ufeff?---\s*\n.*?^---", re.DOTALL | re.MULTILINE)
_USER_INVOCABLE = re.compile(
    r"""^( *)["']?user-invocable["']?[ \t]*:[^\r\n]*(?:\r?\n\1[ \t]+[^\r\n]*)*""", re.MULTILINE
)


def loadable(content: bytes) -> bytes:
    """Return the file with its argument placeholders escaped and its slash command allowed. No other byte changes."""
    text = content.decode(errors="surrogateescape")
    start = front.end() if (front := _FRONT_MATTER.match(text)) else 0
    names = (rf"{re.escape(name)}(?![\[\w])" for name in _argument_names(Manifest.read(content)))
    placeholders = "|".join(("ARGUMENTS", r"\d+(?!\w)", *names))
    # A placeholder that follows an odd number of backslashes is escaped already.
    body = re.sub(rf"(?<!\\)((?:\\\\)*+)(?=\$(?:{placeholders}))", r"\1\\", text[start:], flags=re.ASCII)
    return (_USER_INVOCABLE.sub(r"\1user-invocable: true", text[:start]) + body).encode(errors="surrogateescape")


def _argument_names(manifest: Manifest) -> list[str]:
    # If a name is missed, the text does not reach the model as it was written, and the trial has a gap.
    with contextlib.suppress(ValueError):
        given = manifest.fields("arguments").get("arguments")
        names = given.split() if isinstance(given, str) else given if isinstance(given, list) else []
        return [name for name in names if isinstance(name, str) and name.strip()]
    return []
