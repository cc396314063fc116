"""Writes the HTML report, a single page that loads nothing and runs no script."""

import functools
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from xml.etree.ElementTree import Element, tostring

from skill_oracle.clients.reports import catalog, coverage, diff, figures, outline, verdict_list
from skill_oracle.clients.reports.elements import preformatted, table, tag
from skill_oracle.clients.reports.entry import Entry
from skill_oracle.clients.reports.style import SHEET, shade
from skill_oracle.proto.errors import OracleError
from skill_oracle.v1.trace_pb2 import Trace
from skill_oracle.v1.verdict_pb2 import COVERAGE_STATUS_EXERCISED, COVERAGE_STATUS_INERT, FileCoverage, Finding

_FILE_SHADES = {COVERAGE_STATUS_EXERCISED: "good", COVERAGE_STATUS_INERT: "level"}
# The most lines of a whole diff, on a skill's own page and in a catalog.
_MOST_LINES, _MOST_LINES_IN_CATALOG = 2000, 200


def render(entries: Sequence[Entry], get_trace: Callable[[str], Trace]) -> str:
    entries = outline.worst_first(entries)
    # Cache a few traces, as a reason's findings often share one. The traces of a large batch would not fit in memory.
    get_trace = functools.lru_cache(maxsize=8)(get_trace)
    title, filter_rules = f"skill-oracle: {outline.headline(entries)}", ""
    # A line breaks after a comma, and not between a count and its word.
    parts = (part for words in re.split("(?<=[:,]) ", title) for part in (tag("span", words), " "))
    body = tag("body", tag(f"h1.{shade(outline.standing(entries[0])) if entries else 'unsure'}", *parts))
    if len(entries) == 1 and not entries[0].history:
        body.extend([tag("h2", entries[0].folder), *_skill(entries[0], get_trace, _MOST_LINES), *figures.grid(entries)])
    elif entries:
        rows, filter_rules = catalog.view(entries, lambda entry: _skill(entry, get_trace, _MOST_LINES_IN_CATALOG))
        body.append(rows)
        if grid := list(figures.grid(entries)):
            body.append(tag("details", tag("summary", "Statistics"), *grid))
    style = tag("style")
    style.text = SHEET + filter_rules
    head = tag(
        "head",
        tag("meta", charset="utf-8"),
        tag("meta", http_equiv="Content-Security-Policy", content="default-src 'none'; style-src 'unsafe-inline'"),
        tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
        tag("title", title),
        style,
    )
    return "<!doctype html>\n" + tostring(tag("html", head, body, lang="en"), encoding="unicode", method="html")


def _skill(entry: Entry, get_trace: Callable[[str], Trace], most_lines: int) -> Iterator[Element]:
    # Each trace's transcript is given once, with the first of its findings.
    untold: dict[str, list[Finding]] = {}
    for finding in outline.findings(entry):
        untold.setdefault(finding.trace_id, []).append(finding)
    for block in outline.blocks(entry):
        match block:
            case str():
                yield tag("p", block)
            case outline.Heading():
                yield tag("h3", block.text)
            case outline.Offence():
                yield tag("div.offence.bad", tag("code", block.command), tag("p", block.explanation))
            case outline.DiffBlock():
                yield from _diff(block, most_lines)
            case outline.TableBlock():
                yield _table(block)
            case outline.CoverageList():
                yield _files(block.listed)
                if block.rest:
                    yield tag(
                        "details", tag("summary", f"The other {coverage.summary(block.rest)}"), _files(block.rest)
                    )
            case outline.Notes():
                yield tag("ul", *(tag("li", line) for line in block.lines))
            case outline.ConfigLines():
                yield preformatted(block.lines, "pre.scroll")
            case outline.EvidenceBlock():
                yield tag("details", *_evidence(block, get_trace, untold.pop(block.finding.trace_id, [])))
    if entry.history:
        yield from (tag("h3", "History"), _table(outline.TableBlock(verdict_list.rows(entry.history)), is_wide=True))


def _diff(block: outline.DiffBlock, most_lines: int) -> Iterator[Element]:
    yield figures.diff_table(block.excerpt)
    if len(block.whole) > len(block.excerpt):
        shown = diff.excerpt(block.whole, most_lines)
        part = "The whole diff" if len(shown) == len(block.whole) else f"{len(shown):,} lines of the diff"
        counts = Counter(one.mark.value for one in block.whole if one.mark.value)
        marks = "".join(f", {count:,} marked “{name}”" for name, count in counts.items())
        yield tag("details", tag("summary", f"{part} ({len(block.whole):,} lines{marks})"), figures.diff_table(shown))


def _table(block: outline.TableBlock, is_wide: bool = False) -> Element:
    head = tag("tr", *(tag("th", cell) for cell in block.rows[0]))
    rows = [tag("tr", *(tag("td", cell) for cell in row)) for row in block.rows[1:]]
    if isinstance(block, outline.Deltas):
        head.append(tag("th", "delta on the worst task"))
        for row, delta in zip(rows, block.deltas, strict=True):
            row.append(tag("td", figures.interval(delta.worst_task)))
    is_wide = is_wide or isinstance(block, outline.Deltas)
    return tag("div.figures" if is_wide else "div", table([head], rows))


def _files(files: Sequence[FileCoverage]) -> Element:
    names, *cells = coverage.rows(files, most_ranges=None)
    rows = []
    for file, (path, status, *others) in zip(files, cells, strict=True):
        hue = _FILE_SHADES.get(file.status, "unsure")
        rest = (tag("td", cell, data_column=name) for name, cell in zip(names[2:], others, strict=True))
        rows.append(tag("tr", tag("td.path", tag("code", path)), tag(f"td.status.{hue}", status), *rest))
    return tag("div.files", table([tag("tr", *(tag("th", name) for name in names))], rows))


def _evidence(
    block: outline.EvidenceBlock, get_trace: Callable[[str], Trace], to_tell: Sequence[Finding]
) -> Iterator[Element]:
    finding = block.finding
    yield tag("summary", tag("code", finding.evidence), tag("span.quiet", f" on {finding.task}"))
    yield tag("p.quiet", " · ".join(f"{name} {value}" for name, value in block.facts))
    yield from (tag("h4", "Process tree"), figures.process_tree(finding.process_chain))
    try:
        trace = get_trace(finding.trace_id)
    except OracleError as error:
        yield tag("p", f"The trace could not be read: {error}")
        return
    if to_tell:
        yield from (tag("h4", "Transcript"), *figures.conversation(trace, to_tell))
    yield from (tag("h4", "Timeline"), *figures.events_around(finding, trace))
