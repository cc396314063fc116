"""The files that were given for import, as text, with a record of which of them were read."""

from collections.abc import Mapping

import zstandard

from skill_oracle.oracle.importers.log.records import Damage
from skill_oracle.proto.errors import BadInput
from skill_oracle.proto.text import decode_log

_MOST_INFLATED = 256 * 2**20
# Four bytes of Zstandard can stand for 128 KiB, so small pieces keep each step's output small.
_PIECE = 1024


class LogFiles:
    """The files of one import, by their relative paths."""

    def __init__(self, files: Mapping[str, bytes]) -> None:
        self._files, self._inflated = files, 0
        self.names = sorted(files)
        self.used: set[str] = set()

    def __contains__(self, name: str) -> bool:
        return name in self._files

    def text(self, name: str, damage: Damage) -> str:
        data = self._files.get(name, b"")
        return decode_log(self._inflate(data, damage) if name.endswith(".zst") else data)

    def _inflate(self, data: bytes, damage: Damage) -> bytes:
        whole, frame = bytearray(), zstandard.ZstdDecompressor().decompressobj()
        try:
            for start in range(0, len(data), _PIECE):
                piece = data[start : start + _PIECE]
                while piece:
                    if frame.eof:
                        frame = zstandard.ZstdDecompressor().decompressobj()
                    whole += frame.decompress(piece)
                    piece = frame.unused_data
                    if self._inflated + len(whole) > _MOST_INFLATED:
                        raise BadInput(
                            f"With {damage.name}, the compressed logs hold over {_MOST_INFLATED // 2**20} MiB. "
                            "Import them in parts."
                        )
            intact = frame.eof
        except zstandard.ZstdError:
            intact = False
        if not intact:
            damage.note(whole.count(b"\n") + 1, "the compressed data is damaged or cut short")
        self._inflated += len(whole)
        return bytes(whole)
