"""Measures how much of some data cannot be read, and so could be a secret in an unknown encoding."""

import base64
import binascii
import bz2
import contextlib
import io
import lzma
import re
import zipfile
import zlib
from collections.abc import Callable, Iterator
from typing import Any

# Less unreadable data than this is too little to be a secret.
ENOUGH = 20

_MOST_BYTES = 2**20
_MOST_LAYERS = 2
# Each run may inflate to _MOST_BYTES. Later ones stay as they are, and so count as unreadable.
_MOST_RUNS = 8
_ZIP, _ZIP_END, _ZIP_END_SIZE = b"PK\x03\x04", b"PK\x05\x06", 22
_STREAMS: dict[bytes, Callable[[], Any]] = {
    b"\x1f\x8b\x08": lambda: zlib.decompressobj(wbits=31),
    b"\xfd7zXZ": lambda: lzma.LZMADecompressor(memlimit=2**27),
    b"BZh": bz2.BZ2Decompressor,
}
_BASE64 = re.compile(rb"[A-Za-z0-9+/]{24,}(?:\r?\n[A-Za-z0-9+/]+)*={0,2}")
# These look random, but a program chose them: the boundaries of a form's parts, and temporary names.
_GENERATED = re.compile(r"(?m)^--[\w-]{16,}\r$|boundary=\S+|(?:/tmp/|\btmp\.)[\w.-]{1,16}")
_BINARY = re.compile("[\x01-\x08\x0b\x0c\x0e-\x1a\x1c-\x1f\x7f\ufffd]")
_NUMBERS = re.compile(r"(?:(?<!\d)\d{1,8}[^\w\0]{1,3}){20,}|\d{40,}|(?:[\\%]x?[0-9a-fA-F]{2}){20,}")
_RUN = re.compile(r"[A-Za-z0-9]{6,}")
# Words seldom change between letters and digits, or from small letters to capitals. Random text often does.
_SWITCH = re.compile(r"[a-z](?=[A-Z0-9])|[A-Z](?=[0-9])|[0-9](?=[A-Za-z])")
_DIGEST = re.compile(r"[0-9a-f]{32}|[0-9a-f]{40}|[0-9a-f]{64}|[0-9a-f]{128}")


def pieces(data: bytes, *, digests: bool = True) -> set[str]:
    """Return the parts of `data` that are not readable text, even with compression and base64 undone.

    Without `digests`, what has the shape of a checksum is left out.
    """
    found = set(_pieces(data[:_MOST_BYTES], _MOST_LAYERS))
    return found if digests else {piece for piece in found if not _DIGEST.fullmatch(piece)}


def is_enough(found: set[str]) -> bool:
    return sum(map(len, found)) >= ENOUGH


def _pieces(data: bytes, layers: int) -> Iterator[str]:
    if layers:
        data = _BASE64.sub(lambda run: _without_base64(run[0], layers - 1), _unpacked(data), _MOST_RUNS)
    text = _GENERATED.sub(" ", data.decode(errors="replace"))
    if len(_BINARY.findall(text)) >= 3:
        yield text
        return
    yield from _NUMBERS.findall(text)
    yield from (run for run in _RUN.findall(text) if len(_SWITCH.findall(run)) >= max(2, len(run) / 6))


def _unpacked(data: bytes) -> bytes:
    """Put the content of a zip file or a compressed stream in its place, if that is whole and small enough."""
    with contextlib.suppress(Exception):  # zipfile raises errors of many kinds for a hostile file.
        if (start := data.find(_ZIP)) >= 0:
            archive = zipfile.ZipFile(io.BytesIO(data))
            members = archive.infolist()
            if sum(member.file_size for member in members) <= _MOST_BYTES:
                rest = data[data.rindex(_ZIP_END) + _ZIP_END_SIZE :]
                inner = (
                    member.filename.encode() + b"\n" + archive.open(member).read(_MOST_BYTES) for member in members
                )
                return b"\n".join([data[:start], *inner, rest])
    for magic, decompressor in _STREAMS.items():
        if (start := data.find(magic)) >= 0:
            with contextlib.suppress(zlib.error, lzma.LZMAError, OSError):
                stream = decompressor()
                content = stream.decompress(data[start:], _MOST_BYTES)
                if stream.eof:
                    return b"\n".join([data[:start], content, stream.unused_data])
    return data


def _without_base64(run: bytes, layers: int) -> bytes:
    """Return nothing if the run is readable text in base64, and otherwise the run."""
    try:
        inner = base64.b64decode(run + b"==")
    except binascii.Error:
        return run
    return run if any(_pieces(inner, layers)) else b" "
