"""Skips the reads, probes and listings that no rule asks about. They make up nine events in ten."""

import functools
from collections.abc import Sequence
from operator import attrgetter
from typing import Any, NamedTuple

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

from skill_oracle.rules.schema import patterns
from skill_oracle.v1 import trace_pb2 as pb

# These operations change nothing. Listing a folder counts as reading it.
READ_AND_PROBE_OPS = (pb.FILE_OP_READ, pb.FILE_OP_PROBE, pb.FILE_OP_LIST)
_MOST_REMEMBERED = 10_000
_LONGEST_REMEMBERED = 512


class WantedAccesses(NamedTuple):
    """The reads and probes to keep. Events of every other kind are always kept."""

    # There is one tuple of path globs for each of READ_AND_PROBE_OPS. None stands for any path.
    paths: tuple[tuple[str, ...] | None, ...]
    # A read is also kept if the file's origin matches one of these globs.
    origins: tuple[str, ...]
    # Every probe of a file in this folder is kept.
    probed_folder: str


def _outline_type() -> Any:
    """Build a message type that parses a trace but leaves each file access as bytes.

    Reading one field from Python costs more than parsing a whole event, so accesses are compared as bytes.
    """
    field = descriptor_pb2.FieldDescriptorProto
    source = descriptor_pb2.FileDescriptorProto(name="outline.proto", syntax="proto3")
    source.message_type.add(name="Event").field.add(
        name="file", number=pb.Event.FILE_FIELD_NUMBER, type=field.TYPE_BYTES
    )
    source.message_type.add(name="Trace").field.add(
        name="events", number=pb.Trace.EVENTS_FIELD_NUMBER, type_name=".Event", label=field.LABEL_REPEATED
    )
    pool = descriptor_pool.DescriptorPool()
    pool.Add(source)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("Trace"))


_Outline = _outline_type()


def encoded_accesses(trace: pb.Trace) -> list[bytes]:
    """Return each event's serialised file access, or empty bytes for an event of another kind."""
    return list(map(attrgetter("file"), _Outline.FromString(trace.SerializeToString()).events))


class _Prefilter:
    def __init__(self, wanted: WantedAccesses) -> None:
        self._paths = {
            op: None if globs is None else patterns.globs(globs)
            for op, globs in zip(READ_AND_PROBE_OPS, wanted.paths, strict=True)
        }
        self._origins = patterns.globs(wanted.origins)
        self._probed_folder = wanted.probed_folder
        # Programs read the same files in every trial, and an access holds no time or process, so its bytes recur.
        # This is a plain set because it is consulted for every event.
        self._unwanted: set[bytes] = set()

    def kept(self, accesses: Sequence[bytes]) -> list[int]:
        if len(self._unwanted) > _MOST_REMEMBERED:
            self._unwanted = set()
        unwanted = self._unwanted
        return [at for at, data in enumerate(accesses) if data not in unwanted and (not data or self._wants(data))]

    def _wants(self, data: bytes) -> bool:
        file = pb.FileAccess.FromString(data)
        test = self._paths.get(op := file.op)
        if (
            test is None
            or test(path := file.path)
            or (op == pb.FILE_OP_READ and self._origins(file.origin))
            or (op == pb.FILE_OP_PROBE and path.rpartition("/")[0] == self._probed_folder)
        ):
            return True
        if len(data) <= _LONGEST_REMEMBERED and len(self._unwanted) <= _MOST_REMEMBERED:
            self._unwanted.add(data)
        return False


_prefilter_for = functools.lru_cache(maxsize=32)(_Prefilter)


def kept(accesses: Sequence[bytes], wanted: WantedAccesses) -> list[int]:
    """Return the indexes of the events that the rules need to see."""
    return _prefilter_for(wanted).kept(accesses)
