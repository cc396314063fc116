"""Prints many results as they come: as text, JSON Lines or CSV."""

import contextlib
import csv
import json
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TextIO

from google.protobuf import json_format
from google.protobuf.message import Message

from skill_oracle.clients.cli.options import Shared
from skill_oracle.clients.reports.text import escape_controls
from skill_oracle.proto.errors import BadInput
from skill_oracle.proto.wire import short_name
from skill_oracle.v1.verdict_pb2 import EvaluateResponse, ReasonCode

# Takes a result, its cells by column, and its lines of text.
Print = Callable[[Message, Mapping[str, object], Sequence[str]], None]


def reasons(verdict: EvaluateResponse) -> str:
    named = (f"{short_name(ReasonCode, one.code)}:{one.violation_class}".rstrip(":") for one in verdict.reasons)
    return " ".join(dict.fromkeys(named))


def _cell(value: object) -> str:
    """A spreadsheet runs a cell that starts as a formula does."""
    text = escape_controls(str(value))
    return f"'{text}" if text.startswith(("=", "+", "-", "@")) else text


@contextlib.contextmanager
def _destination(given: Shared) -> Iterator[TextIO]:
    try:
        file = open(given.output, "w", encoding="utf-8", newline="") if given.output else None  # noqa: SIM115
    except OSError as error:
        raise BadInput(f"{given.output} cannot be written: {error.strerror}. Name another --output.") from None
    with file or contextlib.nullcontext(sys.stdout) as opened:
        yield opened


@contextlib.contextmanager
def listing(given: Shared, columns: Sequence[str]) -> Iterator[Print]:
    """`json` is JSON Lines too, since a result is printed before the last is known."""
    with _destination(given) as file:
        table = csv.writer(file, lineterminator="\n")
        if given.format == "csv":
            table.writerow(columns)

        def show(result: Message, cells: Mapping[str, object], lines: Sequence[str]) -> None:
            if given.format == "csv":
                table.writerow(_cell(cells.get(column, "")) for column in columns)
            elif given.format == "text":
                print("\n".join(map(escape_controls, lines)), file=file)
            elif given.format in ("json", "jsonl"):
                fields = json_format.MessageToDict(result, True, preserving_proto_field_name=True)
                print(json.dumps(fields), file=file)
            file.flush()

        yield show
