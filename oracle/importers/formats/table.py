"""The table of import formats. Detection, and the list of formats in error messages, both come from it."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from skill_oracle.oracle.importers.formats import claude_code, codex, folders, otlp, strace_log, trajectories
from skill_oracle.oracle.importers.log.records import Record
from skill_oracle.oracle.importers.log.transcript import Transcript
from skill_oracle.v1.trace_pb2 import Trace


class FolderFormat(NamedTuple):
    """A format in which one run is a folder of several files."""

    description: str
    fits: Callable[[folders.RunFolder], bool]
    read: Callable[[folders.RunFolder], Iterator[Transcript]]


class JsonFormat(NamedTuple):
    """A format in which a file holds JSON objects. A file is in this format if any of its objects fits."""

    description: str
    fits: Callable[[dict[str, Any]], bool]
    read: Callable[[list[Record]], Iterator[Transcript]]


class TextFormat(NamedTuple):
    """A format of plain text. Its reader takes the file's name and text, and returns a finished trace."""

    description: str
    fits: Callable[[str], bool]
    read: Callable[[str, str], Trace]
    name: str


# Of two folder formats that fit, the earlier one is used.
FORMATS: tuple[FolderFormat | JsonFormat | TextFormat, ...] = (
    FolderFormat("a dokimi run folder", folders.is_repository_run, folders.read_repository_run),
    FolderFormat("a dokimi run folder", folders.is_task_run, folders.read_task_run),
    FolderFormat("a Harbor trial folder", folders.is_harbor_trial, folders.read_harbor_trial),
    JsonFormat("Claude Code JSONL", claude_code.fits, claude_code.read),
    JsonFormat("Codex JSONL", codex.is_stream, codex.read_stream),
    JsonFormat("Codex JSONL", codex.is_rollout, codex.read_rollout),
    JsonFormat("OTLP JSON", otlp.fits, otlp.read),
    JsonFormat("a mini-swe-agent trajectory", trajectories.is_mini, trajectories.read_mini),
    JsonFormat("an ATIF trajectory", trajectories.is_atif, trajectories.read_atif),
    TextFormat("a strace log", strace_log.fits, strace_log.read, name="strace"),
)


def known_formats() -> str:
    """List the formats in words, for use in a sentence."""
    *others, last = dict.fromkeys(entry.description for entry in FORMATS)
    return f"{', '.join(others)}, or {last}"
