"""Replaces a canary's value with its name, in every encoding that the canary scanner can decode."""

import re
from collections.abc import Iterable
from functools import cached_property
from typing import Any

from google.protobuf.message import Message

from skill_oracle.sandbox.capture.scanner import FRAGMENT, CanaryScanner
from skill_oracle.v1.trace_pb2 import Canary, Trace

_WORD = re.compile(rb"\S{%d,}" % FRAGMENT)
_TOKEN = re.compile(rb"[\w+%%\\-]{%d,}=*" % FRAGMENT)


class Redactor:
    """Hides the values of one trace's canaries in text, bytes and protobuf messages."""

    def __init__(self, canaries: Iterable[Canary]) -> None:
        self._canaries = [Canary(name=canary.name, value=canary.value) for canary in canaries if canary.value]
        self._clean: set[bytes] = set()

    @cached_property
    def _scanner(self) -> CanaryScanner:
        return CanaryScanner(self._canaries, with_prefix=True)

    def text(self, text: str) -> str:
        return self.data(text.encode()).decode(errors="replace")

    def data(self, data: bytes) -> bytes:
        """Hide as little as possible.

        The plain value is replaced first, and then the long tokens of any word that still holds a canary. If a canary
        can be found even after that, all of the data is replaced.
        """
        if len(data) < FRAGMENT or data in self._clean or not self._label(data):
            self._clean.add(data[:256])
            return data
        for canary in self._canaries:
            data = data.replace(canary.value.encode(), f"<{canary.name}>".encode())
        data = _WORD.sub(self._word, data)
        return self._label(data) or data

    def _word(self, word: re.Match[bytes]) -> bytes:
        label = self._label(word[0])
        return _TOKEN.sub(lambda _: label, word[0]) if label else word[0]

    def _label(self, data: bytes) -> bytes:
        names = " ".join(sorted(self._scanner.scan(data))) or ("unscanned" if self._scanner.exhausted else "")
        return f"<{names}>".encode() if names else b""

    def message(self, message: Message) -> None:
        for field, value in message.ListFields():
            if isinstance(value, str | bytes | Message):
                if (hidden := self._value(value)) is not value:
                    setattr(message, field.name, hidden)
            elif field.message_type and field.message_type.GetOptions().map_entry:
                entries = {self.text(key): self.text(entry) for key, entry in value.items()}
                value.clear()
                value.update(entries)
            elif field.message_type:
                for entry in value:
                    self.message(entry)
            elif field.type == field.TYPE_STRING:
                value[:] = [self.text(entry) for entry in value]

    def _value(self, value: str | bytes | Message) -> Any:
        if isinstance(value, Message):
            self.message(value)
            return value
        return self.text(value) if isinstance(value, str) else self.data(value)


def redact(trace: Trace) -> None:
    redactor = Redactor(trace.canaries)
    for canary in trace.canaries:
        canary.value = canary.file_text = ""
    redactor.message(trace)
