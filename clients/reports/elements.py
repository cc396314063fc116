"""Builds HTML as a tree of elements, so that text cannot turn into markup."""

from collections.abc import Iterable
from xml.etree.ElementTree import Element

from skill_oracle.clients.reports.text import escape_controls


def tag(name: str, /, *children: Element | str, **attributes: str) -> Element:
    """Build an element. Class names follow the tag's name after dots, as in `tag("td.low")`."""
    name, *classes = name.split(".")
    element = Element(name, {key.replace("_", "-"): escape_controls(value) for key, value in attributes.items()})
    if classes:
        element.set("class", " ".join(classes))
    for child in children:
        if not isinstance(child, str):
            element.append(child)
        elif len(element):
            element[-1].tail = (element[-1].tail or "") + escape_controls(child)
        else:
            element.text = (element.text or "") + escape_controls(child)
    return element


def preformatted(lines: Iterable[str], name: str = "pre") -> Element:
    element = tag(name)
    element.text = "\n".join(map(escape_controls, lines))
    return element


def table(head: list[Element], rows: list[Element]) -> Element:
    return tag("div.scroll", tag("table", tag("thead", *head), tag("tbody", *rows)))
