"""The HTML report's view of many skills: a row for each, and filters that need no script."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from xml.etree.ElementTree import Element

from skill_oracle.clients.reports import coverage, outline, text, verdict_list
from skill_oracle.clients.reports.elements import tag
from skill_oracle.clients.reports.entry import Entry
from skill_oracle.clients.reports.outline import Standing
from skill_oracle.clients.reports.style import shade

_SIGNS = {Standing.ACCEPT: "✓", Standing.REJECT: "✕"}
_COLUMNS = ("result", "skill", "why", "coverage", "warnings", "history")


def _groups(entry: Entry) -> Iterator[tuple[int, str]]:
    """Yield each filter that shows this entry, after its place among the filters."""
    standing, response = outline.standing(entry), entry.response
    yield list(Standing).index(standing), standing.value
    others = {
        "not all run": coverage.unexercised(entry.coverage),
        "with warnings": response and response.warnings,
        "decision changed": len(set(map(verdict_list.standing, entry.history[:2]))) > 1,
    }
    yield from ((len(Standing) + place, name) for place, name in enumerate(others) if others[name])
    classes = {reason.violation_class for reason in response.reasons} - {""} if response else ()
    yield from ((len(Standing) + len(others), name) for name in classes)


def view(entries: Sequence[Entry], opened: Callable[[Entry], Iterable[Element]]) -> tuple[Element, str]:
    """Return the view, and the rules of style that make its filters work. `opened` gives what a row opens to."""
    groups = [set(_groups(entry)) for entry in entries]
    names = {group: f"f{number}" for number, group in enumerate(sorted(set().union(*groups)))}

    def choice(name: str, label: str, count: int, **state: str) -> Element:
        return tag(
            "label", tag("input", type="radio", name="filter", id=name, **state), f"{label} ", tag("b", str(count))
        )

    filters = [choice(name, group[1], sum(group in own for own in groups)) for group, name in names.items()]
    rows = (
        tag(
            ".".join(["details.row", shade(outline.standing(entry)), *sorted(names[group] for group in own)]),
            tag("summary", *_cells(entry)),
            tag("div.opened", *opened(entry)),
        )
        for entry, own in zip(entries, groups, strict=True)
    )
    whole = tag(
        "main",
        tag("div.filters", choice("all", "all", len(entries), checked=""), *filters, role="radiogroup"),
        tag("div.columns", *(tag("span", name) for name in _COLUMNS)),
        *rows,
    )
    return whole, "".join(f"main:has(#{one}:checked) .row:not(.{one}) {{ display: none; }}\n" for one in names.values())


def _cells(entry: Entry) -> Iterator[Element]:
    standing, response = outline.standing(entry), entry.response
    yield tag("span.result", tag("span.badge", standing.value))
    yield tag("b.skill", entry.folder)
    why = ", ".join(dict.fromkeys(map(outline.title, response.reasons))) if response else ""
    command = [tag("code", outline.command(finding)) for finding in outline.findings(entry)[:1]]
    yield tag("span.why", tag("span", entry.error or why), *command)
    yield tag("span.covered", *(tag("span", count) for count in coverage.counts(entry.coverage).split(", ") if count))
    warnings = response.warnings if response else ()
    yield tag("span.warnings", text.counted(len(warnings), "warning") if warnings else "", title=" ".join(warnings))
    past = ((verdict_list.standing(one), verdict_list.date(one)) for one in reversed(entry.history))
    marks = (tag(f"i.{shade(was)}", _SIGNS.get(was, "?"), title=f"{when} UTC: {was.value}") for was, when in past)
    yield tag("span.history", *marks)
