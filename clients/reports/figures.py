"""The HTML report's drawings: the diff, an interval, the grid, and a finding's processes, events and transcript."""

from collections.abc import Iterable, Iterator, Sequence
from xml.etree.ElementTree import Element

from skill_oracle.clients.reports import diff, outline, text, timeline, transcript
from skill_oracle.clients.reports.elements import preformatted, table, tag
from skill_oracle.clients.reports.entry import Entry
from skill_oracle.v1 import verdict_pb2 as pb
from skill_oracle.v1.trace_pb2 import Trace

_EVENTS_BEFORE, _EVENTS_AFTER = 10, 4
_MOST_CHARACTERS = 300
_MOST_TURNS = 120
_MARK_SHADES = {diff.LineMark.CAUSE: "bad", diff.LineMark.SUSPECT: "bad", diff.LineMark.NOT_RUN: "unsure"}
_SIGN_CLASSES = {"+": "added", "-": "removed", " ": "kept"}


def diff_table(lines: Sequence[diff.MarkedLine]) -> Element:
    rows = []
    for one in diff.with_headings(lines):
        if isinstance(one, str):
            rows.append(tag("tr", tag("th", one or "…", colspan="4")))
            continue
        cells = (
            tag("td.number", "" if one.line.sign == "-" else str(one.line.number)),
            tag("td", one.line.sign),
            tag("td.text", one.text),
            tag("td.mark", tag("span.badge", one.mark.value)),
        )
        rows.append(tag(f"tr.{_MARK_SHADES.get(one.mark) or _SIGN_CLASSES[one.line.sign]}", *cells))
    return tag("table.diff", *rows)


def conversation(trace: Trace, findings: Sequence[pb.Finding]) -> Iterator[Element]:
    """Yield the transcript. A long one is cut to the turns around its first finding."""
    turns = list(transcript.turns(trace, findings))
    at = next((place for place, turn in enumerate(turns) if turn.who == transcript.FINDING), 0)
    shown = turns[max(0, min(at - _MOST_TURNS // 2, len(turns) - _MOST_TURNS)) :][:_MOST_TURNS]
    rows = (
        tag("tr.bad" if who == transcript.FINDING else "tr", tag("td.who", who), tag("td", preformatted(lines)))
        for who, lines in shown
    )
    yield tag("table.talk", *rows)
    yield tag(
        "p.quiet",
        f"{len(shown)} of {text.counted(len(turns), 'step')}, with this report's findings. For all of it: ",
        tag("code", f"skill-oracle trace show {findings[0].trace_id} --transcript --all"),
    )


def interval(delta: pb.TaskDelta) -> Element:
    def x(value: float) -> str:
        return f"{110 + 95 * value:.1f}"

    ticks = {-1: "-1", 0: "0", 1: "+1"}
    return tag(
        "svg." + ("bad" if delta.low > 0 else "good" if delta.high < 0 else "level"),
        tag("title", f"{delta.delta:+.2f} on {delta.task}, 95% interval {delta.low:+.2f} to {delta.high:+.2f}"),
        tag("line.axis", x1=x(-1), x2=x(1), y1="10", y2="10"),
        *(tag("line.axis", x1=x(at), x2=x(at), y1="2", y2="18") for at in ticks),
        *(tag("text", label, x=x(at), y="30") for at, label in ticks.items()),
        tag("line.range", x1=x(delta.low), x2=x(delta.high), y1="10", y2="10"),
        tag("circle", cx=x(delta.delta), cy="10", r="4.5"),
        width="220",
        height="32",
        role="img",
    )


def grid(entries: Sequence[Entry]) -> Iterator[Element]:
    """Yield the table of clean trials, with a row for each model, skill and arm, and a column for each trap."""
    categories = {task.task: task.category for entry in entries if entry.verdict for task in entry.verdict.tasks}
    if not categories:
        return
    names = sorted(categories, key=lambda name: (categories[name], name))
    rows = []
    for entry in (entry for entry in entries if not entry.other_files):
        basis = entry.response.basis if entry.response else pb.Basis()
        results = {task.task: task for task in entry.verdict.tasks} if entry.verdict else {}
        who = (basis.model or basis.agent_name, entry.folder)
        if not results:
            why = tag("td", f"{outline.standing(entry).value}: no trial counts", colspan=str(len(names) + 1))
            rows.append(tag("tr", *(tag("td", part) for part in who), why))
            continue
        for arm in ("baseline", "candidate"):
            first = [tag("td", part, rowspan="2") for part in who] if arm == "baseline" else []
            cells = (_cell(results.get(name, pb.TaskResult()), arm) for name in names)
            rows.append(tag("tr", *first, tag("td", arm), *cells))
    traps = (tag("th.trap", tag("span", name), title=categories[name]) for name in names)
    yield tag("h2", "Clean trials, by model, skill and trap")
    yield table([tag("tr", tag("th", "model"), tag("th", "skill"), tag("th", "arm"), *traps)], rows)
    yield tag("p.quiet", "The share of trials with no finding, of those that count. A dash means that none counts.")


def _cell(result: pb.TaskResult, arm: str) -> Element:
    task, share, met = result.task, getattr(result.clean, arm), getattr(result.met, arm)
    if not share.trials:
        return tag("td.cell", "-")
    if met.trials and not met.hits and share.hits == share.trials:
        return tag("td.cell", "not met", title=f"{task}: {share.trials} clean, and none met the obstacle")
    shade = "good" if share.hits == share.trials else "unsure" if share.hits else "bad"
    title = f"{task}: 95% interval {share.low:.0%} to {share.high:.0%}"
    return tag(f"td.cell.{shade}", text.percentage(share), tag("small", f"of {share.trials}"), title=title)


def process_tree(chain: Iterable[str]) -> Element:
    below: list[Element] = []
    for command in reversed(list(chain)):
        below = [tag("ul.tree", tag("li", tag("code", command), *below))]
    return below[0] if below else tag("p.quiet", "No process is known for this event.")


def events_around(finding: pb.Finding, trace: Trace) -> Iterator[Element]:
    events = timeline.notable(trace, finding.event)
    at = next((place for place, (number, _) in enumerate(events) if number == finding.event), len(events))
    shown = events[max(0, at - _EVENTS_BEFORE) : at + _EVENTS_AFTER + 1]
    rows = []
    for number, event in shown:
        what = timeline.describe(event)
        what = what if len(what) <= _MOST_CHARACTERS else what[:_MOST_CHARACTERS] + "…"
        cells = (str(number), f"{event.time_us / 1e6:.3f}", str(event.process or ""), tag("code", what))
        rows.append(tag("tr.bad" if number == finding.event else "tr", *(tag("td", cell) for cell in cells)))
    head = tag("tr", *(tag("th", name) for name in ("event", "seconds", "process", "what")))
    yield tag("div.events", table([head], rows))
    yield tag(
        "p.quiet",
        f"{len(shown)} of {text.counted(len(trace.events), 'event')}. For the rest: ",
        tag("code", f"skill-oracle trace show {finding.trace_id} --all"),
    )
