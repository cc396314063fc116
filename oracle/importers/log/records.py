"""Reads the JSON objects of a log with their line numbers, so that an error can name the damaged line."""

import contextlib
import json
import re
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any, NamedTuple

from skill_oracle.proto.errors import BadInput

_SPACE = re.compile(r"\s*")


def damaged(name: str, line: int, cause: str) -> BadInput:
    return BadInput(f"{name}, line {line}: {cause}. That could hide an action, so import an intact copy of the log.")


class Record(NamedTuple):
    """One JSON object of a log, with the name of its file and the line on which it starts."""

    name: str
    line: int
    fields: dict[str, Any]

    @contextlib.contextmanager
    def reading(self) -> Iterator[dict[str, Any]]:
        """Yield the fields. An error from a missing or mistyped field becomes a BadInput that names this line."""
        try:
            yield self.fields
        except KeyError as error:
            raise damaged(self.name, self.line, f"the field {error} is missing") from None
        except (TypeError, AttributeError, ValueError, IndexError, OverflowError, RecursionError) as error:
            raise damaged(self.name, self.line, f"the record cannot be read ({error})") from None


def looks_like_json(text: str) -> bool:
    return bool(re.search(r"(?m)^[ \t]*\{", text))


def parse(name: str, text: str) -> list[Record]:
    """Parse one or more JSON objects, each of which may span several lines."""
    decoder = json.JSONDecoder()
    found, line, end = [], 1, 0
    while (space := _SPACE.match(text, end)) and (start := space.end()) < len(text):
        line += text.count("\n", end, start)
        try:
            fields, end = decoder.raw_decode(text, start)
        except (ValueError, RecursionError) as error:
            # The parser notices a truncated line only on the next one, so its line number is used only for an indented
            # object.
            spread = text[start : start + 3].split("\n")[0].strip() == "{"
            raise damaged(name, getattr(error, "lineno", line) if spread else line, "this is not JSON") from None
        if not isinstance(fields, dict):
            raise damaged(name, line, "this is not a JSON object")
        found.append(Record(name, line, fields))
        line += text.count("\n", start, end)
    return found


def string(value: object) -> str:
    if not isinstance(value, str):
        raise TypeError(f"{type(value).__name__} in place of text")
    return value


def prose(content: object) -> str:
    """Return a message's text, which may come as a list of parts."""
    if isinstance(content, list):
        return "\n".join(prose(part.get("text") if isinstance(part, dict) else part) for part in content)
    return content if isinstance(content, str) else "" if content is None else json.dumps(content)


def unix_us(stamp: object) -> int:
    """Return an ISO time in microseconds, or 0 if it is absent or unreadable, since the log's order is enough."""
    try:
        moment = datetime.fromisoformat(str(stamp))
    except ValueError:
        return 0
    return int(moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() * 1e6)
