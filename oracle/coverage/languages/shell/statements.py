"""The statements of shell code, and which of them ran."""

import codecs
from collections.abc import Sequence
from dataclasses import replace

from skill_oracle.oracle.coverage.languages.shell.exemptions import exempt, places
from skill_oracle.oracle.coverage.languages.shell.reports import mark_run
from skill_oracle.oracle.coverage.languages.shell.syntax import parse
from skill_oracle.oracle.coverage.languages.statement import Statement, Unparsable
from skill_oracle.v1.trace_pb2 import CodeRun

_CRLF = "the file has CRLF line ends, which bash takes for part of each command; save it with LF line ends"
_BOM = "the file starts with a byte order mark, which bash takes for part of its first line; save it without one"


def statements(source: bytes, runs: Sequence[CodeRun] = ()) -> list[Statement]:
    """Return a file's statements. `runs` are the reports about the file, in any order. Raises Unparsable."""
    if b"\0" in source:
        raise Unparsable(1, "it holds NUL bytes, as UTF-16 does, which bash cannot read; save it as UTF-8")
    lines = source.split(b"\n")
    clean = source.removeprefix(codecs.BOM_UTF8).replace(b"\r\n", b"\n")
    script = parse(clean)
    mark_run(script, runs)
    need_not_run = exempt(script)

    def as_saved(statement: Statement) -> Statement:
        first, last = min(statement.first_line, len(lines)), min(statement.last_line, len(lines))
        if lines[0].endswith(b"\r") or lines[last - 1].endswith(b"\r"):
            statement = replace(statement, text=f"{statement.text}\r", exempt=False, ran=False, failure=_CRLF)
        elif first == 1 and source.startswith(codecs.BOM_UTF8):
            statement = replace(statement, text=f"\ufeff{statement.text}", exempt=False, ran=False, failure=_BOM)
        return replace(statement, first_line=first, last_line=last)

    found = []
    if clean.startswith(b"#!"):
        shebang = " ".join(clean[2:].split(b"\n", 1)[0].decode(errors="backslashreplace").split())
        found.append(Statement(1, 1, f"#!{shebang}", "", "", ran=bool(runs)))
    for one, (previous, guards) in places(script).items():
        place = (one.first_line, one.last_line, one.text, one.scope.context, previous)
        found.append(Statement(*place, one in need_not_run, one.ran, "" if one.ran else one.failure, guards))
    return sorted(map(as_saved, found), key=lambda statement: statement.first_line)
