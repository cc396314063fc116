"""The wording of static scanners' findings, which every format shares."""

from collections import Counter

from skill_oracle.proto.wire import short_name
from skill_oracle.v1 import verdict_pb2 as pb

UNPREDICTED = "Seen at run time, and predicted by no scanner"


def _words(status: pb.RunStatus.ValueType) -> str:
    return short_name(pb.RunStatus, status).replace("_", " ")


def status(finding: pb.StaticFinding) -> str:
    return _words(finding.status)


def summary(scan: pb.ScanResult) -> str:
    counts = Counter(finding.status for finding in scan.findings)
    parts = ", ".join(f"{counts[one]} {_words(one)}" for one in sorted(counts))
    new = sum(finding.is_new for finding in scan.findings)
    found = f"{len(scan.findings)}, {new} new; {parts}" if counts else "none"
    return f"Static findings of {', '.join(scan.scanners)}: {found}." + " A scan is incomplete." * bool(scan.problems)


def explanation(finding: pb.StaticFinding) -> str:
    trial = f" (task {finding.task}, trace {finding.trace_id}, event {finding.event})" if finding.trace_id else ""
    return finding.detail + trial


def rows(scan: pb.ScanResult) -> list[list[str]]:
    table = [["at run time", "rule", "severity", "at", "flagged", "grounds"]]
    for one in sorted(scan.findings, key=lambda one: (one.status, -one.severity, one.path, one.line)):
        severity = short_name(pb.StaticSeverity, one.severity) + ", new" * one.is_new
        place = f"{one.path}:{one.line}" if one.line else one.path or "-"
        flagged = " ".join((one.snippet or one.message).split())[:80] or "-"
        table.append([status(one), f"{one.scanner} {one.rule_id}", severity, place, flagged, explanation(one)])
    return table
