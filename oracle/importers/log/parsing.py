"""Finds the JSON objects in a log, including those that can be recovered from around its damage."""

import json
import re
from typing import Any

from pydantic_core import from_json

from skill_oracle.oracle.importers.log.records import Damage, Record

_SPACE = re.compile(r"\s*")
_DECODER = json.JSONDecoder()
# A line with none of these is a program's message, and not what is left of a record.
_PART_OF_A_RECORD = re.compile(r'^\{|\{"|":|[}\0]\s*$')
_OPENS_A_DOCUMENT = re.compile(r"[{\[][ \t\r]*\n")
# Each failure to decode takes time in proportion to the text before it.
_MOST_FAILURES = 200


def parse(text: str, damage: Damage) -> list[Record]:
    """Return the objects of `text`, which may span lines or stand in a list, and note in `damage` what is not intact.

    Messages before the first object are no damage, since harnesses save an agent's stderr with its stdout.
    """
    found: list[Record] = []
    line, end, failures = 1, 0, 0
    while (space := _SPACE.match(text, end)) and (start := space.end()) < len(text):
        line += text.count("\n", end, start)
        try:
            objects, end = _decode(text, start) if text[start] in "{[" else ([], start)
        except (ValueError, RecursionError) as error:
            objects, end, failures = [], start, failures + 1
            if failures > _MOST_FAILURES or _OPENS_A_DOCUMENT.match(text, start):
                intact = text[start : getattr(error, "pos", start)]
                damage.note(line + intact.count("\n"), "this is not JSON, and the rest of the file was not read")
                return found + [Record(line, fields, damage) for fields in _partial(intact)]
        if end == start:
            end = len(text) if (stop := text.find("\n", start)) < 0 else stop
            head, spliced = _split_splice(text[start:end])
            if found or _PART_OF_A_RECORD.search(head):
                damage.note(line, "this is not JSON")
            # Where a value may stand, the last object may belong to the record that was cut.
            objects = _partial(text[start:end] if head.rstrip().endswith((":", "[", ",")) else head) + spliced
        found += (Record(line, fields, damage) for fields in objects)
        line += text.count("\n", start, end)
    return found


def _decode(text: str, start: int) -> tuple[list[dict[str, Any]], int]:
    value, end = _DECODER.raw_decode(text, start)
    return _objects(value), end


def _objects(value: object) -> list[dict[str, Any]]:
    values: list[Any] = value if isinstance(value, list) else [value]
    if not all(isinstance(one, dict) for one in values):
        raise ValueError("not an object")
    return values


def _partial(text: str) -> list[dict[str, Any]]:
    """Return the fields that are whole in JSON that was cut short."""
    try:
        return [fields for fields in _objects(from_json(text, allow_partial=True)) if fields]
    except ValueError:
        return []


def _split_splice(line: str) -> tuple[str, list[dict[str, Any]]]:
    """Split off the whole record that ends a line. A writer that was killed leaves no line end before the next one."""
    start = line.find('{"', 1)
    for _ in range(_MOST_FAILURES):
        if start < 0:
            break
        try:
            objects, end = _decode(line, start)
            if not line[end:].strip():
                return line[:start], objects
        except (ValueError, RecursionError):
            end = start + 1
        start = line.find('{"', end)
    return line, []
