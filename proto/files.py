"""Reads files of any size and folders of any depth, without running out of memory or stack."""

import os
from collections.abc import Callable, Iterator
from pathlib import Path

from skill_oracle.proto.errors import BadInput

MOST_BYTES = 16 * 2**20


def read_whole(path: Path, most: int = MOST_BYTES) -> bytes:
    """Read a file that a user named. The limit is on what is read, since a pipe or a device has no size."""
    with path.open("rb") as file:
        data = file.read(most + 1)
    if len(data) > most:
        raise BadInput(f"{path} is over the limit of {most // 2**20} MiB. Name the right file, or make it smaller.")
    return data


def walk(
    top: str | Path, on_error: Callable[[OSError], object] | None = None, follow_links: bool = False
) -> Iterator[tuple[str, list[str], list[str]]]:
    """Do as `os.walk` does from the top down. Before Python 3.12 that recurses, and fails about 1,000 folders deep."""
    pending = [os.fspath(top)]
    while pending:
        if level := next(os.walk(pending.pop(), onerror=on_error), None):
            yield level
            below = (os.path.join(level[0], name) for name in reversed(level[1]))
            pending += (path for path in below if follow_links or not os.path.islink(path))
