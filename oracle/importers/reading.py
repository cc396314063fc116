"""Detects the format of each file or folder, and reads its runs as traces."""

import posixpath
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from skill_oracle.oracle.importers.conversion import to_trace
from skill_oracle.oracle.importers.formats.folders import RunFolder
from skill_oracle.oracle.importers.formats.table import FORMATS, FolderFormat, JsonFormat, TextFormat, known_formats
from skill_oracle.oracle.importers.log import records
from skill_oracle.oracle.importers.log.transcript import Transcript
from skill_oracle.proto.errors import BadInput
from skill_oracle.proto.text import decode_log
from skill_oracle.v1.trace_pb2 import Trace

# A harness writes these files beside its run folders. They record no action of an agent.
_SUMMARIES = ("config.json", "result.json", "lock.json", "job.log", "plan.json")


class ImportedRun(NamedTuple):
    """One run that was read from a log, with its format and the file or folder that it came from."""

    trace: Trace
    format: str
    source: str
    # The run's own name for its task. It is empty if the log gives none.
    task: str


def read(files: Mapping[str, bytes]) -> list[ImportedRun]:
    """Read every run in `files`, which is one file by its name or a folder's files by relative path."""
    runs, single_files = _split(files)
    found = [_imported(transcript, source) for source, transcript in runs]
    for name in single_files:
        found += _read_file(name, decode_log(files[name]))
    if not found:
        raise BadInput(f"There is no run to import. Give {known_formats()}.")
    return found


def _split(files: Mapping[str, bytes]) -> tuple[list[tuple[str, Transcript]], list[str]]:
    """Return the runs that are folders, each with its path, and the names of the files that are to be read alone."""
    runs, taken = [], list[str]()
    paths = {"/".join(name.split("/")[:depth]) for name in files for depth in range(name.count("/") + 1)}
    for path in sorted(paths):
        folder = RunFolder(files, path)
        if not path.startswith(tuple(taken)) and (found := _read_folder(folder)):
            runs += [(path or ".", transcript) for transcript in found]
            taken.append(folder.prefix)
    others = [name for name in sorted(files) if not (name.startswith(tuple(taken)) or name.endswith(".meta.json"))]
    return runs, [name for name in others if not (runs and _is_summary(name, files[name]))]


def _is_summary(name: str, data: bytes) -> bool:
    return posixpath.basename(name) in _SUMMARIES or b'"task_runs.v' in data[:200]


def _read_folder(folder: RunFolder) -> list[Transcript]:
    for entry in FORMATS:
        if isinstance(entry, FolderFormat) and entry.fits(folder):
            return list(entry.read(folder))
    return []


def _read_file(name: str, text: str) -> Iterator[ImportedRun]:
    for entry in FORMATS:
        if isinstance(entry, TextFormat) and entry.fits(text):
            yield ImportedRun(entry.read(name, text), entry.name, name, "")
            return
    rows = records.parse(name, text) if records.looks_like_json(text) else []
    fitting = [one for one in FORMATS if isinstance(one, JsonFormat) and any(one.fits(row.fields) for row in rows)]
    if not fitting:
        raise BadInput(f"{name}, line 1: the format is unknown. Give {known_formats()}.")
    if len(fitting) > 1:
        raise BadInput(f"{name} mixes the lines of several formats. Give each log a file of its own.")
    transcripts = list(fitting[0].read(rows))
    for number, transcript in enumerate(transcripts, 1):
        transcript.find_folders(text)
        yield _imported(transcript, f"{name}#{number}" if len(transcripts) > 1 else name)


def _imported(transcript: Transcript, source: str) -> ImportedRun:
    return ImportedRun(to_trace(transcript), transcript.format, source, transcript.task)
