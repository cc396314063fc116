"""Static scanners: their reports, and what a run makes of each finding."""

from skill_oracle.oracle.scanners.reading import read_report
from skill_oracle.oracle.scanners.report import Report, StaticFinding

__all__ = ["Report", "StaticFinding", "read_report"]
