"""The formats in which one file of JSON holds one or more runs."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from skill_oracle.oracle.importers.formats import claude_code, codex, otlp, trajectories
from skill_oracle.oracle.importers.log import parsing
from skill_oracle.oracle.importers.log.records import Damage, Record
from skill_oracle.oracle.importers.log.transcript import Transcript


class JsonFormat(NamedTuple):
    """A format in which a file holds JSON objects. A file is in this format if any of its objects fits."""

    description: str
    fits: Callable[[dict[str, Any]], bool]
    read: Callable[[list[Record]], Iterator[Transcript]]


class UnreadableLog(Exception):
    """A file holds no run that can be read. The message says why."""


JSON_FORMATS = (
    JsonFormat("Claude Code JSONL", claude_code.fits, claude_code.read),
    JsonFormat("Codex JSONL", codex.is_stream, codex.read_stream),
    JsonFormat("Codex JSONL", codex.is_rollout, codex.read_rollout),
    JsonFormat("OTLP JSON", otlp.fits, otlp.read),
    JsonFormat("a mini-swe-agent trajectory", trajectories.is_mini, trajectories.read_mini),
    JsonFormat("a mini-swe-agent trajectory", trajectories.is_mini_message, trajectories.read_mini_messages),
    JsonFormat("an ATIF trajectory", trajectories.is_atif, trajectories.read_atif),
)


def read_json_log(text: str, damage: Damage) -> list[Transcript]:
    """Return the runs in one file, each with a gap for the file's damage. Raises UnreadableLog if there is none."""
    rows = parsing.parse(text, damage)
    fitting = [one for one in JSON_FORMATS if any(one.fits(row.fields) for row in rows)]
    if not fitting:
        raise UnreadableLog(f"the format is unknown{', or the file is damaged' * bool(damage.places)}")
    if len(fitting) > 1:
        raise UnreadableLog("it mixes the lines of several formats, and each log needs a file of its own")
    if not (transcripts := list(fitting[0].read(rows))):
        raise UnreadableLog(next(iter(damage.places), "it has no tool span and no tool event"))
    for transcript in transcripts:
        transcript.find_folders(text)
        transcript.gaps[:0] = damage.gaps()
    return transcripts
