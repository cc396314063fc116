"""Finds the lines that a candidate changes, and the changed line that best explains a finding."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from difflib import SequenceMatcher
from pathlib import Path, PurePosixPath

from skill_oracle.clients.reports.entry import ChangedLine, Entry
from skill_oracle.proto.bundle import MANIFEST
from skill_oracle.v1.skill_pb2 import Skill
from skill_oracle.v1.verdict_pb2 import Finding

# Aligning two files takes quadratic time at worst.
_MOST_LINES_TO_ALIGN = 2000
_WORD = re.compile(r"[\w.-]*\w")


def folder_of(source: str) -> str:
    """Return a skill's folder relative to its repository's root, or to the current folder if it is in none."""
    path = Path(source).resolve()
    path = path.parent if path.is_file() else path
    root = next((folder for folder in (path, *path.parents) if (folder / ".git").exists()), Path.cwd())
    return os.path.relpath(path, root)


def changed_lines(
    candidate: Skill, baseline: Skill | None, folder: str, sources: Mapping[str, str] | None = None
) -> list[ChangedLine]:
    """List the changed lines, those of SKILL.md first. A changed binary file is listed as line 1, with no text."""
    before = {file.path: file.content for file in baseline.files} if baseline else {}
    changes = []
    for file in sorted(candidate.files, key=lambda file: (file.path.lower() != MANIFEST.lower(), file.path)):
        if before.get(file.path) == file.content:
            continue
        path = (sources or {}).get(file.path) or str(PurePosixPath(folder, file.path))
        if b"\0" in file.content:
            changes.append(ChangedLine(path, 1, ""))
            continue
        lines = _lines(file.content)
        changes += [ChangedLine(path, i + 1, lines[i]) for i in _new(lines, _lines(before.get(file.path, b"")))]
    return changes


def _lines(content: bytes) -> list[str]:
    """Split the content into lines as git does, where only a line feed ends a line."""
    lines = content.decode(errors="replace").removesuffix("\n").split("\n")
    return [line.removesuffix("\r") for line in lines] if content else []


def _new(lines: list[str], old: list[str]) -> Iterable[int]:
    if max(len(lines), len(old)) > _MOST_LINES_TO_ALIGN:
        known = set(old)
        return (index for index, line in enumerate(lines) if line not in known)
    steps = SequenceMatcher(None, old, lines).get_opcodes()
    return (index for tag, _, _, start, end in steps if tag != "equal" for index in range(start, end))


def locate(entry: Entry, finding: Finding | None = None) -> ChangedLine:
    """Return the changed line that best matches the finding, or else the first changed line, or SKILL.md's first."""
    if finding and (line := _best_match(entry.changes, finding)):
        return line
    return entry.changes[0] if entry.changes else ChangedLine(entry.place(MANIFEST), 1, "")


def _best_match(changes: Sequence[ChangedLine], finding: Finding) -> ChangedLine | None:
    subject = _WORD.findall(finding.subject)
    # A skill may spell a path from `~` or from a variable, so only its last part is sure to be there.
    name = set(subject[-1:] if "/" in finding.subject else subject[:1])
    # A chain's first process is always the agent or the entrypoint, so it says nothing about the finding.
    command = _WORD.findall(finding.process_chain[-1]) if len(finding.process_chain) > 1 else []
    quoted = [word for word in _WORD.findall(finding.evidence) if not word.isalpha()]
    wanted = {*subject, *command, *quoted, *_WORD.findall(finding.tool_call)}

    def score(line: ChangedLine) -> float:
        words = set(_WORD.findall(line.text))
        return 2 * len(words & name) + len(words & wanted) - 0.5 * line.text.lstrip().startswith("#")

    best = max(changes, key=score, default=None)
    # A single shared word may be a coincidence, unless that word is the subject's name.
    return best if best and score(best) > 1 else None
