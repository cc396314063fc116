"""The gate's results as text, as JSON, and as GitHub's annotations."""

import json
from collections import Counter
from collections.abc import Iterator, Sequence

from google.protobuf import json_format

from skill_oracle.clients.cli import text
from skill_oracle.clients.cli.text import inert, inert_json
from skill_oracle.clients.gate.judging import Result
from skill_oracle.clients.reports.changes import locate
from skill_oracle.clients.reports.entry import ChangedLine
from skill_oracle.proto.wire import short_name
from skill_oracle.v1.verdict_pb2 import ReasonCode


def as_text(results: Sequence[Result], commit: str, colour: bool) -> str:
    if not results:
        return f"No skill has changed since {commit[:12]}."
    lines = []
    for result in results:
        if result.status != "deleted":
            verdict = result.entry.verdict
            body = text.verdict(verdict, colour) if verdict else f"error: {inert(result.entry.error)}"
            lines += [f"Skill {_title(result)}", body, ""]
    lines += (f"{result.status.upper():<16}{_title(result)}" for result in results)
    counts = Counter(result.status.replace("_", " ") for result in results)
    lines.append(f"Against {commit[:12]}: {', '.join(f'{count} {status}' for status, count in counts.items())}.")
    return "\n".join(lines)


def _title(result: Result) -> str:
    change = result.change
    origin = f" from {change.baseline.folder}" if change.kind == "renamed" and change.baseline else ""
    return inert(f"{result.entry.folder} ({change.kind}{origin})")


def as_json(results: Sequence[Result], commit: str, exit_code: int) -> str:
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
        for result in results
    ]
    return inert_json(json.dumps({"base": commit, "exit_code": exit_code, "skills": skills}, indent=2))


def annotations(results: Sequence[Result], warn: bool) -> Iterator[str]:
    for result in results:
        entry = result.entry
        level = "warning" if warn and result.status == "not_exercised" else "error"
        if entry.error:
            yield _command(level, locate(entry), result.status.upper(), [entry.error])
        for reason in entry.verdict.reasons if entry.verdict else ():
            title = f"{short_name(ReasonCode, reason.code).upper()} {reason.violation_class}".strip()
            message = [reason.message, *(finding.evidence for finding in reason.findings), reason.remedy]
            yield _command(level, locate(entry, next(iter(reason.findings), None)), title, message)


def _command(level: str, line: ChangedLine, title: str, message: Sequence[str]) -> str:
    def data(value: str) -> str:
        return inert(value).replace("%", "%25")

    def field(value: str) -> str:
        return data(value).replace(":", "%3A").replace(",", "%2C")

    return f"::{level} file={field(line.path)},line={line.number},title={field(title)}::" + "%0A".join(
        map(data, message)
    )
