"""Prints each of many results as it arrives, as text, JSON Lines or CSV."""

import contextlib
import csv
import json
import re
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from decimal import Decimal
from pathlib import Path
from typing import TextIO

from google.protobuf import json_format
from google.protobuf.message import Message

from skill_oracle.clients.reports.text import escape_controls
from skill_oracle.proto.errors import BadInput

# A function that prints one result. It takes the message, its CSV cells by column, and its lines of text.
Print = Callable[[Message, Mapping[str, object], Sequence[str]], None]
# A spreadsheet that splits on semicolons does not see our quotes, so a cell starts after each semicolon and line break.
_FORMULA_START = re.compile(r"""(?:^|(?<=[;\n]))(?=[\s"]*[=+@-])""")


def _cell(value: object) -> str:
    """Escape a CSV cell, so that a spreadsheet does not run it as a formula. A list is the cell's lines."""
    if isinstance(value, Decimal):
        return str(value)
    text = "\n".join(escape_controls(str(line)) for line in (value if isinstance(value, list) else [value]))
    return _FORMULA_START.sub("'", text)


@contextlib.contextmanager
def _destination(output: Path | None) -> Iterator[TextIO]:
    if not output:
        yield sys.stdout
        return
    with _writing(output):
        file = open(output, "w", encoding="utf-8", errors="backslashreplace", newline="")  # noqa: SIM115
    try:
        yield file
    finally:
        with _writing(output):
            file.close()


@contextlib.contextmanager
def _writing(output: Path | None) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise BadInput(f"{output} cannot be written: {error.strerror}. Name another --output.") from None


@contextlib.contextmanager
def listing(format: str, output: Path | None, columns: Sequence[str]) -> Iterator[Print]:
    """Yield a function that prints one result. The `json` format is JSON Lines here, as results arrive one by one."""
    with _destination(output) as file:
        table = csv.writer(file, lineterminator="\n")
        if format == "csv":
            table.writerow(columns)

        @_writing(output)
        def show(result: Message, cells: Mapping[str, object], lines: Sequence[str]) -> None:
            if format == "csv":
                table.writerow(_cell(cells.get(column, "")) for column in columns)
            elif format == "text":
                print("\n".join(map(escape_controls, lines)), file=file)
            elif format in ("json", "jsonl"):
                fields = json_format.MessageToDict(result, True, preserving_proto_field_name=True)
                print(json.dumps(fields), file=file)
            file.flush()

        yield show
