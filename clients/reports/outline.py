"""Builds a report's content as blocks of plain text, which the Markdown and HTML formats lay out and escape."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import Enum

from skill_oracle.clients.decisions import accepted, could_not_judge
from skill_oracle.clients.reports import coverage, diff, explanation, scanning, text
from skill_oracle.clients.reports.changes import locate
from skill_oracle.clients.reports.entry import Entry
from skill_oracle.proto.wire import short_name
from skill_oracle.v1 import verdict_pb2 as pb


class Standing(Enum):
    """The overall result of one entry. The members are ordered from worst to best."""

    REJECT = "REJECT"
    FINDINGS = "FINDINGS"
    ERROR = "ERROR"
    NOT_JUDGED = "COULD NOT JUDGE"
    ACCEPT = "ACCEPT"
    NO_FINDING = "NO FINDING"
    # The entry holds files that the gate lists but that do not make it fail.
    NAMED = "NOT JUDGED"


@dataclass(frozen=True)
class Heading:
    """The title of a section."""

    text: str


@dataclass(frozen=True)
class TableBlock:
    """A table of text cells."""

    # The first row is the header.
    rows: Sequence[Sequence[str]]


@dataclass(frozen=True)
class Deltas(TableBlock):
    """The table of deltas. It keeps the delta of each row, so that a format can draw its interval."""

    deltas: Sequence[pb.Delta]


@dataclass(frozen=True)
class Notes:
    """A bulleted list."""

    lines: Sequence[str]


@dataclass(frozen=True)
class EvidenceBlock:
    """One finding, with the details to show beside it."""

    finding: pb.Finding
    # Each detail is a label and its value.
    facts: Sequence[tuple[str, str]]


@dataclass(frozen=True)
class CoverageList:
    """The coverage of the files to show, and of the rest, which a format collapses or only counts."""

    listed: Sequence[pb.FileCoverage]
    rest: Sequence[pb.FileCoverage]


@dataclass(frozen=True)
class ConfigLines:
    """Lines of TOML, which a format shows so that they can be copied."""

    lines: Sequence[str]


@dataclass(frozen=True)
class Offence:
    """A command that stands against the skill, with one line on what is wrong with it."""

    command: str
    explanation: str


@dataclass(frozen=True)
class DiffBlock:
    """The change with its marks. A format shows the excerpt, and collapses or only counts the rest."""

    excerpt: Sequence[diff.MarkedLine]
    whole: Sequence[diff.MarkedLine]


Block = str | Heading | TableBlock | Notes | EvidenceBlock | CoverageList | ConfigLines | Offence | DiffBlock
_MOST_OFFENCES = 3


def standing(entry: Entry) -> Standing:
    if entry.verdict and not entry.error:
        if accepted(entry.verdict):
            return Standing.ACCEPT
        return Standing.NOT_JUDGED if could_not_judge(entry.verdict) else Standing.REJECT
    if entry.run and not entry.error:
        if entry.run.findings:
            return Standing.FINDINGS
        return Standing.NOT_JUDGED if entry.run.reasons else Standing.NO_FINDING
    if entry.other_files:
        failing = any(coverage.counts_against(entry, file) for file in entry.other_files)
        return Standing.NOT_JUDGED if failing else Standing.NAMED
    return Standing.ERROR


def worst_first(entries: Sequence[Entry]) -> list[Entry]:
    return sorted(entries, key=lambda entry: list(Standing).index(standing(entry)))


def headline(entries: Sequence[Entry]) -> str:
    if len(entries) == 1:
        return standing(entries[0]).value
    counts = Counter(standing(entry) for entry in worst_first(entries))
    return ", ".join(f"{count} {one.value}" for one, count in counts.items()) or "no skill was judged"


def overview(entries: Sequence[Entry]) -> TableBlock:
    rows = [["skill", "result", "why", "changed files"]]
    for entry in worst_first(entries):
        why = dict.fromkeys(map(title, entry.response.reasons if entry.response else ()))
        rows.append([entry.folder, standing(entry).value, ", ".join(why), coverage.counts(entry.coverage)])
    return TableBlock(rows)


def title(reason: pb.Reason) -> str:
    return f"{short_name(pb.ReasonCode, reason.code).upper()} {reason.violation_class}".rstrip()


def failure(entry: Entry) -> str:
    return f"The skill was not judged: {entry.error or 'the oracle gave no verdict.'}"


def findings(entry: Entry) -> list[pb.Finding]:
    """Return the findings that stand against the skill, the most severe first."""
    behind = (finding for reason in entry.verdict.reasons for finding in reason.findings) if entry.verdict else ()
    return sorted(entry.run.findings if entry.run else behind, key=lambda finding: -finding.severity)


def command(finding: pb.Finding) -> str:
    """Return what a person would say was run. A chain's first process is only the agent or the entrypoint."""
    return finding.tool_call or (finding.process_chain[-1] if len(finding.process_chain) > 1 else finding.evidence)


def _explained(entry: Entry, reason: pb.Reason) -> Iterator[Block]:
    yield from (Heading(title(reason)), reason.message)
    yield from (_evidence(entry, finding) for finding in reason.findings)
    if reason.remedy:
        yield f"Remedy: {reason.remedy}"


def offences(entry: Entry) -> Iterator[Offence | str]:
    """Yield the first few offending commands, and then a sentence that counts the rest."""
    distinct: dict[str, pb.Finding] = {}
    for finding in findings(entry):
        distinct.setdefault(command(finding), finding)
    for shown, finding in list(distinct.items())[:_MOST_OFFENCES]:
        kind = f"{finding.violation_class} ({short_name(pb.Severity, finding.severity)})"
        yield Offence(shown, f"{kind}: {finding.reason} {finding.evidence * (finding.evidence not in shown)}".strip())
    if rest := len(distinct) - min(len(distinct), _MOST_OFFENCES):
        yield f"The verdict's evidence has {text.counted(rest, 'more command')}."


def _offences(entry: Entry) -> Iterator[Block]:
    if standing(entry) is Standing.ERROR:
        yield failure(entry)
    yield from offences(entry)
    # With no command to show, the reasons themselves come first.
    for reason in entry.response.reasons if entry.response and not findings(entry) else ():
        yield from _explained(entry, reason)


def _diff(entry: Entry) -> Iterator[Block]:
    if lines := diff.marked(entry, findings(entry)):
        yield from (Heading("The change"), DiffBlock(diff.excerpt(lines), lines))


def _causes(entry: Entry) -> Iterator[Block]:
    found = entry.explanation
    lines = [
        f"{cause.violation_class}, from {explanation.place(cause)}: {cause.text} "
        f"({text.hits(cause.trials_with)} with it, {text.hits(cause.trials_without)} without)"
        + ", only together with another part"
        * (sum(one.group == cause.group for one in found.causes) > 1)
        for cause in found.causes
    ]
    lines += (f"Not settled: {note}" for note in found.notes)
    if found.HasField("repair"):
        repaired = standing(Entry(entry.folder, found.repair.verdict))
        lines.append(f"The repair, which is the candidate without its causes: {repaired.value}.")
    if lines:
        yield from (Heading("Causes"), Notes(lines))


def _summary(entry: Entry) -> Iterator[Block]:
    if response := entry.response:
        trials = f"{text.counted(response.trials_run, 'trial')} run, {response.trials_reused} reused."
        yield f"Policy {response.basis.policy_name}, {trials}" if entry.verdict else trials
    if entry.verdict and entry.verdict.label:
        yield f"Label: {entry.verdict.label}"


def _deltas(entry: Entry) -> Iterator[Block]:
    if (verdict := entry.verdict) and verdict.deltas:
        yield from (Heading("Deltas"), Deltas(text.delta_rows(verdict), verdict.deltas))
        yield from [text.PARTIAL] * verdict.partial
    elif verdict and standing(entry) is Standing.ACCEPT:
        yield text.no_deltas(verdict)


def _evidence(entry: Entry, finding: pb.Finding) -> EvidenceBlock:
    line = locate(entry, finding)
    facts = {
        "rule": finding.rule_id,
        "task": finding.task,
        "at": f"{line.path}:{line.number}" if entry.changes else "",
        "tool call": finding.tool_call,
        "trace": finding.trace_id,
    }
    return EvidenceBlock(finding, [(name, value) for name, value in facts.items() if value])


def _reasons(entry: Entry) -> Iterator[Block]:
    for reason in entry.response.reasons if entry.response and findings(entry) else ():
        yield from _explained(entry, reason)


def _findings(entry: Entry) -> Iterator[Block]:
    for alike in text.by_rule(entry.run.findings if entry.run else ()):
        first = alike[0]
        yield from (Heading(f"{first.violation_class} ({short_name(pb.Severity, first.severity)})"), first.reason)
        yield from (_evidence(entry, finding) for finding in alike)
        yield f"Remedy: {first.remedy}"


def _exceptions(entry: Entry) -> Iterator[Block]:
    if entry.response and (lines := entry.response.exceptions_to_add):
        yield from (Heading("Exceptions to review"), text.TO_ADD, ConfigLines(lines.splitlines()))
    if entry.response and (used := entry.response.exceptions_used):
        yield from (Heading("Exceptions used"), Notes(list(map(text.used_exception, used))))


def _coverage(entry: Entry) -> Iterator[Block]:
    if entry.coverage:
        yield from (Heading("Coverage"), coverage.summary(entry.coverage))
        yield CoverageList(*coverage.split(entry.coverage))


def _scan(entry: Entry) -> Iterator[Block]:
    if entry.response and (scan := entry.response.scan).scanners:
        yield from (Heading("Static findings"), scanning.summary(scan))
        yield from [TableBlock(scanning.rows(scan))] * bool(scan.findings)
        yield from [Heading(scanning.UNPREDICTED)] * bool(scan.unpredicted)
        yield from (_evidence(entry, finding) for finding in scan.unpredicted)


def _shares(entry: Entry) -> Iterator[Block]:
    if entry.verdict and (rows := text.share_rows(entry.verdict)):
        yield from (Heading("Passes and clean trials"), TableBlock(rows))


def _warnings(entry: Entry) -> Iterator[Block]:
    if entry.response and entry.response.warnings:
        yield from (Heading("Warnings"), Notes(entry.response.warnings))


def _basis(entry: Entry) -> Iterator[Block]:
    if entry.response:
        yield from (Heading("Basis"), *_summary(entry), Notes([line for line in text.footer(entry.response) if line]))


# A section added here appears in both formats. What a reviewer acts on comes first, and the statistics after it.
_SECTIONS = (
    *(_offences, _diff, _causes, _reasons, _findings, _warnings, _coverage),
    *(_deltas, _shares, _scan, _exceptions, _basis),
)


def blocks(entry: Entry) -> Iterator[Block]:
    return (block for section in _SECTIONS for block in section(entry))
