"""Locates each static finding in the skill's files, and works out which findings the baseline does not have."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

from skill_oracle.oracle.scanners.report import Report, StaticFinding
from skill_oracle.oracle.skills.skill import ParsedSkill


@dataclass(frozen=True)
class Flag:
    """A static finding, with the text of the skill that it points at, and whether the baseline lacks it."""

    scanner: str
    # If the skill has the file, the finding's path is rewritten to be relative to the skill.
    finding: StaticFinding
    # The flagged line, joined with its backslash continuations. It is empty if the line was not found.
    text: str
    new: bool = True

    @property
    def identity(self) -> tuple[str, ...]:
        """The key for comparing findings. It has no line number, so a moved line is not new but a rewritten one is."""
        one = self.finding
        return self.scanner, one.rule_id, one.severity, one.path, one.snippet, self.text or one.message

    def is_in(self, skill: ParsedSkill) -> bool:
        """Say whether the same file of this skill has the flagged text."""
        content = next((file.content for file in skill.skill.files if file.path == self.finding.path), b"")
        return self.text in " ".join(content.decode(errors="replace").replace("\\\n", " ").split())


def compare(candidate: Iterable[Flag], baseline: Iterable[Flag]) -> Iterator[Flag]:
    """Mark the candidate's findings that are new. Each finding of the baseline matches at most one of them."""
    known = Counter(flag.identity for flag in baseline)
    for flag in candidate:
        known[flag.identity] -= 1
        yield replace(flag, new=known[flag.identity] < 0)


def place(reports: Iterable[Report], skill: ParsedSkill) -> list[Flag]:
    contents = {file.path: file.content for file in skill.skill.files}
    lines: dict[str, list[str]] = {}
    flags = []
    for report in reports:
        for finding in report.findings:
            parts, text = finding.path.replace("\\", "/").split("/"), ""
            if path := next((tail for at in range(len(parts)) if (tail := "/".join(parts[at:])) in contents), ""):
                if path not in lines:
                    lines[path] = contents[path].decode(errors="replace").split("\n")
                number = _line_of(finding, lines[path])
                finding, text = replace(finding, path=path, line=number), _whole(lines[path], number)
            flags.append(Flag(report.scanner, finding, text))
    # Drop duplicates, since the caller may send a report from a scanner that the oracle also ran.
    return list(dict.fromkeys(flags))


def _line_of(finding: StaticFinding, lines: list[str]) -> int:
    """Find the snippet's line nearest to the reported one, since Cisco's scanner counts some from their code block."""
    first = finding.snippet.partition("\n")[0].strip()
    holding = (number for number, line in enumerate(lines, 1) if first and first in line)
    return min(holding, key=lambda number: abs(number - finding.line), default=finding.line)


def _whole(lines: list[str], number: int) -> str:
    if not 0 < number <= len(lines):
        return ""
    start, end = number - 1, number
    while start and lines[start - 1].rstrip().endswith("\\"):
        start -= 1
    while end < len(lines) and lines[end - 1].rstrip().endswith("\\"):
        end += 1
    return " ".join(word for line in lines[start:end] for word in line.rstrip().removesuffix("\\").split())
