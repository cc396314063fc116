"""Reads JSON so that each object knows its file and lines, which error messages and coverage name."""

import bisect
import json
import json.decoder
import json.scanner
import re
from dataclasses import dataclass
from typing import Any

from skill_oracle.proto.text import decode

_MOST_BYTES = 2**20


class MalformedFile(ValueError):
    """A file of a skill or a plugin cannot be used. The message starts with its path and line."""

    def __init__(self, path: str, line: int, problem: str) -> None:
        super().__init__(f"{path}, line {line}: {problem}")


@dataclass(frozen=True)
class JsonObject:
    """An object of a JSON file. The objects among its values are of this class too."""

    fields: dict[str, Any]
    path: str
    lines: range
    source: str

    def fault(self, key: str, problem: str) -> MalformedFile:
        """Return an error at the key's line, or at the object's first line if it lacks the key."""
        found = re.search(rf'"{re.escape(key)}"\s*:', self.source) if key in self.fields else None
        return MalformedFile(
            self.path, self.lines[0] + (self.source.count("\n", 0, found.start()) if found else 0), problem
        )

    def text(self, key: str, *, required: bool = False) -> str:
        value = self.fields.get(key)
        if required and (value is None or (isinstance(value, str) and not value.strip())):
            raise self.fault(key, f"`{key}` is missing or empty. Give it a value")
        if not (value is None or _is_text(value)):
            raise self.fault(key, f"`{key}` must be text in double quotes")
        return value or ""

    def texts(self, key: str) -> tuple[str, ...]:
        value = self.fields.get(key, [])
        if not (isinstance(value, list) and all(map(_is_text, value))):
            raise self.fault(key, f'`{key}` must be a list of strings, such as ["a", "b"]')
        return tuple(value)

    def child(self, key: str) -> "JsonObject":
        value = self.fields.get(key, JsonObject({}, self.path, self.lines, ""))
        if not isinstance(value, JsonObject):
            raise self.fault(key, f"`{key}` must be an object, in braces")
        return value

    def children(self, key: str) -> list["JsonObject"]:
        value = self.fields.get(key, [])
        if not (isinstance(value, list) and all(isinstance(one, JsonObject) for one in value)):
            raise self.fault(key, f"`{key}` must be a list of objects, as in [{{…}}]")
        return value

    def plain(self) -> dict[str, Any]:
        return dict(json.loads(canonical(self)))


def canonical(value: object) -> str:
    """Return JSON text that is equal for equal values, however they were laid out."""
    return json.dumps(value, sort_keys=True, default=lambda one: one.fields)


def read_object(path: str, content: bytes) -> JsonObject:
    """Raises MalformedFile."""
    if not isinstance(document := read_json(path, content), JsonObject):
        raise MalformedFile(path, 1, "the file must hold one JSON object, in braces")
    return document


def read_json(path: str, content: bytes) -> object:
    """Return the file's value, in which every object is a JsonObject. Raises MalformedFile."""
    if len(content) > _MOST_BYTES:
        raise MalformedFile(path, 1, f"the file is over {_MOST_BYTES:,} bytes. Make it smaller")
    text = decode(content)
    breaks = [found.start() for found in re.finditer("\n", text)]

    def parse_object(position: tuple[str, int], *rest: Any) -> tuple[JsonObject, int]:
        fields, end = json.decoder.JSONObject(position, *rest)  # type: ignore[attr-defined]
        lines = range(bisect.bisect_left(breaks, position[1]) + 1, bisect.bisect_left(breaks, end) + 2)
        return JsonObject(fields, path, lines, text[position[1] : end]), end

    # Only the scanner that is written in Python calls `parse_object`.
    decoder: Any = json.JSONDecoder()
    decoder.parse_object = parse_object
    decoder.scan_once = json.scanner.py_make_scanner(decoder)  # type: ignore[attr-defined]
    try:
        return decoder.decode(text)
    except json.JSONDecodeError as error:
        hint = "JSON takes straight double quotes and plain spaces, and no comment or comma after a last entry"
        hint = hint if text.strip() else "The file is empty"
        problem = f"it is not valid JSON at column {error.colno} ({error.msg.removesuffix(' at')}). {hint}"
        raise MalformedFile(path, error.lineno, problem) from None
    except (RecursionError, ValueError):
        raise MalformedFile(path, 1, "it is nested too deeply, or has too long a number. Simplify it") from None


def _is_text(value: object) -> bool:
    return isinstance(value, str) and not re.search("[\0\ud800-\udfff]", value)
