"""Writes the gate's results as text, as JSON and as GitHub's annotations."""

import json
from collections import Counter
from collections.abc import Iterator, Sequence

from google.protobuf import json_format

from skill_oracle.clients.gate.evaluate import Result
from skill_oracle.clients.gate.results import GateResults, file_coverage, file_status
from skill_oracle.clients.reports import costs, coverage, text
from skill_oracle.clients.reports.changes import locate
from skill_oracle.clients.reports.entry import ChangedLine
from skill_oracle.clients.reports.text import escape_controls, escape_json
from skill_oracle.proto.wire import short_name
from skill_oracle.v1.verdict_pb2 import REASON_CODE_NOT_EXERCISED, Cost, ReasonCode

# GitHub shows only a few annotations for each step, so marking more lines of one skill would hide the others.
_MOST_MARKS = 10


def as_text(results: GateResults, colour: bool) -> str:
    lines = []
    for result in results.skills:
        if result.status != "deleted":
            verdict = result.entry.verdict
            body = text.verdict(verdict, colour) if verdict else text.error(result.entry.error)
            lines += [f"{'Plugin' if result.change.is_plugin else 'Skill'} {_title(result)}", body, ""]
    if files := [file_coverage(file) for file in results.files]:
        lines += [*list(text.covered(files, "Outside the skills,"))[1:], ""]
    lines += (f"{result.status.upper():<16}{_title(result)}" for result in results.skills)
    counts = Counter(result.status.replace("_", " ") for result in results.skills)
    tally, base = ", ".join(f"{count} {status}" for status, count in counts.items()), results.commit[:12]
    lines.append(f"Against {base}: {tally}." if tally else f"No skill has changed since {base}.")
    if len(paid := _costs(results)) > 1:
        lines.append(escape_controls(f"All skills together. {costs.sentence(costs.total(paid))}"))
    lines += [f"Outside the skills, {coverage.summary(files)}"] * bool(files)
    warned = [result for result in results.skills if result.status == "not_exercised" and not results.fails(result)]
    if warned or any(file.kind != "unjudged" and not results.fails(file) for file in results.files):
        what = "prose" if results.setting == "warn-prose" else "anything"
        lines.append(f'With not_exercised = "{results.setting}", {what} that was not exercised is only a warning.')
    return "\n".join(lines)


def _costs(results: GateResults) -> list[Cost]:
    return [result.entry.verdict.cost for result in results.skills if result.entry.verdict]


def _title(result: Result) -> str:
    change = result.change
    origin = f" from {change.baseline.folder}" if change.kind == "renamed" and change.baseline else ""
    return escape_controls(f"{result.entry.folder} ({change.kind}{origin})")


def as_json(results: GateResults, exit_code: int) -> str:
    skills = [
        {
            "folder": result.entry.folder,
            "change": result.change.kind,
            "baseline_folder": result.change.baseline and result.change.baseline.folder,
            "status": result.status,
            "error": result.entry.error,
            "verdict": result.entry.verdict
            and json_format.MessageToDict(
                result.entry.verdict, preserving_proto_field_name=True, always_print_fields_with_no_presence=True
            ),
        }
        for result in results.skills
    ]
    files = [
        {
            "path": file.path,
            "change": file.change,
            "status": file_status(file),
            "only_prose": file.kind == "prose",
            "reason": file.reason,
            "remedy": file_coverage(file).remedy,
        }
        for file in results.files
    ]
    cost = json_format.MessageToDict(costs.total(_costs(results)), True, preserving_proto_field_name=True)
    document = {"base": results.commit, "exit_code": exit_code, "skills": skills, "files": files, "cost": cost}
    return escape_json(json.dumps(document, indent=2))


def annotations(results: GateResults) -> Iterator[str]:
    """Reasons come before unexercised lines, since GitHub shows only the first annotations of each level."""
    for result in results.skills:
        entry = result.entry
        level = "error" if results.fails(result) else "warning"
        if entry.error:
            yield _command(level, locate(entry), result.status.upper(), [entry.error])
        for reason in entry.verdict.reasons if entry.verdict else ():
            title = f"{short_name(ReasonCode, reason.code).upper()} {reason.violation_class}".strip()
            message = [reason.message, *(finding.evidence for finding in reason.findings), reason.remedy]
            warns = reason.code == REASON_CODE_NOT_EXERCISED and reason.only_prose and results.setting != "fail"
            line = locate(entry, next(iter(reason.findings), None))
            yield _command("warning" if warns else level, line, title, message)
    for file in results.files:
        level = "error" if results.fails(file) else "notice" if file.kind == "unjudged" else "warning"
        message = [coverage.sentences(file_coverage(file))]
        yield _command(level, ChangedLine(file.path, 1, ""), file_status(file).upper(), message)
    for result in results.skills:
        yield from _unexercised(result, "error" if results.fails(result) else "warning")


def _unexercised(result: Result, level: str) -> Iterator[str]:
    marks = list(coverage.unexercised_ranges(result.entry))
    for path, first, last, file in marks[:_MOST_MARKS]:
        own_level = level if coverage.counts_against(result.entry, file) else "notice"
        yield _command(own_level, ChangedLine(path, first, ""), "NOT_EXERCISED", [coverage.sentences(file)], last)
    if rest := marks[_MOST_MARKS:]:
        message = f"{text.counted(len(rest), 'more place')} of this skill went unexercised. The report lists the files."
        yield _command("notice", ChangedLine(rest[0].path, rest[0].first, ""), "NOT_EXERCISED", [message])


def _command(level: str, line: ChangedLine, title: str, message: Sequence[str], last: int = 0) -> str:
    def data(value: str) -> str:
        return escape_controls(value).replace("%", "%25")

    def field(value: str) -> str:
        return data(value).replace(":", "%3A").replace(",", "%2C")

    lines = f"line={line.number}" + f",endLine={last}" * (last > line.number)
    return f"::{level} file={field(line.path)},{lines},title={field(title)}::" + "%0A".join(map(data, message))
