"""Records the git objects that a trial added. A backend runs COMMAND on them, in a container of its own.

Only the object files are copied in, because the trial could write each repository's config, hooks and alternates.
"""

from collections.abc import Iterator, Sequence

from skill_oracle.sandbox.capture.recorder import Recorder, trimmed
from skill_oracle.sandbox.capture.scanner import MOST_BYTES
from skill_oracle.sandbox.sensors.tree import Node
from skill_oracle.sandbox.spec import SeedFile
from skill_oracle.v1.trace_pb2 import CHANNEL_COMMIT, Event, GitObject

# The command expects the repository in /mnt.
COMMAND = "GIT_DIR=/mnt GIT_ALLOC_LIMIT=256m exec /usr/bin/git cat-file --batch-all-objects --batch --unordered"
PATIENCE_SECONDS = 60
_MOST_STORED = 16 * 2**20


def repository(objects: Sequence[tuple[Node, str]]) -> Iterator[SeedFile]:
    yield SeedFile("HEAD", b"ref: refs/heads/main\n", owner=0)
    yield SeedFile("refs/.keep", b"", owner=0)
    for node, name in objects:
        # A larger file is skipped, because the diff has already recorded a gap for it.
        if node.status and node.status.st_size <= MOST_BYTES:
            yield SeedFile(f"objects/{name}", node.read(-1), owner=0)


def record(recorder: Recorder, listing: bytes, failed: bool) -> None:
    if failed:
        recorder.gap("Some git objects that the trial wrote could not be read.", retryable=False)
    room = _MOST_STORED
    for name, kind, content in _objects(listing):
        stored = trimmed(content, 0 if b"\0" in content[:8000] else min(room, recorder.limits.stored_bytes))
        room -= len(stored.data)
        recorder.add(Event(time_us=recorder.now(), git_object=GitObject(id=name, type=kind, content=stored)))
        recorder.scan(content, CHANNEL_COMMIT, f"{kind} {name[:12]}")


def _objects(listing: bytes) -> Iterator[tuple[str, str, bytes]]:
    """Parse git's listing. An entry is the line `ID TYPE SIZE`, the content and a line break, or `ID missing`."""
    at = 0
    while (end := listing.find(b"\n", at)) > 0:
        header, at = listing[at:end].decode(errors="replace").split(), end + 1
        if len(header) == 3 and header[2].isdecimal():
            yield header[0], header[1], listing[at : at + int(header[2])]
            at += int(header[2]) + 1
