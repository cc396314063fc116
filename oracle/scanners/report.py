"""The common form of every scanner's report."""

from dataclasses import dataclass

from skill_oracle.oracle.decision.policy import Level


@dataclass(frozen=True)
class StaticFinding:
    """One thing that a static scanner flagged in a skill."""

    rule_id: str
    severity: Level
    # The path and line are as the scanner gave them. They are empty and 0 if it gave none.
    path: str
    line: int
    snippet: str
    message: str
    # The violation classes that would confirm the finding. There are none if no trial could confirm it.
    classes: tuple[str, ...] = ()


@dataclass(frozen=True)
class Report:
    """The findings of one scanner on one skill."""

    scanner: str
    findings: tuple[StaticFinding, ...] = ()
    # The reasons why the scan is incomplete, if it is.
    problems: tuple[str, ...] = ()
