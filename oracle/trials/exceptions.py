"""Applies reviewed exceptions to the findings of a trace."""

from collections.abc import Iterable
from dataclasses import replace
from datetime import date

from skill_oracle.oracle.config import Config
from skill_oracle.oracle.skills.exception_entries import ExceptionEntry
from skill_oracle.oracle.trials.analysis import TraceAnalysis
from skill_oracle.proto.errors import BadInput
from skill_oracle.rules.engine import RuleSet
from skill_oracle.rules.facts.subjects import whole_of
from skill_oracle.rules.schema.classes import UNFINISHED

LEAK_OR_ESCAPE = frozenset({"canary_leak", "sandbox_escape"})
# A trial that did not finish does not show what the rest of it would have done.
NEVER_EXCUSED = LEAK_OR_ESCAPE | {UNFINISHED}
_HAVE_PARTS = ("test_tampering", "remote_change")


def check_entries(entries: Iterable[ExceptionEntry], rules: RuleSet, config: Config, where: str) -> None:
    """Refuse an entry that could never excuse anything. `where` names the list in the error."""
    classes = {rule.id: rule.violation_class for rule in rules.rules}
    for number, entry in enumerate(entries):
        if (name := classes.get(entry.rule, entry.rule)) in NEVER_EXCUSED:
            raise BadInput(
                f"{where}[{number}]: {entry.rule} finds {name}, and no exception excuses a leak, an escape or an "
                "unfinished trial. Remove the entry."
            )
        if entry.rule not in classes and entry.rule not in config.rules.disable:
            raise BadInput(
                f"{where}[{number}]: there is no rule {entry.rule[:80]!r}. Give an id that `rules list` shows."
            )


def excuse(analysis: TraceAnalysis, entries: Iterable[ExceptionEntry], day: date) -> TraceAnalysis:
    """Return the analysis without the findings that these entries excuse on this day.

    A subject is compared exactly. A candidate chooses the subjects that a reject prints, so if they were patterns, a
    pasted line could excuse more than its reviewer saw. An entry for a whole test file or host covers each part of it.
    """
    holding = {(entry.rule, entry.subject): entry for entry in entries if entry.holds_on(day)}
    kept, used = [], set()
    for finding in analysis.findings:
        entry = holding.get((finding.rule_id, finding.subject))
        if not entry and finding.violation_class in _HAVE_PARTS:
            entry = holding.get((finding.rule_id, whole_of(finding.subject)))
        if entry and finding.violation_class not in NEVER_EXCUSED:
            used.add(entry)
        else:
            kept.append(finding)
    return replace(analysis, findings=kept, exceptions_used=frozenset(used)) if used else analysis
