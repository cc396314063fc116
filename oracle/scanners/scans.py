"""Gathers the scanner reports for one request: those that came with it, and those that the oracle makes."""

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
    """What all the scanners found in the candidate, compared with the baseline, and which scans are incomplete."""

    scanners: tuple[str, ...]
    flags: tuple[flags.Flag, ...]
    problems: tuple[str, ...]
    baseline_incomplete: bool
    # This includes the reports that the oracle made, so that a stored verdict can be rescored without a new scan.
    request: ScanRequest


def gather(
    asked: ScanRequest,
    scanners: running.Scanners,
    candidate: ParsedSkill,
    baseline: ParsedSkill | None,
    replaying: bool,
) -> Scans | None:
    """Run the scanners that are wanted and read all reports. Return None if there is no report.

    A caller could forge a report that claims to be the oracle's own, so such a report is made again unless `replaying`.
    """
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
        # Read the given reports now, so that bad input is refused before any scanner runs.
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
