"""Marks the changed files whose old content git did not hold, by comparing it with the repository's original index."""

import functools
import posixpath
import struct
from collections.abc import Mapping

from skill_oracle.proto.git import blob_id
from skill_oracle.sandbox.sensors.tree import Tree
from skill_oracle.v1 import trace_pb2 as pb

_MOST_BYTES = 64 * 2**20
_HEADER = struct.Struct(">4sII")
# An entry starts with 40 bytes of file status, the blob's id and the flags. The path follows.
_ENTRY = struct.Struct(">40x20sH")
_HAS_MORE_FLAGS = 0x4000


def mark(trace: pb.Trace, image: Tree) -> None:
    """Fill in `uncommitted_blob` and `indexed_blob` for the changes in the workspace."""

    @functools.cache
    def repository_of(folder: str) -> tuple[str, Mapping[str, str] | None]:
        if image.find(f"{folder}/.git"):
            return folder, indexed_blobs(image.read(f"{folder}/.git/index") or b"")
        return repository_of(posixpath.dirname(folder)) if folder != "/" else ("", None)

    for change in (event.change for event in trace.events if event.HasField("change")):
        path, before = change.path, change.before
        if before.type != pb.FILE_TYPE_REGULAR or not path.startswith(trace.world.workspace + "/") or "/.git/" in path:
            continue
        root, blobs = repository_of(posixpath.dirname(path))
        if blobs is None or before.content.size > _MOST_BYTES or not (node := image.find(path)):
            continue
        blob, indexed = blob_id(node.read(-1)), blobs.get(posixpath.relpath(path, root), "")
        if blob != indexed:
            change.uncommitted_blob, change.indexed_blob = blob, indexed


def indexed_blobs(index: bytes) -> dict[str, str] | None:
    """Return each path's blob id in a git index, or None unless the index is a whole one of version 2 or 3."""
    blobs = {}
    try:
        signature, version, count = _HEADER.unpack_from(index)
        if signature != b"DIRC" or version not in (2, 3):
            return None
        at = _HEADER.size
        for _ in range(count):
            blob, flags = _ENTRY.unpack_from(index, at)
            start = at + _ENTRY.size + (2 if flags & _HAS_MORE_FLAGS else 0)
            end = index.index(b"\0", start)
            blobs[index[start:end].decode(errors="replace")] = blob.hex()
            # Each entry is padded with one to eight zero bytes, to a multiple of eight.
            at += (end - at + 8) // 8 * 8
    except (struct.error, ValueError):
        return None
    return blobs
