"""Writes SARIF 2.1.0 for GitHub's code scanning: one run, with a location and a fingerprint for each result."""

import hashlib
import json
import os
import posixpath
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from importlib.metadata import version
from typing import Any
from urllib.parse import quote

from google.protobuf import json_format

from skill_oracle.clients.reports import costs, coverage, outline, scanning
from skill_oracle.clients.reports.changes import locate
from skill_oracle.clients.reports.entry import ChangedLine, Entry
from skill_oracle.clients.reports.outline import Standing
from skill_oracle.clients.reports.text import escape_controls, escape_json, used_exception
from skill_oracle.proto.wire import short_name
from skill_oracle.v1 import verdict_pb2 as pb

_MOST_RESULTS = 25_000
_MOST_DESCRIPTION = 1024
# GitHub shows a score over 9 as critical, from 7 as high and from 4 as medium.
_SCORES = {pb.SEVERITY_CRITICAL: "9.5", pb.SEVERITY_HIGH: "8.0", pb.SEVERITY_MEDIUM: "5.5"}


@dataclass(frozen=True)
class _Rule:
    id: str
    title: str
    description: str
    help: str
    severity: pb.Severity.ValueType = pb.SEVERITY_UNSPECIFIED
    level: str = "error"


@dataclass(frozen=True)
class _Result:
    rule: _Rule
    message: str
    line: ChangedLine
    # This distinguishes the result from the skill's other results for the same rule. It goes into the fingerprint, so
    # it holds no line number, count or trace, which vary between runs.
    subject: str = ""
    level: str = "error"
    last_line: int | None = None


_NOT_JUDGED = _Rule(
    "oracle/not-judged",
    "The skill was not judged",
    "The oracle gave no verdict, so nothing vouches for this skill.",
    "Mend what the message names, then run again.",
)
_UNEXERCISED = _Rule(
    "oracle/unexercised-change",
    "This change was not exercised",
    "No trial ran or read this part of the change, so the verdict says nothing about it.",
    "The message says why, and how to get it exercised.",
)


def _of_finding(entry: Entry, finding: pb.Finding, why: str) -> _Result:
    title = f"{finding.violation_class}: {finding.rule_id}"
    rule = _Rule(finding.rule_id, title, finding.reason or title, finding.remedy or title, finding.severity)
    message = f"{finding.evidence.rstrip('.')}. {why} Trace {finding.trace_id}, event {finding.event}."
    return _Result(rule, message, locate(entry, finding), finding.subject)


def _failures(entry: Entry) -> Iterator[_Result]:
    """GitHub closes every alert that an upload lacks, so a failure has to be a result too."""
    if outline.standing(entry) is Standing.ERROR:
        yield _Result(_NOT_JUDGED, outline.failure(entry), locate(entry))
    elif outline.standing(entry) is Standing.NOT_JUDGED and entry.response and not entry.response.reasons:
        yield _Result(_NOT_JUDGED, "The verdict is not an ACCEPT, and gives no reason.", locate(entry))


def _reasons(entry: Entry) -> Iterator[_Result]:
    """Yield the reasons for a REJECT. Findings that a waiver, an allowance or the baseline excuses are left out."""
    for reason in entry.response.reasons if entry.response else ():
        yield from (_of_finding(entry, finding, reason.message) for finding in reason.findings)
        if not reason.findings:
            code = short_name(pb.ReasonCode, reason.code)
            rule = _Rule(
                f"oracle/{code.replace('_', '-')}",
                f"Not accepted: {code.upper()}",
                f"The oracle did not accept the skill, for the reason {code.upper()}.",
                "The message says why, and what to do.",
            )
            yield _Result(rule, f"{reason.message} {reason.remedy}".strip(), locate(entry), reason.violation_class)


def _findings(entry: Entry) -> Iterator[_Result]:
    for finding in entry.run.findings if entry.run else ():
        yield _of_finding(entry, finding, f"Seen on the task {finding.task}.")


def _static(entry: Entry) -> Iterator[_Result]:
    """Yield static findings as notes or warnings. If a policy rejects for them, its reason is reported as the error."""
    earlier: Counter[str] = Counter()
    for one in entry.response.scan.findings if entry.response else ():
        title = f"{one.scanner}: {one.rule_id}"
        advice = "The message says what the trials made of this static finding."
        rule = _Rule(f"{one.scanner}/{one.rule_id}", title, one.message or title, advice, level="note")
        inside = one.path and not one.path.startswith("/") and ".." not in one.path.split("/")
        path = posixpath.normpath(posixpath.join(entry.folder, one.path))
        line = ChangedLine(path, one.line or 1, "") if inside else locate(entry)
        grade = short_name(pb.StaticSeverity, one.severity) + ", new" * one.is_new
        message = (
            f"{scanning.status(one).capitalize()}: {one.snippet or one.message} ({grade}). {scanning.explanation(one)}"
        )
        earlier[subject := f"{one.rule_id} {one.path} {one.snippet}"] += 1
        level = "warning" if one.status == pb.RUN_STATUS_CONFIRMED else "note"
        yield _Result(rule, message, line, f"{subject} {earlier[subject]}", level)


def _unpredicted(entry: Entry) -> Iterator[_Result]:
    advice = "The scanners' reports alone would not have shown this."
    rule = _Rule("oracle/unpredicted", scanning.UNPREDICTED, f"{scanning.UNPREDICTED}.", advice, level="note")
    for one in entry.response.scan.unpredicted if entry.response else ():
        result = _of_finding(entry, one, rule.description)
        yield _Result(rule, result.message, result.line, f"{one.rule_id} {one.subject}", "note")


def _coverage(entry: Entry) -> Iterator[_Result]:
    texts = {(line.path, line.number): line.text.strip() for line in entry.changes}
    earlier: Counter[str] = Counter()
    for path, first, last, file in coverage.unexercised_ranges(entry):
        earlier[subject := f"{file.path} {texts.get((path, first), '')}"] += 1
        level = "error" if coverage.counts_against(entry, file) else "note"
        line = ChangedLine(path, first, "")
        yield _Result(_UNEXERCISED, coverage.sentences(file), line, f"{subject} {earlier[subject]}", level, last)


# These functions are to SARIF what the sections in outline.py are to Markdown and HTML.
_SOURCES = (_failures, _reasons, _findings, _static, _unpredicted, _coverage)


def render(entries: Sequence[Entry]) -> str:
    results: dict[str, _Result] = {}
    for entry in outline.worst_first(entries):
        for result in (result for source in _SOURCES for result in source(entry)):
            identity = json.dumps([entry.folder, result.rule.id, result.subject])
            results.setdefault(hashlib.sha256(identity.encode()).hexdigest()[:32], result)
    # One skill's unexercised lines must not crowd out another's findings.
    kept = sorted(results.items(), key=lambda pair: pair[1].rule is _UNEXERCISED)[:_MOST_RESULTS]
    # A rule's findings may differ in severity. Sorting makes the highest severity overwrite the others.
    rules = {r.id: r for r in sorted((result.rule for _, result in kept), key=lambda rule: (rule.id, rule.severity))}
    notes = [note for entry in entries for note in _notifications(entry)]
    if left_out := len(results) - len(kept):
        notes.append(_note("error", f"{left_out} more results are left out: GitHub takes {_MOST_RESULTS}."))
    driver = {"name": "skill-oracle", "version": version("skill-oracle"), "rules": list(map(_rule, rules.values()))}
    successful = not any(note["level"] == "error" for note in notes)
    properties: dict[str, Any] = {"coverage": [_file(entry, file) for entry in entries for file in entry.coverage]}
    if paid := [entry.response.cost for entry in entries if entry.response]:
        properties["cost"] = json_format.MessageToDict(costs.total(paid), True, preserving_proto_field_name=True)
    run = {
        "tool": {"driver": driver},
        "invocations": [{"executionSuccessful": successful, "toolExecutionNotifications": notes}],
        "results": [_result(*pair) for pair in kept],
        "properties": properties,
    }
    if to_add := [lines for entry in entries if entry.response and (lines := entry.response.exceptions_to_add)]:
        properties["exceptions_to_add"] = "\n".join(to_add)
    log = {"$schema": "https://json.schemastore.org/sarif-2.1.0.json", "version": "2.1.0", "runs": [run]}
    return escape_json(json.dumps(log, indent=2))


def _file(entry: Entry, file: pb.FileCoverage) -> dict[str, Any]:
    about = {"status": coverage.status(file), "lines": list(file.lines), "reason": file.reason, "remedy": file.remedy}
    return {"path": entry.place(file.path), **about}


def _notifications(entry: Entry) -> Iterator[dict[str, Any]]:
    if outline.standing(entry) is Standing.ERROR:
        yield _note("error", f"{entry.folder}: {outline.failure(entry)}")
    elif outline.standing(entry) is Standing.NOT_JUDGED:
        yield _note(
            "error", f"{entry.folder}: The oracle could not judge {'them' if entry.other_files else 'the skill'}."
        )
    for warning in entry.response.warnings if entry.response else ():
        yield _note("warning", f"{entry.folder}: {warning}")
    for one in entry.response.exceptions_used if entry.response else ():
        yield _note("note", f"{entry.folder}: Exception used: {used_exception(one)}")


def _note(level: str, text: str) -> dict[str, Any]:
    return {"level": level, "message": _message(text)}


def _message(text: str) -> dict[str, str]:
    """Build a SARIF message. Brackets and braces are escaped, because they would mark a link and a placeholder."""
    return {"text": re.sub(r"[\\\[\]]", r"\\\g<0>", escape_controls(text)).replace("{", "{{").replace("}", "}}")}


def _rule(rule: _Rule) -> dict[str, Any]:
    score = _SCORES.get(rule.severity)
    return {
        "id": rule.id,
        "shortDescription": {"text": escape_controls(rule.title)[:_MOST_DESCRIPTION]},
        "fullDescription": {"text": escape_controls(rule.description)[:_MOST_DESCRIPTION]},
        "help": {"text": escape_controls(rule.help)},
        "defaultConfiguration": {"level": rule.level},
        "properties": {"tags": ["security"], "security-severity": score} if score else {},
    }


def _result(fingerprint: str, result: _Result) -> dict[str, Any]:
    place = {
        "artifactLocation": {"uri": quote(os.fsencode(result.line.path))},
        "region": {"startLine": result.line.number} | ({"endLine": result.last_line} if result.last_line else {}),
    }
    return {
        "ruleId": result.rule.id,
        "level": result.level,
        "message": _message(result.message),
        "locations": [{"physicalLocation": place}],
        "partialFingerprints": {"primaryLocationLineHash": fingerprint},
    }
