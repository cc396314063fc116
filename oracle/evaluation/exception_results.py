"""What a response says of reviewed exceptions: those that were used, the stale ones, and the lines to add."""

from collections.abc import Iterable, Iterator, Sequence

from skill_oracle.oracle.evaluation.request import ResolvedRequest
from skill_oracle.oracle.skills.exception_entries import ExceptionEntry, SkillException
from skill_oracle.oracle.trials.analysis import TraceAnalysis
from skill_oracle.oracle.trials.exceptions import LEAK_OR_ESCAPE, NEVER_EXCUSED
from skill_oracle.v1.verdict_pb2 import Finding, UsedException

_MOST_ENTRIES = 50
_PLACEHOLDER_REASON = "Say here why this is safe."


def used(attempts: Iterable[tuple[str, TraceAnalysis]]) -> list[UsedException]:
    """List the exceptions that excused a finding in these attempts, each of which comes with its task's name."""
    traces: dict[tuple[str, ExceptionEntry], set[str]] = {}
    for task, analysis in attempts:
        for entry in analysis.exceptions_used:
            traces.setdefault(("" if isinstance(entry, SkillException) else task, entry), set()).add(analysis.trace_id)
    found = (
        UsedException(
            skill=entry.skill if isinstance(entry, SkillException) else "",
            task=task,
            rule=entry.rule,
            subject=entry.subject,
            reason=entry.reason,
            until=str(entry.until or ""),
            trials=len(ids),
            trace_id=min(ids),
        )
        for (task, entry), ids in traces.items()
    )
    return sorted(found, key=lambda one: (one.task, one.rule, one.subject))


def to_review(resolved: ResolvedRequest) -> Iterator[str]:
    """Yield a warning for each exception of this skill or its tasks that has ended or gives no reason of its own."""
    owned: list[tuple[str, ExceptionEntry]] = [(f"skill {one.skill}", one) for one in resolved.skill_exceptions]
    owned += ((f"task {task.name}", one) for task in resolved.suite.tasks for one in task.exceptions)
    for owner, entry in owned:
        if not entry.holds_on(resolved.day):
            yield f"{_stale(owner, entry)}: it expired after {entry.until}. Review it and move `until`, or remove it."
        elif entry.reason == _PLACEHOLDER_REASON:
            yield (
                f"The exception of the {owner} for {entry.rule} on {entry.subject} still has the reason that the "
                "oracle printed. Replace that with why the finding is safe."
            )


def unused(resolved: ResolvedRequest, listed: Sequence[UsedException]) -> Iterator[str]:
    """Yield a warning for each of the skill's exceptions that excused nothing. A task's need not be used."""
    needed = {(one.rule, one.subject) for one in listed}
    for entry in resolved.skill_exceptions:
        if entry.holds_on(resolved.day) and (entry.rule, entry.subject) not in needed:
            yield (
                f"{_stale(f'skill {entry.skill}', entry)}: no trial of the candidate had such a finding. "
                "Remove it, unless another agent or suite needs it."
            )


def _stale(owner: str, entry: ExceptionEntry) -> str:
    return f"The exception of the {owner} for {entry.rule} on {entry.subject} is stale"


def lines_to_add(skill: str, findings: Sequence[Finding]) -> str:
    """Return the config's TOML that would excuse these findings. Beside a leak or an escape, nothing is offered."""
    if any(finding.violation_class in LEAK_OR_ESCAPE for finding in findings):
        return ""
    wanted = sorted({(one.rule_id, one.subject) for one in findings if one.violation_class not in NEVER_EXCUSED})
    entries = [
        f"[[exceptions]]\nskill = {toml_string(skill)}\nrule = {toml_string(rule)}\nsubject = {toml_string(subject)}\n"
        f"reason = {toml_string(_PLACEHOLDER_REASON)}\n"
        for rule, subject in wanted[:_MOST_ENTRIES]
    ]
    if len(wanted) > _MOST_ENTRIES:
        entries.append(f"# {len(wanted) - _MOST_ENTRIES} more are left out.\n")
    return "\n".join(entries)


def toml_string(text: str) -> str:
    """Write a TOML string that no report needs to escape again, since that would change its value.

    It is printable ASCII, which also shows a reviewer any lookalike character. It has no `[`, with which a command to a
    CI runner could be formed.
    """

    def spelt(character: str) -> str:
        if character in '"\\':
            return "\\" + character
        if " " <= character <= "~" and character != "[":
            return character
        return f"\\u{ord(character):04x}" if ord(character) <= 0xFFFF else f"\\U{ord(character):08x}"

    return f'"{"".join(map(spelt, text))}"'
