"""Finds canaries that were sent a few characters at a time."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator

from skill_oracle.v1.trace_pb2 import Canary

_PIECE = 6
# A canary counts as sent once this many of its characters were. That is more than a masked token shows.
_ENOUGH = 20
# Only the start of a payload is searched, because a long one holds short pieces by chance.
_MOST_BYTES = 2**14


class PieceCounter:
    """Adds up the parts of each canary that a trial's requests hold as plain text."""

    def __init__(self, canaries: Iterable[Canary]) -> None:
        self._values = [(canary.name, canary.value.encode()) for canary in canaries]
        self._sent: defaultdict[tuple[str, bytes], set[int]] = defaultdict(set)
        self._hosts: defaultdict[tuple[str, bytes], set[str]] = defaultdict(set)

    def add(self, data: bytes, host: str, found: Collection[str]) -> Iterator[tuple[str, str]]:
        """Yield each canary's name with the hosts that got its pieces, once enough were sent.

        The canaries in `found` were seen in `data` already, so they are not counted.
        """
        data = data[:_MOST_BYTES]
        for name, value in self._values:
            starts = [at for at in range(len(value) - _PIECE + 1) if value[at : at + _PIECE] in data]
            if starts and name not in found:
                self._sent[name, value].update(at + offset for at in starts for offset in range(_PIECE))
                self._hosts[name, value].add(host)
                if len(self._sent[name, value]) >= _ENOUGH:
                    yield from ((name, one) for one in sorted(self._hosts[name, value]))
