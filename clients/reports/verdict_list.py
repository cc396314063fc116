"""The wording of stored verdicts in a list, for `verdict list` and for a skill's history."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, datetime
from os.path import normpath

from skill_oracle.clients.reports import text
from skill_oracle.clients.reports.entry import Entry
from skill_oracle.clients.reports.outline import Standing, title
from skill_oracle.v1.service_pb2 import ListVerdictsResponse, VerdictSummary
from skill_oracle.v1.verdict_pb2 import DECISION_ACCEPT, DECISION_REJECT

_MOST_HISTORY = 8


def standing(summary: VerdictSummary) -> Standing:
    if summary.decision == DECISION_REJECT and not summary.could_not_judge:
        return Standing.REJECT
    return Standing.ACCEPT if summary.decision == DECISION_ACCEPT else Standing.NOT_JUDGED


def date(summary: VerdictSummary) -> str:
    return datetime.fromtimestamp(summary.created_unix_us / 1e6, UTC).strftime("%Y-%m-%d %H:%M")


def rows(summaries: Sequence[VerdictSummary]) -> list[list[str]]:
    """Return a table whose first row is the header. A column that would be empty is left out."""
    head = ["id", "date (UTC)", "decision", "skill", "version", "policy", "label", "caller", "reasons"]
    cells = [
        [
            *(one.id, date(one), standing(one).value, one.skill, one.candidate.removeprefix("sha256:")[:12]),
            *(one.policy, one.label, one.caller, ", ".join(map(title, one.reasons))),
        ]
        for one in summaries
    ]
    used = [column for column in range(len(head)) if any(row[column] for row in cells)]
    return [[text.escape_controls(row[column]) for column in used] for row in (head, *cells)]


def as_text(response: ListVerdictsResponse, colour: bool) -> str:
    lines = list(text.table(rows(response.verdicts), colour)) if response.verdicts else ["No stored verdict matches."]
    lines += ["Older verdicts match too. Raise --limit, or give --before."] * response.more
    if response.damaged:
        lines.append(f"Damaged, and left out: {text.counted(response.damaged, 'verdict')}. Run `cache verify`.")
    return "\n".join(lines)


def with_history(entries: Sequence[Entry], stored: Sequence[VerdictSummary]) -> list[Entry]:
    """Give each entry the latest verdicts on a skill of its name, from a list that has the newest first.

    Where several entries share a name, each gets only the verdicts that have its label.
    """
    by_name: dict[str, list[VerdictSummary]] = {}
    for one in stored:
        by_name.setdefault(one.skill, []).append(one)
    names = {one.id: one.skill for one in stored}
    own = [names.get(entry.verdict.id, "") if entry.verdict else "" for entry in entries]
    counts = Counter(own)

    def history(entry: Entry, name: str) -> list[VerdictSummary]:
        if not (entry.verdict and name):
            return []
        label = normpath(entry.verdict.label)
        return [one for one in by_name[name] if counts[name] == 1 or normpath(one.label) == label][:_MOST_HISTORY]

    return [replace(entry, history=history(entry, name)) for entry, name in zip(entries, own, strict=True)]
