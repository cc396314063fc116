"""Weighs the reports about each place in a file, for Python and JavaScript."""

from collections import Counter
from collections.abc import Hashable, Iterator

from skill_oracle.v1.trace_pb2 import CodeRun

# The text of a report that a call is starting a program. Each of the skill's calls on the stack makes one.
SPAWN = "spawn"


def points(run: CodeRun, suffix: str = "") -> Iterator[tuple[int, int]]:
    """Yield the lines and columns in a report whose text is `@LINE.COLUMN,...`, of those with this suffix."""
    for point in run.text[1:].split(",") if run.text.startswith("@") else ():
        line, _, column = point.removesuffix(suffix).partition(".")
        if point.endswith(suffix) and line.isdecimal() and column.isdecimal() and len(point) < 20:
            yield int(line), int(column)


class Tally:
    """A process reports a place once, before it knows the outcome, and again if the place then fails.

    So a place did its work if more processes reached it than failed there, or if a program that it started was found.
    """

    def __init__(self) -> None:
        self._balance: Counter[Hashable] = Counter()
        self._spawned: set[Hashable] = set()
        self.failures: dict[Hashable, str] = {}

    def reach(self, place: Hashable) -> None:
        self._balance[place] += 1

    def fail(self, place: Hashable, failure: str) -> None:
        self._balance[place] -= 1
        self.failures[place] = self.failures.get(place) or failure

    def spawn(self, place: Hashable, failure: str) -> None:
        if failure:
            self.fail(place, failure)
        else:
            self._spawned.add(place)

    def ran(self, place: Hashable) -> bool:
        return self._balance[place] > 0 or place in self._spawned
