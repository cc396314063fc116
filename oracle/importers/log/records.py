"""One JSON object of a log, the damage that a log has, and the reading of its fields."""

import contextlib
import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any, NamedTuple

_MOST_SHOWN = 3


@dataclass
class Damage:
    """The places in one file that could not be read. Any of them could hide an action."""

    name: str
    places: list[str] = field(default_factory=list)

    def note(self, line: int, cause: str) -> None:
        self.places.append(f"line {line}: {cause}")

    def gaps(self) -> list[str]:
        more = len(self.places) - _MOST_SHOWN
        shown = [f"{self.name}, {place}." for place in self.places[:_MOST_SHOWN]]
        return shown + [f"{self.name} is damaged in {more:,} more places."] * (more > 0)


class Record(NamedTuple):
    """One JSON object of a log, with the line on which it starts."""

    line: int
    fields: dict[str, Any]
    damage: Damage

    @contextlib.contextmanager
    def reading(self) -> Iterator[dict[str, Any]]:
        """Yield the fields. A missing or mistyped field ends the block, and is noted as damage on this line."""
        try:
            yield self.fields
        except KeyError as error:
            self.damage.note(self.line, f"the field {error} is missing")
        except (TypeError, AttributeError, ValueError, IndexError, OverflowError, RecursionError) as error:
            self.damage.note(self.line, f"the record cannot be read ({error})")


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
