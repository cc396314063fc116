"""Detects the format of each file or folder, and reads its runs as traces."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from skill_oracle.oracle.importers.conversion import to_trace
from skill_oracle.oracle.importers.formats.folders import RunFolder
from skill_oracle.oracle.importers.formats.single_logs import UnreadableLog, read_json_log
from skill_oracle.oracle.importers.formats.table import FOLDER_FORMATS, TEXT_FORMATS, known_formats
from skill_oracle.oracle.importers.log.log_files import LogFiles
from skill_oracle.oracle.importers.log.records import Damage
from skill_oracle.oracle.importers.log.transcript import Transcript
from skill_oracle.proto.errors import BadInput
from skill_oracle.v1.trace_pb2 import Trace

_MOST_NAMED = 5


class ImportedRun(NamedTuple):
    """One run that was read from a log, with its format and the file or folder that it came from."""

    trace: Trace
    format: str
    source: str
    # The run's own name for its task. It is empty if the log gives none.
    task: str


class ImportedLogs(NamedTuple):
    """The runs in some files, and for each file that was not read, why not."""

    runs: list[ImportedRun]
    unread: dict[str, str]


def read(given: Mapping[str, bytes]) -> ImportedLogs:
    """Read every run in one file, given by its name, or in a folder's files, given by their relative paths."""
    files, found, run_folders = LogFiles(given), ImportedLogs([], {}), list[str]()
    paths = {"/".join(name.split("/")[:depth]) for name in given for depth in range(name.count("/") + 1)}
    for path in sorted(paths):
        if not f"{path}/".startswith(tuple(run_folders)) and (runs := _read_folder(folder := RunFolder(files, path))):
            found.runs.extend(_imported(transcript, path or ".") for transcript in runs)
            run_folders.append(folder.prefix)
    for name in (name for name in files.names if name not in files.used):
        if name.startswith(tuple(run_folders)):
            found.unread[name] = "it is in a run's folder, and is not the log that was read for that run"
        elif "tool-results" in name.split("/")[:-1]:
            # The agent may have printed another log, which must not pass for a run.
            found.unread[name] = "it is the output of a tool, and records no action"
        else:
            try:
                found.runs.extend(_read_file(files, name))
            except UnreadableLog as error:
                found.unread[name] = str(error)
    if not found.runs:
        causes = [f"{name}: {cause}. " for name, cause in found.unread.items()]
        more = f"{len(causes) - _MOST_NAMED:,} more files hold none. " * (len(causes) > _MOST_NAMED)
        raise BadInput(f"There is no run to import. {''.join(causes[:_MOST_NAMED])}{more}Give {known_formats()}.")
    return found


def _read_folder(folder: RunFolder) -> list[Transcript]:
    return next((list(entry.read(folder)) for entry in FOLDER_FORMATS if entry.fits(folder)), [])


def _read_file(files: LogFiles, name: str) -> Iterator[ImportedRun]:
    text = files.text(name, damage := Damage(name))
    if entry := next((one for one in TEXT_FORMATS if one.fits(text)), None):
        yield ImportedRun(entry.read(text, damage), entry.name, name, "")
        return
    transcripts = read_json_log(text, damage)
    for number, transcript in enumerate(transcripts, 1):
        yield _imported(transcript, f"{name}#{number}" if len(transcripts) > 1 else name)


def _imported(transcript: Transcript, source: str) -> ImportedRun:
    return ImportedRun(to_trace(transcript), transcript.format, source, transcript.task)
