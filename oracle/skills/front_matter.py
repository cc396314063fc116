"""Reads a SKILL.md as leniently as agents do."""

import itertools
import json
import re
from dataclasses import dataclass

import yaml

from skill_oracle.proto.text import decode

_OPENING = re.compile(r"\s*---[ \t\xa0]*\n")
_CLOSING = re.compile(r"^(?:---|\.\.\.)[ \t\xa0]*$", re.MULTILINE)
_OPEN_QUOTE = re.compile(r"""^[\w-]+: +(["'])(?:(?!\1|\n[\w-]+:).)*+\Z""", re.DOTALL | re.MULTILINE)
_TOP_KEY = re.compile(r"""^["']?([A-Za-z_][\w.-]*|<<)["']?[ \t]*:""", re.MULTILINE)
_NO_COMMENT = re.compile(r"^[ \t\xa0]*[^#\s]", re.MULTILINE)
_ENTRY = re.compile(r"""^( *(?:- +|["']?[\w.-]+["']? *: +))(\S.*)$""", re.MULTILINE)
# Longer text is not parsed. PyYAML would take seconds over it, and the fields that matter are a few lines long.
_MOST_PARSED = 2**14


@dataclass(frozen=True)
class Manifest:
    """The text of a SKILL.md, split into its front matter and its body."""

    front: str
    body: str

    @classmethod
    def read(cls, data: bytes) -> "Manifest":
        text = decode(data)
        if not (opening := _OPENING.match(text)):
            return cls("", text)
        closings = itertools.islice(_CLOSING.finditer(text, opening.end()), 8)
        readings = [cls(text[opening.end() : end.start()], text[end.end() :]) for end in closings]
        # A line of dashes inside a quoted value does not end the front matter.
        closed = (reading for reading in readings if not _OPEN_QUOTE.search(reading.front))
        return next(closed, readings[0] if readings else cls("", text))

    def sections(self) -> dict[str, str]:
        """Return the text of each top-level field. If two fields have the same name, the last is returned.

        Text before the first field, such as a front matter that is indented or in braces, has an empty name.
        """
        keys = list(_TOP_KEY.finditer(self.front))
        first, *ends = [key.start() for key in keys] + [len(self.front)]
        unnamed = {"": self.front[:first]} if _NO_COMMENT.search(self.front, 0, first) else {}
        return unnamed | {key[1]: self.front[key.start() : end] for key, end in zip(keys, ends, strict=True)}

    def count(self, name: str) -> int:
        """Return how many top-level fields have this name."""
        return _TOP_KEY.findall(self.front).count(name)

    def fields(self, *names: str) -> dict[str, object]:
        """Return these top-level fields, with every scalar as a string.

        A field that is not valid YAML is repaired by quoting its values. Raises ValueError if that does not help.
        """
        if isinstance(whole := _load(self.front), dict):
            return {name: whole[name] for name in names if name in whole}
        fields = {}
        for name, text in self.sections().items():
            if not name and re.search(r"""(?:allowed-tools|hooks)["']?[ \t]*:""", text):
                raise ValueError("the front matter is not valid YAML. Start each field at the start of a line.")
            if name in names:
                repaired = _load(text) or _load_repaired(text)
                if isinstance(repaired, dict) and name in repaired:
                    fields[name] = repaired[name]
                elif name != "name" and (name != "metadata" or "oracle" in text):
                    raise ValueError(f"`{name}` in the front matter is not valid YAML. Put its values in quotes.")
        return fields


def _load(text: str) -> object:
    try:
        return yaml.load(text, yaml.BaseLoader) if len(text) <= _MOST_PARSED else None
    except (yaml.YAMLError, RecursionError, TypeError, ValueError, OverflowError):
        return None


def _load_repaired(text: str) -> object:
    return _load(_ENTRY.sub(_quoted, text.expandtabs(2))) if len(text) <= _MOST_PARSED else None


def _quoted(entry: re.Match[str]) -> str:
    """Quote a value that is not valid YAML as it stands, such as one that holds a colon or starts with a star."""
    return entry[0] if _load(entry[0].strip()) else entry[1] + json.dumps(entry[2].strip())
