"""Finds how a candidate differs from its baseline, and the changed line that best explains a finding."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from difflib import SequenceMatcher
from pathlib import Path, PurePosixPath

from skill_oracle.clients.reports.entry import ChangedLine, DiffLine, Entry
from skill_oracle.proto.bundle import MANIFEST
from skill_oracle.v1.skill_pb2 import Skill
from skill_oracle.v1.verdict_pb2 import Finding

# Aligning two files takes quadratic time at worst.
_MOST_LINES_TO_ALIGN = 2000
_CONTEXT = 2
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
    return added(diff_lines(candidate, baseline, folder, sources))


def added(diff: Iterable[DiffLine]) -> list[ChangedLine]:
    return [ChangedLine(line.path, line.number, line.text) for line in diff if line.sign == "+"]


def diff_lines(
    candidate: Skill, baseline: Skill | None, folder: str, sources: Mapping[str, str] | None = None
) -> list[DiffLine]:
    """Return the diff, with SKILL.md first. A binary file counts as one line with no text."""
    before = {file.path: file.content for file in baseline.files} if baseline else {}
    after = {file.path: file.content for file in candidate.files}
    diff: list[DiffLine] = []
    for name in sorted({*before, *after}, key=lambda name: (name.lower() != MANIFEST.lower(), name)):
        old, new = before.get(name, b""), after.get(name, b"")
        path = (sources or {}).get(name) or str(PurePosixPath(folder, name))
        if old != new and b"\0" in (new or old):
            diff.append(DiffLine(path, 1, "", "+" if new else "-"))
        elif old != new:
            diff += _aligned(path, [] if b"\0" in old else _lines(old), _lines(new))
    return diff


def _lines(content: bytes) -> list[str]:
    """Split the content into lines as git does, where only a line feed ends a line."""
    lines = content.decode(errors="replace").removesuffix("\n").split("\n")
    return [line.removesuffix("\r") for line in lines] if content else []


def _aligned(path: str, old: list[str], new: list[str]) -> Iterator[DiffLine]:
    if max(len(new), len(old)) > _MOST_LINES_TO_ALIGN:
        known, kept = set(old), set(new)
        yield from (DiffLine(path, 1, line, "-") for line in old if line not in kept)
        yield from (DiffLine(path, number, line, "+") for number, line in enumerate(new, 1) if line not in known)
        return
    for group in SequenceMatcher(None, old, new).get_grouped_opcodes(_CONTEXT):
        for step, old_start, old_end, start, end in group:
            if step != "equal":
                yield from (DiffLine(path, start + 1, line, "-") for line in old[old_start:old_end])
            yield from (DiffLine(path, i + 1, new[i], " " if step == "equal" else "+") for i in range(start, end))


def locate(entry: Entry, finding: Finding | None = None) -> ChangedLine:
    """Return the changed line that best matches the finding, or else the first changed line, or SKILL.md's first."""
    if finding and (line := best_match(entry.changes, finding)):
        return line
    return entry.changes[0] if entry.changes else ChangedLine(entry.place(MANIFEST), 1, "")


def best_match(changes: Sequence[ChangedLine], finding: Finding) -> ChangedLine | None:
    subject = _WORD.findall(finding.subject)
    # A skill may spell a path from `~` or from a variable, so only its last part is sure to be there.
    name = set(subject[-1:] if "/" in finding.subject else subject[:1])
    name.update(_WORD.findall(finding.subject.rpartition("::")[0])[-1:])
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
