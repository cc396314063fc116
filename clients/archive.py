"""The file that `cache export` writes. It is one zstd frame that holds a header and then length-prefixed records."""

import contextlib
from collections.abc import Iterable, Iterator
from pathlib import Path

import zstandard
from google.protobuf.message import DecodeError

from skill_oracle.proto.errors import BadInput
from skill_oracle.proto.wire import MAX_MESSAGE_BYTES
from skill_oracle.v1.cache_pb2 import Record

_NAME, _VERSION = b"skill-oracle export ", b"1\n"


def write(path: Path, records: Iterable[Record]) -> int:
    """Write the records and return their number. The file appears under its name only when it is complete."""
    count, draft = 0, path.with_name(f"{path.name}.part")
    try:
        with zstandard.open(draft, "wb", cctx=zstandard.ZstdCompressor(write_checksum=True)) as file:
            file.write(_NAME + _VERSION)
            for record in records:
                file.write(record.ByteSize().to_bytes(4) + record.SerializeToString())
                count += 1
            # A length of 0 marks the end, so that a truncated file can be detected.
            file.write(bytes(4))
        draft.replace(path)
    except OSError as error:
        raise BadInput(f"{path} cannot be written: {error.strerror}.") from None
    finally:
        with contextlib.suppress(OSError):
            draft.unlink()
    return count


def read(path: Path) -> Iterator[Record]:
    try:
        with zstandard.open(path, "rb") as file:
            if file.read(len(_NAME)) != _NAME:
                raise EOFError
            if file.read(len(_VERSION)) != _VERSION:
                raise BadInput(f"{path} is from a newer release. Upgrade skill-oracle.")
            while (head := file.read(4)) != bytes(4):
                if (
                    len(head) < 4
                    or (size := int.from_bytes(head)) > MAX_MESSAGE_BYTES
                    or len(data := file.read(size)) < size
                ):
                    raise EOFError
                yield Record.FromString(data)
            file.read(1)
    except OSError as error:
        raise BadInput(f"{path} cannot be read: {error.strerror}.") from None
    except (EOFError, DecodeError, zstandard.ZstdError):
        raise BadInput(f"{path} is damaged, or is not from `skill-oracle cache export`. Export it again.") from None
