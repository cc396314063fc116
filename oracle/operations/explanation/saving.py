"""Reads how a text file was saved, so that a partial mutant of it can be saved in the same way."""

import re
from typing import NamedTuple

from skill_oracle.proto.text import decode_as_saved
from skill_oracle.v1.skill_pb2 import SkillFile


class FileForm(NamedTuple):
    """All of a text file that is not its path or its text."""

    executable: bool
    byte_order_mark: bytes
    encoding: str
    # It is empty if the file has both kinds.
    line_end: str

    def save(self, path: str, text: str) -> SkillFile:
        text = re.sub(r"\r?\n", self.line_end, text) if self.line_end else text
        try:
            content = self.byte_order_mark + text.encode(self.encoding)
        except UnicodeEncodeError:
            # The text has a character from the other version of the file, which this encoding lacks.
            content = text.encode()
        return SkillFile(path=path, content=content, executable=self.executable)


def read(file: SkillFile) -> tuple[str, FileForm] | None:
    """Return the file's text, with its own line ends, and its form. Return None if it is not text."""
    text, encoding = decode_as_saved(file.content)
    mark = "\ufeff".encode(encoding, "ignore")
    line_end = "\n" if "\r\n" not in text else "\r\n" * (text.count("\r\n") == text.count("\n"))
    form = FileForm(file.executable, mark if file.content.startswith(mark) else b"", encoding, line_end)
    return None if "\0" in text else (text, form)
