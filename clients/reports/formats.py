"""The table of output formats. The choices of `--format` and `--report`, and so their help, are made from it."""

from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple

from skill_oracle.clients.reports.entry import Entry
from skill_oracle.v1.trace_pb2 import Trace

GetTrace = Callable[[str], Trace]
# Every command has the basic formats. A row format prints each result as it arrives. A document is a whole report.
FormatKind = Literal["basic", "rows", "document"]


class OutputFormat(NamedTuple):
    """A format's kind and, for a document, the function that renders it."""

    kind: FormatKind
    render: Callable[[Sequence[Entry], GetTrace], str] | None = None


# Each renderer is imported only when it is used, so that the command line starts quickly.
def _markdown(entries: Sequence[Entry], _: GetTrace) -> str:
    from skill_oracle.clients.reports import markdown

    return markdown.render(entries)


def _sarif(entries: Sequence[Entry], _: GetTrace) -> str:
    from skill_oracle.clients.reports import sarif

    return sarif.render(entries)


def _html(entries: Sequence[Entry], get_trace: GetTrace) -> str:
    from skill_oracle.clients.reports import html

    return html.render(entries, get_trace)


FORMATS = {
    "text": OutputFormat("basic"),
    "json": OutputFormat("basic"),
    "jsonl": OutputFormat("rows"),
    "csv": OutputFormat("rows"),
    "markdown": OutputFormat("document", _markdown),
    "sarif": OutputFormat("document", _sarif),
    "html": OutputFormat("document", _html),
}


def names(*kinds: FormatKind) -> tuple[str, ...]:
    return tuple(name for name, format in FORMATS.items() if format.kind in kinds)


DOCUMENTS = names("document")


def render(format: str, entries: Sequence[Entry], get_trace: GetTrace) -> str:
    """Render the entries as a document. Only the HTML format calls `get_trace`."""
    if format not in FORMATS or not (renderer := FORMATS[format].render):
        raise ValueError(f"{format!r} is not a report format. Choose from {', '.join(DOCUMENTS)}.")
    return renderer(entries, get_trace)
