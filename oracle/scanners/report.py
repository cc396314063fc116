"""A scanner's report, whatever shape it came in."""

from dataclasses import dataclass

from skill_oracle.oracle.decision.policy import Level


@dataclass(frozen=True)
class StaticFinding:
    rule_id: str
    severity: Level
    # As the scanner gave them; empty and 0 if it gave none.
    path: str
    line: int
    snippet: str
    message: str
    # The violation classes that would confirm it. Empty if no run could.
    classes: tuple[str, ...] = ()


@dataclass(frozen=True)
class Report:
    scanner: str
    findings: tuple[StaticFinding, ...] = ()
    # Why the scan is incomplete.
    problems: tuple[str, ...] = ()
