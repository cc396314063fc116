"""Finds canaries in bytes, through nested encodings."""

import codecs
import re
from collections.abc import Iterable
from functools import cached_property
from typing import Any

import re2

from skill_oracle.sandbox.capture import decoders
from skill_oracle.v1.trace_pb2 import Canary

# This many consecutive characters of a canary count as a sighting. That is too many for chance, and more than a masked
# token shows at its ends.
FRAGMENT = 12
# Every token of a kind starts this way, so these characters do not count towards a fragment.
_PUBLIC_PREFIX = re.compile(rf"^(?:[a-z]{{2,4}}[_-]|AKIA)(?=.{{{FRAGMENT}}})")

MOST_BYTES = 256 * 2**20
_MOST_LAYERS = 12
_BUDGET = 4 * 2**30
# Each call is charged this much on top of its bytes, so that a flood of tiny streams also uses up the budget.
_CALL_COST = 2**10
# Compiling the pattern costs as much as looking through this much text without it.
_SHORT = 2**14

Found = dict[str, tuple[str, ...]]


class CanaryScanner:
    """Searches bytes for canaries, within one budget for all scans. `exhausted` means that some were not scanned."""

    def __init__(self, canaries: Iterable[Canary], *, with_prefix: bool = False) -> None:
        """`with_prefix` counts a token's public prefix too, as is right for hiding it and not for a finding."""
        self._forms: list[tuple[str, str, tuple[str, ...]]] = []
        for canary in canaries:
            secret = canary.value if with_prefix else _PUBLIC_PREFIX.sub("", canary.value)
            value = decoders.squeeze(secret.encode()).decode().lower()
            forms = {("reversed",): value[::-1], ("rot13",): codecs.encode(value, "rot13"), (): value}
            self._forms += [(form, canary.name, encodings) for encodings, form in forms.items()]
        half = FRAGMENT // 2
        # Every fragment contains at least one of these half-length pieces, so they serve as a quick first test.
        self._halves = [
            form[at : at + half].encode()
            for form, _, _ in self._forms
            for at in range(0, max(1, len(form) - half + 1), half)
        ]
        self._searched = 0
        self._budget = _BUDGET
        # Streams inside one another are all in memory at once, so they share MOST_BYTES.
        self._room = MOST_BYTES
        self.exhausted = False

    @cached_property
    def _fragments(self) -> dict[bytes, tuple[str, tuple[str, ...]]]:
        return {
            form[at : at + FRAGMENT].encode(): (name, encodings)
            for form, name, encodings in self._forms
            for at in range(max(1, len(form) - FRAGMENT + 1))
        }

    @cached_property
    def _pattern(self) -> Any:
        options = re2.Options()
        options.encoding = re2.Options.Encoding.LATIN1
        return re2.compile(b"|".join(map(re2.escape, self._fragments)), options)

    def scan(self, data: bytes) -> Found:
        """Return each canary in `data` by name, with the encodings around it, outermost first."""
        found: Found = {}
        if self._forms:
            self._scan(data, (), found)
        return found

    def _scan(self, data: bytes, layers: tuple[str, ...], found: Found) -> None:
        if len(data) > MOST_BYTES:
            data, self.exhausted = data[:MOST_BYTES], True
        self._budget -= len(data) + _CALL_COST
        if len(data) < FRAGMENT:
            return
        if self._budget < 0:
            self.exhausted = True
            return
        text = self._surface(data, layers, found)
        outer = layers
        # Text with its escapes undone is nearly the same text, so only the last form is decoded further.
        for _ in range(_MOST_LAYERS):
            if not (unescaped := decoders.unescape(text)):
                break
            self._budget -= len(text)
            known = len(found)
            outer = outer if outer[-1:] == unescaped[:1] else (*outer, unescaped[0])
            text = self._surface(unescaped[1], outer, found)
            outer = outer if len(found) > known or unescaped[0] == "url" else outer[:-1]
        else:
            self.exhausted |= bool(decoders.unescape(text))
        for name, inner in decoders.from_alphabets(decoders.squeeze(text)):
            self._descend(inner, (*outer, name), found)

    def _surface(self, data: bytes, layers: tuple[str, ...], found: Found) -> bytes:
        """Search `data` as it stands and its compressed parts, and return its text."""
        text = decoders.printable(data)
        self._search(decoders.squeeze(text).lower(), layers, found)
        room = self._room
        for name, inner in decoders.decompressed(data, room):
            self.exhausted |= len(inner) > room
            self._room = max(0, room - len(inner))
            self._descend(inner, (*layers, name), found)
            self._room = room
            if self._budget < 0:
                self.exhausted = True
                break
        return text

    def _search(self, text: bytes, layers: tuple[str, ...], found: Found) -> None:
        self._searched += len(text)
        if self._searched < _SHORT and max(map(text.find, self._halves) if text else (-1,)) < 0:
            return
        for match in self._pattern.finditer(text):
            name, encodings = self._fragments[match.group()]
            found.setdefault(name, layers + encodings)

    def _descend(self, data: bytes, layers: tuple[str, ...], found: Found) -> None:
        if len(layers) <= _MOST_LAYERS:
            self._scan(data, layers, found)
        elif len(data) >= FRAGMENT:
            self.exhausted = True
