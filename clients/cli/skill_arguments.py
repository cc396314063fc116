"""Reads a skill that the command line names by its folder or by its digest."""

from dataclasses import replace

from skill_oracle.clients.reports.entry import Entry
from skill_oracle.clients.requests import SkillSource
from skill_oracle.proto.bundle import SkillLimits, pack
from skill_oracle.proto.errors import BadInput
from skill_oracle.v1.skill_pb2 import Skill


def skill_source(source: str, limits: SkillLimits | None) -> SkillSource:
    """Pack a folder now if the oracle's limits are known, so that an error names the local path."""
    return source if limits is None or source.startswith("sha256:") else pack(source, limits)


def report_folder(source: str) -> str:
    """Return the folder under which a report shows the skill."""
    from skill_oracle.clients.reports.changes import folder_of

    return "." if source.startswith("sha256:") else folder_of(source)


def with_diff(entry: Entry, candidate: SkillSource, baseline: SkillSource | None = None) -> Entry:
    """Add the change to an entry. There is none for a skill that is named by digest or exceeds the default limits."""
    from skill_oracle.clients.reports.changes import added, diff_lines

    def packed(source: SkillSource | None) -> Skill | None:
        try:
            return source if source is None or isinstance(source, Skill) else pack(source)
        except BadInput:
            return None

    diff = diff_lines(new, packed(baseline), entry.folder) if (new := packed(candidate)) else []
    return replace(entry, changes=added(diff), diff=diff)
