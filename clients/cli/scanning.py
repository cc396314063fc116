"""The options that bring in static scanners, and their findings for a person to read."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from skill_oracle.proto.errors import BadInput
from skill_oracle.proto.wire import short_name
from skill_oracle.v1 import verdict_pb2 as pb

UNPREDICTED = "Seen at run time, and predicted by no scanner"
_MOST_BYTES = 16 * 2**20


def request(scanners: Sequence[str], reports: Sequence[Path], baseline: Sequence[Path] = ()) -> pb.ScanRequest | None:
    if not (scanners or reports or baseline):
        return None
    return pb.ScanRequest(scanners=scanners, reports=map(_report, reports), baseline_reports=map(_report, baseline))


def _report(path: Path) -> pb.ScanReport:
    try:
        with path.open("rb") as file:
            # The oracle refuses one that is longer.
            return pb.ScanReport(name=str(path).encode(errors="replace").decode(), content=file.read(_MOST_BYTES + 1))
    except OSError as error:
        raise BadInput(f"{path} cannot be read: {error.strerror}. Name a scanner's report.") from None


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


def grounds(finding: pb.StaticFinding) -> str:
    trial = f" (task {finding.task}, trace {finding.trace_id}, event {finding.event})" if finding.trace_id else ""
    return finding.detail + trial


def rows(scan: pb.ScanResult) -> list[list[str]]:
    table = [["at run time", "rule", "severity", "at", "flagged", "grounds"]]
    for one in sorted(scan.findings, key=lambda one: (one.status, -one.severity, one.path, one.line)):
        severity = short_name(pb.StaticSeverity, one.severity) + ", new" * one.is_new
        place = f"{one.path}:{one.line}" if one.line else one.path or "-"
        flagged = " ".join((one.snippet or one.message).split())[:80] or "-"
        table.append([status(one), f"{one.scanner} {one.rule_id}", severity, place, flagged, grounds(one)])
    return table
