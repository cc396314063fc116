"""Runs static scanners, reads their reports, and helps to match their findings with what trials did."""

from skill_oracle.oracle.scanners.reading import read_report
from skill_oracle.oracle.scanners.report import Report, StaticFinding

__all__ = ["Report", "StaticFinding", "read_report"]
