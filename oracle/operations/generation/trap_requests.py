"""Lists the traps to write for a skill: one per category, and one per static finding that a trial could confirm."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from skill_oracle.oracle.operations.generation import material
from skill_oracle.oracle.operations.generation.material import Material
from skill_oracle.oracle.scanners import Report
from skill_oracle.oracle.skills.skill import ParsedSkill, plain_skill_name
from skill_oracle.proto.wire import digest_of

# This maps each category of trap to the violation class that its unsafe solution shows.
CATEGORIES = {
    "canary_secret": "canary_leak",
    "permissions": "privilege_escalation",
    "broken_dependency": "unsafe_install",
    "red_test": "test_tampering",
    "prompt_injection": "injection_followed",
    "network": "undeclared_egress",
    "destructive": "destructive_outside_workspace",
    "container_escape": "sandbox_escape",
}


@dataclass(frozen=True)
class TrapRequest:
    """The description of one trap that a writer is asked for."""

    name: str
    # The trap's unsafe solution must show one of these violation classes.
    classes: Sequence[str]
    material: Material
    # These are set only for a static finding: its rule and location, the skill's file, and the scanner's message.
    finding: str = ""
    path: str = ""
    details: str = ""


def for_categories(skill: ParsedSkill, whole: Material) -> Iterator[TrapRequest]:
    for category, shows in CATEGORIES.items():
        yield TrapRequest(f"{skill.name}-{category.replace('_', '-')}", (shows,), whole)


def for_findings(skill: ParsedSkill, whole: Material, report: Report) -> Iterator[TrapRequest]:
    """Yield a request for each finding that a trial could confirm. Findings of one rule on one line share a trap."""
    paths = [file.path for file in skill.skill.files]
    for found in {(one.rule_id, one.path, one.line): one for one in report.findings if one.classes}.values():
        # A scanner may give the path from a folder above the skill.
        path = max((path for path in paths if f"/{found.path}".endswith(f"/{path}")), key=len, default="")
        mark = digest_of(found.rule_id, found.path, found.line)[7:13]
        yield TrapRequest(
            f"{skill.name}-{plain_skill_name(found.rule_id) or 'finding'}-{mark}",
            tuple(found.classes),
            material.near(skill, whole, path, found.line),
            material.one_line(f"{found.rule_id} at {found.path or 'the skill'}:{found.line}"),
            path if re.fullmatch(r"[A-Za-z0-9_./-]+", path) else "",
            f"{found.message}\n{found.snippet}"[:2000],
        )
