"""Writes the dry run of a gate or a batch, in whichever format was asked for."""

import textwrap
from collections.abc import Sequence

from skill_oracle.clients.cli import options
from skill_oracle.clients.cli.options import Shared
from skill_oracle.clients.client import Client
from skill_oracle.clients.reports import formats, plans
from skill_oracle.clients.reports.entry import Entry
from skill_oracle.clients.reports.plans import Planned, RequestLimits


def document(target: Shared, skills: Sequence[Planned], limits: RequestLimits, client: Client) -> str:
    if target.format in ("json", "jsonl"):
        return plans.as_json(skills, 2 if target.format == "json" else None)
    if target.format == "markdown":
        return "## skill-oracle: dry run\n\n" + textwrap.indent(plans.as_text(skills, limits, False), " " * 4)
    if target.format in formats.DOCUMENTS:
        # An empty report would read as a clean one, and GitHub would close the open alerts.
        entries = [Entry(skill.folder, error=skill.error or "this was a dry run.") for skill in skills]
        return formats.render(target.format, entries, client.get_trace)
    return plans.as_text(skills, limits, False)


def exit_code(skills: Sequence[Planned]) -> int:
    if any(skill.is_bad_input for skill in skills):
        return options.BAD_INPUT
    return options.COULD_NOT_JUDGE if any(skill.error for skill in skills) else options.ACCEPT
