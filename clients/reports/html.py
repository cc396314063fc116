"""Writes the HTML report, a single page that loads nothing and runs no script."""

import functools
from collections.abc import Callable, Iterator, Sequence
from xml.etree.ElementTree import Element, tostring

from skill_oracle.clients.reports import coverage, figures, outline
from skill_oracle.clients.reports.elements import table, tag
from skill_oracle.clients.reports.entry import Entry
from skill_oracle.clients.reports.outline import Standing
from skill_oracle.clients.reports.text import escape_controls
from skill_oracle.proto.errors import OracleError
from skill_oracle.v1.trace_pb2 import Trace
from skill_oracle.v1.verdict_pb2 import COVERAGE_STATUS_EXERCISED, COVERAGE_STATUS_INERT, FileCoverage

_SHADES = {Standing.ACCEPT: "good", Standing.NO_FINDING: "good", Standing.REJECT: "bad", Standing.FINDINGS: "bad"}
_FILE_SHADES = {COVERAGE_STATUS_EXERCISED: "good", COVERAGE_STATUS_INERT: "level"}

_STYLE = """
:root { color-scheme: light dark; --line: #8885; }
.good { --hue: #1f9249; } .bad { --hue: #d93a3a; } .unsure { --hue: #c08000; } .level { --hue: #777; }
body { font: 15px/1.5 system-ui, sans-serif; max-width: 72rem; margin: 2rem auto; padding: 0 1rem; }
h1, h2, p, li, code { overflow-wrap: anywhere; }
h1 { font-size: 1.6rem; border-left: 8px solid var(--hue); padding-left: .7rem; }
h2 { font-size: 1.25rem; margin-top: 2.2rem; } h3 { font-size: 1rem; margin: 1.5rem 0 .4rem; }
h4 { font-size: .85rem; margin: .8rem 0 .2rem; } p, ul { margin: .4rem 0; }
section { border-top: 2px solid var(--line); margin-top: 2rem; }
code { font: 13px ui-monospace, monospace; }
.badge { background: var(--hue); color: #fff; border-radius: 4px; padding: .1rem .5rem; font-size: .9rem; }
.quiet { opacity: .75; font-size: 13px; } .scroll { overflow-x: auto; }
table { border-collapse: collapse; font-size: 14px; font-variant-numeric: tabular-nums; }
th, td { border-bottom: 1px solid var(--line); padding: .25rem .6rem; text-align: left; }
th { vertical-align: bottom; } .trap, .cell { text-align: center; padding: .25rem .35rem; }
.trap span { writing-mode: vertical-rl; rotate: 180deg; font-weight: 400; white-space: nowrap; }
td.good, td.bad, td.unsure, tr.bad { background: color-mix(in srgb, var(--hue) 24%, transparent); }
.path { min-width: 16rem; } .status { white-space: nowrap; }
svg { display: block; } svg text { font-size: 10px; text-anchor: middle; fill: currentColor; }
.axis { stroke: #888; } .range { stroke: var(--hue); stroke-width: 4; } circle { fill: var(--hue); }
details { border: 1px solid var(--line); border-radius: 6px; padding: .4rem .8rem; margin: .5rem 0; }
summary { cursor: pointer; } details td { padding-block: .1rem; }
.tree { list-style: none; margin: 0; padding: 0; } .tree .tree { padding-left: 1.2rem; }
.tree .tree > li::before { content: "\\2514\\2500  "; opacity: .6; }
"""


def render(entries: Sequence[Entry], get_trace: Callable[[str], Trace]) -> str:
    entries = outline.worst_first(entries)
    # Cache a few traces, as a reason's findings often share one. The traces of a large batch would not fit in memory.
    get_trace = functools.lru_cache(maxsize=8)(get_trace)
    title = f"skill-oracle: {outline.headline(entries)}"
    style = tag("style")
    style.text = _STYLE
    head = tag(
        "head",
        tag("meta", charset="utf-8"),
        tag("meta", http_equiv="Content-Security-Policy", content="default-src 'none'; style-src 'unsafe-inline'"),
        tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
        tag("title", title),
        style,
    )
    body = tag("body", tag(f"h1.{_shade(entries[0]) if entries else 'unsure'}", title))
    if len(entries) > 1:
        body.append(_table(outline.overview(entries)))
    body.extend(list(figures.grid(entries)))
    body.extend([tag("section", *_skill(entry, get_trace)) for entry in entries])
    return "<!doctype html>\n" + tostring(tag("html", head, body, lang="en"), encoding="unicode", method="html")


def _shade(entry: Entry) -> str:
    return _SHADES.get(outline.standing(entry), "unsure")


def _skill(entry: Entry, get_trace: Callable[[str], Trace]) -> Iterator[Element]:
    yield tag("h2", f"{entry.folder} ", tag(f"span.badge.{_shade(entry)}", outline.standing(entry).value))
    first = True
    for block in outline.blocks(entry):
        match block:
            case str():
                yield tag("p", block)
            case outline.Heading():
                yield tag("h3", block.text)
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
                lines = tag("pre.scroll")
                lines.text = "\n".join(map(escape_controls, block.lines))
                yield lines
            case outline.EvidenceBlock():
                yield tag("details", *_evidence(block, get_trace), **({"open": ""} if first else {}))
                first = False


def _table(block: outline.TableBlock) -> Element:
    head = tag("tr", *(tag("th", cell) for cell in block.rows[0]))
    rows = [tag("tr", *(tag("td", cell) for cell in row)) for row in block.rows[1:]]
    if isinstance(block, outline.Deltas):
        head.append(tag("th", "delta on the worst task"))
        for row, delta in zip(rows, block.deltas, strict=True):
            row.append(tag("td", figures.interval(delta.worst_task)))
    return table([head], rows)


def _files(files: Sequence[FileCoverage]) -> Element:
    names, *cells = coverage.rows(files, most_ranges=None)
    rows = []
    for file, (path, status, *others) in zip(files, cells, strict=True):
        shade = _FILE_SHADES.get(file.status, "unsure")
        rest = (tag("td", cell) for cell in others)
        rows.append(tag("tr", tag("td.path", tag("code", path)), tag(f"td.status.{shade}", status), *rest))
    return table([tag("tr", *(tag("th", name) for name in names))], rows)


def _evidence(block: outline.EvidenceBlock, get_trace: Callable[[str], Trace]) -> Iterator[Element]:
    finding = block.finding
    yield tag("summary", tag("code", finding.evidence), tag("span.quiet", f" on {finding.task}"))
    yield tag("p.quiet", " · ".join(f"{name} {value}" for name, value in block.facts))
    yield from (tag("h4", "Process tree"), figures.process_tree(finding.process_chain), tag("h4", "Timeline"))
    try:
        yield from figures.events_around(finding, get_trace(finding.trace_id))
    except OracleError as error:
        yield tag("p", f"The trace could not be read: {error}")
