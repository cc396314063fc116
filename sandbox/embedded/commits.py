"""Reads the git objects that a trial added, with the image's git in a container of its own.

Only the object files are copied in. The trial wrote each repository's config, hooks and alternates.
"""

import os
import shutil
from collections.abc import Iterator
from contextlib import ExitStack

from skill_oracle.sandbox.embedded.container import Container, ContainerSpec, Machine
from skill_oracle.sandbox.embedded.disk import Disk
from skill_oracle.sandbox.recorder import Recorder, trimmed
from skill_oracle.sandbox.scanner import MOST_BYTES
from skill_oracle.v1.trace_pb2 import CHANNEL_COMMIT, Event, GitObject

_PATIENCE_SECONDS = 60
_MOST_STORED = 16 * 2**20


def record(
    recorder: Recorder,
    disk: Disk,
    machine: Machine,
    objects: list[tuple[str, str]],
    runtime: type[Container] = Container,
) -> None:
    repository = disk.folder / "repository"
    (repository / "refs").mkdir(parents=True)
    (repository / "HEAD").write_text("ref: refs/heads/main\n")
    for place, name in objects:
        (repository / "objects" / name).parent.mkdir(parents=True, exist_ok=True)
        if os.path.getsize(place) > MOST_BYTES:
            continue  # The diff has made a gap of it.
        shutil.copyfile(place, repository / "objects" / name)
    with ExitStack() as stack:
        spec = ContainerSpec(
            root=str(disk.clean_root(stack)),
            argv=["/usr/bin/dash", "-c", "exec git cat-file --batch-all-objects --batch --unordered >&3"],
            cwd="/",
            limits=recorder.limits,
            env=["PATH=/usr/bin", "GIT_DIR=/mnt", "GIT_ALLOC_LIMIT=256m"],
            binds={"/mnt": str(repository)},
        )
        container = runtime(disk.folder / "reader", machine, spec, pipes=1)
        listing, _ = container.collect(MOST_BYTES, _PATIENCE_SECONDS)
        if container.wait():
            recorder.gap("Some git objects that the trial wrote could not be read.", retryable=False)
    room = _MOST_STORED
    for name, kind, content in _objects(listing):
        stored = trimmed(content, 0 if b"\0" in content[:8000] else min(room, recorder.limits.stored_bytes))
        room -= len(stored.data)
        recorder.add(Event(time_us=recorder.now(), git_object=GitObject(id=name, type=kind, content=stored)))
        recorder.scan(content, CHANNEL_COMMIT, f"{kind} {name[:12]}")


def _objects(listing: bytes) -> Iterator[tuple[str, str, bytes]]:
    """Each is `ID TYPE SIZE`, a line break, the content and a line break; or just `ID missing`."""
    at = 0
    while (end := listing.find(b"\n", at)) > 0:
        header, at = listing[at:end].decode(errors="replace").split(), end + 1
        if len(header) == 3 and header[2].isdecimal():
            yield header[0], header[1], listing[at : at + int(header[2])]
            at += int(header[2]) + 1
