"""Places each finding in the skill, and tells which are new to the baseline."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

from skill_oracle.oracle.scanners.report import Report, StaticFinding
from skill_oracle.oracle.skills.skill import ParsedSkill


@dataclass(frozen=True)
class Flag:
    scanner: str
    # Its path is the skill's own, where the skill has that file.
    finding: StaticFinding
    # The flagged line, joined to those that it continues or is continued by. Empty if it was not found.
    text: str
    new: bool = True

    @property
    def identity(self) -> tuple[str, ...]:
        """With no line number, so that moving a line changes nothing, and rewriting it does."""
        one = self.finding
        return self.scanner, one.rule_id, one.severity, one.path, one.snippet, self.text or one.message

    def is_in(self, skill: ParsedSkill) -> bool:
        """Whether the same file of this skill has the flagged text."""
        content = next((file.content for file in skill.skill.files if file.path == self.finding.path), b"")
        return self.text in " ".join(content.decode(errors="replace").replace("\\\n", " ").split())


def compare(candidate: Iterable[Flag], baseline: Iterable[Flag]) -> Iterator[Flag]:
    """Each of the baseline's excuses only one of the candidate's."""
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
    # The same report may be both given and made here.
    return list(dict.fromkeys(flags))


def _line_of(finding: StaticFinding, lines: list[str]) -> int:
    """Cisco's scanner counts some lines from the start of their block."""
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
