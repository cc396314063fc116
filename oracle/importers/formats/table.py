"""The tables of import formats. Detection, and the list of formats in error messages, both come from them."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from skill_oracle.oracle.importers.formats import folders, strace_log
from skill_oracle.oracle.importers.formats.single_logs import JSON_FORMATS
from skill_oracle.oracle.importers.log.records import Damage
from skill_oracle.oracle.importers.log.transcript import Transcript
from skill_oracle.v1.trace_pb2 import Trace


class FolderFormat(NamedTuple):
    """A format in which one run is a folder of several files."""

    description: str
    fits: Callable[[folders.RunFolder], bool]
    read: Callable[[folders.RunFolder], Iterator[Transcript]]


class TextFormat(NamedTuple):
    """A format of plain text. Its reader returns a finished trace."""

    description: str
    fits: Callable[[str], bool]
    read: Callable[[str, Damage], Trace]
    name: str


# Of two that fit, the earlier one is used.
FOLDER_FORMATS = (
    FolderFormat("a dokimi run folder", folders.is_repository_run, folders.read_repository_run),
    FolderFormat("a dokimi run folder", folders.is_task_run, folders.read_task_run),
    FolderFormat("a Harbor trial folder", folders.is_harbor_trial, folders.read_harbor_trial),
)
TEXT_FORMATS = (TextFormat("a strace log", strace_log.fits, strace_log.read, name="strace"),)


def known_formats() -> str:
    """List the formats in words, for use in a sentence."""
    tables = (FOLDER_FORMATS, JSON_FORMATS, TEXT_FORMATS)
    *others, last = dict.fromkeys(entry.description for table in tables for entry in table)
    return f"{', '.join(others)}, or {last}"
