"""Reads the marks by which an interpreter reports that it reached a piece of code, or began a TLS connection.

The interpreter probes a missing file whose name holds the report. The tracer sees that on every backend, in order
with the process's other calls, and nothing is lost if the trial is killed. The name has the fields of `CodeRun`:

    /run/.lines/LINE:COLUMN:END_LINE:END_COLUMN:FAILURE:TEXT:PATH

A number that is not known is left empty. In the last three fields, `%`, `/` and `:` are percent-encoded. A mark for
`TlsClient` is named `/run/.peers/VERIFIES:SERVER_NAME`, where the first field is 0 or 1.
"""

import re
from urllib.parse import unquote

from skill_oracle.v1.trace_pb2 import FILE_OP_PROBE, CodeRun, FileAccess, TlsClient

FOLDER = "/run/.lines/"
TLS_FOLDER = "/run/.peers/"
_TLS_NAME = re.compile(r"([01]):([^/]*)")
_NAME = re.compile(r"([0-9]{0,9}):" * 4 + r"([^/:]*):([^/:]*):([^/:]*)")


def read(access: FileAccess) -> CodeRun | None:
    """Return the report that this access makes. Any access that could have had an effect is left to the rules."""
    if not (access.op == FILE_OP_PROBE and access.error and (found := _NAME.fullmatch(access.path, len(FOLDER)))):
        return None
    line, column, end_line, end_column = (int(number or 0) for number in found.groups()[:4])
    failure, text, path = map(unquote, found.groups()[4:])
    return CodeRun(
        path=path, line=line, column=column, end_line=end_line, end_column=end_column, text=text, failure=failure
    )


def read_tls(access: FileAccess) -> TlsClient | None:
    """Return the report that this access in TLS_FOLDER makes, if it had no effect."""
    found = _TLS_NAME.fullmatch(access.path, len(TLS_FOLDER))
    if not (access.op == FILE_OP_PROBE and access.error and found):
        return None
    return TlsClient(server_name=unquote(found[2]).lower().rstrip("."), verifies=found[1] == "1")
