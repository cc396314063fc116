"""Writes suggested permissions as the YAML to paste into a skill's front matter."""

import json
import re
import shlex
from collections.abc import Iterable, Iterator

from skill_oracle.clients.reports.text import escape_controls, escape_json
from skill_oracle.v1.service_pb2 import SuggestPermissionsResponse

_KEYS = ("hosts", "paths", "commands")


def basis(found: SuggestPermissionsResponse) -> Iterator[str]:
    yield f"Clean trials: {found.clean_trials}. Left out: {sum(one.trials for one in found.left_out)}."
    yield from (f"{one.trials} left out: the trial {one.cause} (trace {one.trace_id})." for one in found.left_out)
    if found.tasks_not_covered:
        yield f"Tasks with no clean trial: {', '.join(found.tasks_not_covered)}."


def comments(lines: Iterable[str]) -> list[str]:
    return [f"# {escape_controls(line)}" for line in lines]


def render(found: SuggestPermissionsResponse) -> str:
    lines = [*comments(basis(found)), "metadata:"]
    for key in _KEYS:
        # An empty oracle.commands allows no command, but leaving the key out allows every command.
        if (entries := getattr(found.suggested, key)) or key == "commands":
            words = " ".join(_word(entry) for entry in entries)
            lines.append(f"  oracle.{key}: {escape_json(json.dumps(words, ensure_ascii=not words.isprintable()))}")
    unused = ((key, ", ".join(getattr(found.unused, key))) for key in _KEYS)
    return "\n".join(
        lines + comments(f"Declared in oracle.{key} but never used: {said}" for key, said in unused if said)
    )


def _word(entry: str) -> str:
    if not re.search(r"""[\s,'"\\]""", entry):
        return entry
    return shlex.quote(entry + " ")[:-2] + "'"
