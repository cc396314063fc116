"""All that scanners say in one case: the reports that came with the request, and those made for it."""

from collections.abc import Iterator
from dataclasses import dataclass

from skill_oracle.oracle.scanners import flags, running
from skill_oracle.oracle.scanners.reading import read_report
from skill_oracle.oracle.scanners.report import Report
from skill_oracle.oracle.skills.skill import ParsedSkill
from skill_oracle.proto.errors import BadInput
from skill_oracle.v1.verdict_pb2 import ScanReport, ScanRequest

_MOST_REPORTS = 16


@dataclass(frozen=True)
class Scans:
    scanners: tuple[str, ...]
    flags: tuple[flags.Flag, ...]
    problems: tuple[str, ...]
    baseline_incomplete: bool
    # With the reports that were made here, so that a stored verdict is judged again without a scan.
    request: ScanRequest


def gather(
    asked: ScanRequest,
    scanners: running.Scanners,
    candidate: ParsedSkill,
    baseline: ParsedSkill | None,
    replaying: bool,
) -> Scans | None:
    """Unless `replaying`, a report that claims to have been made here is made again: a caller could forge it."""
    if asked.baseline_reports and not baseline:
        raise BadInput("There is a baseline's report, but no baseline. Pass --baseline too.")
    names = list(dict.fromkeys([*scanners.config.scan, *asked.scanners]))
    kept = ScanRequest(scanners=asked.scanners)
    arms = [(candidate, asked.reports, kept.reports)]
    arms += [(baseline, asked.baseline_reports, kept.baseline_reports)] if baseline else []
    for _, given, reports in arms:
        if len(given) > _MOST_REPORTS:
            raise BadInput(f"There are {len(given)} scanner reports for one skill. Give at most {_MOST_REPORTS}.")
        reports.extend(report for report in given if replaying or not report.scanned_by)
        # Bad input is refused before any scan is spent.
        list(map(_read, reports))
    wanted = [
        (name, skill, reports)
        for skill, _, reports in arms
        for name in names
        if not any(report.scanned_by == name for report in reports)
    ]
    for name, _, _ in wanted:
        running.command(name, scanners.config)
    for name, skill, reports in wanted:
        reports.append(scanners.scan(name, skill))
    if not kept.reports:
        if kept.baseline_reports:
            raise BadInput("There is a baseline's report, but none of the candidate. Pass --findings too.")
        return None
    own, before = list(map(_read, kept.reports)), list(map(_read, kept.baseline_reports))
    return Scans(
        tuple(dict.fromkeys(report.scanner for report in own)),
        tuple(flags.compare(flags.place(own, candidate), flags.place(before, baseline) if baseline else ())),
        (*_problems(own, "candidate"), *_problems(before, "baseline")),
        any(report.problems for report in before),
        kept,
    )


def _read(report: ScanReport) -> Report:
    name = report.name[:200] or "A scanner's report"
    return Report(name, problems=(report.failure[:1000],)) if report.failure else read_report(report.content, name)


def _problems(reports: list[Report], arm: str) -> Iterator[str]:
    for report in reports:
        if report.problems:
            yield f"The {report.scanner} scan of the {arm} is incomplete. {' '.join(report.problems[:3])}"
