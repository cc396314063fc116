"""Verdicts as SARIF, Markdown and HTML."""

from collections.abc import Callable, Sequence

from skill_oracle.clients.reports.entry import Entry
from skill_oracle.v1.trace_pb2 import Trace

FORMATS = ("markdown", "sarif", "html")


def render(format: str, entries: Sequence[Entry], get_trace: Callable[[str], Trace]) -> str:
    """Only HTML asks for traces. Each format is loaded when it is wanted, so that the CLI starts quickly."""
    match format:
        case "sarif":
            from skill_oracle.clients.reports import sarif

            return sarif.render(entries)
        case "markdown":
            from skill_oracle.clients.reports import markdown

            return markdown.render(entries)
        case "html":
            from skill_oracle.clients.reports import html

            return html.render(entries, get_trace)
    raise ValueError(f"{format!r} is not a report format. Choose from {', '.join(FORMATS)}.")
