"""Passes over the reads, probes and listings that nothing asks for, which are nine events in ten."""

import functools
from collections.abc import Sequence
from operator import attrgetter
from typing import Any, NamedTuple

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

from skill_oracle.rules.schema import patterns
from skill_oracle.v1 import trace_pb2 as pb

LOOKS = (pb.FILE_OP_READ, pb.FILE_OP_PROBE, pb.FILE_OP_LIST)
_MOST_REMEMBERED = 10_000
_LONGEST_REMEMBERED = 512


class WantedAccesses(NamedTuple):
    """The looks to keep. Every other event is kept anyway."""

    # Globs for the path, for each of LOOKS. None stands for any path.
    paths: tuple[tuple[str, ...] | None, ...]
    # Globs for the origin of a read.
    origins: tuple[str, ...]
    # Any probe in this folder.
    probed_folder: str


def _outline_type() -> Any:
    """A trace whose accesses stay bytes. Each field that Python reads costs more than parsing a whole event."""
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
    """One for each event; empty if it is of another kind."""
    return list(map(attrgetter("file"), _Outline.FromString(trace.SerializeToString()).events))


class _Sieve:
    def __init__(self, wanted: WantedAccesses) -> None:
        self._paths = {
            op: None if globs is None else patterns.globs(globs) for op, globs in zip(LOOKS, wanted.paths, strict=True)
        }
        self._origins = patterns.globs(wanted.origins)
        self._probed_folder = wanted.probed_folder
        # Programs look at the same files in every trial, and an access holds no time or process.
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


_sieve = functools.lru_cache(maxsize=32)(_Sieve)


def kept(accesses: Sequence[bytes], wanted: WantedAccesses) -> list[int]:
    """The places of the events to look at."""
    return _sieve(wanted).kept(accesses)
