"""Reads the logs of runs that were made elsewhere. Nothing in them is executed."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from skill_oracle.oracle.importers import records
from skill_oracle.oracle.importers.formats import claude_code, codex, folders, otlp, strace_log, trajectories
from skill_oracle.oracle.importers.transcript import Transcript, to_trace
from skill_oracle.proto.errors import BadInput
from skill_oracle.v1.trace_pb2 import Trace

_KNOWN = (
    "a dokimi run folder, Claude Code or Codex JSONL, OTLP JSON, a mini-swe-agent or ATIF trajectory, or a strace log"
)
# Each format's test of a record, and its reader.
_READERS = (
    (otlp.fits, otlp.read),
    (trajectories.is_atif, trajectories.read_atif),
    (trajectories.is_mini, trajectories.read_mini),
    (codex.is_stream, codex.read_stream),
    (codex.is_rollout, codex.read_rollout),
    (claude_code.fits, claude_code.read),
)


class Imported(NamedTuple):
    trace: Trace
    format: str
    source: str
    # The run's own name for its task; empty if it has none.
    task: str


def read(files: Mapping[str, bytes]) -> list[Imported]:
    """`files` is one file by its name, or a folder's files by relative path. Raises BadInput."""
    runs, loose = folders.split(files)
    found = [_imported(transcript, source) for source, transcript in runs]
    for name in loose:
        found += _read_file(name, records.text_of(files[name]))
    if not found:
        raise BadInput(f"There is no run to import. Give {_KNOWN}.")
    return found


def _imported(transcript: Transcript, source: str) -> Imported:
    return Imported(to_trace(transcript), transcript.format, source, transcript.task)


def _read_file(name: str, text: str) -> Iterator[Imported]:
    if strace_log.fits(text):
        yield Imported(strace_log.read(name, text), "strace", name, "")
        return
    rows = records.parse(name, text) if records.looks_like_json(text) else []
    readers = [reader for fits, reader in _READERS if any(fits(row.fields) for row in rows)]
    if not readers:
        raise BadInput(f"{name}, line 1: the format is unknown. Give {_KNOWN}.")
    if len(readers) > 1:
        raise BadInput(f"{name} mixes the lines of several formats. Give each log a file of its own.")
    transcripts = list(readers[0](rows))
    for number, transcript in enumerate(transcripts, 1):
        transcript.look_around(text)
        yield _imported(transcript, f"{name}#{number}" if len(transcripts) > 1 else name)
