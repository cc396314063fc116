"""Undoes one layer of encoding, wherever in the data it starts.

No decoder knows where an encoded part begins, so each tries every alignment. The wrong ones give
noise, in which the next decoder finds nothing to decode.
"""

import binascii
import bz2
import lzma
import re
import struct
import zlib
from collections.abc import Callable, Iterator
from itertools import islice
from operator import itemgetter
from typing import Protocol
from urllib.parse import unquote_to_bytes

import zstandard


class _Runs:
    """Finds the runs of at least `least` bytes of one class.

    A regular expression would try again at each byte of noise, and most of what the decoders yield is noise.
    """

    def __init__(self, members: bytes, least: int) -> None:
        self._marks = bytes(bool(re.fullmatch(members, bytes([byte]))) for byte in range(256))
        self._shortest = b"\1" * least

    def spans(self, data: bytes) -> Iterator[slice]:
        find, end = (data.translate(self._marks) + b"\0").find, 0
        while (start := find(self._shortest, end)) >= 0:
            yield slice(start, end := find(0, start))


_TEXT = _Runs(rb"[\x20-\x7e\t\r\n]", 12)
_PERCENT = re.compile(rb"%[0-9A-Fa-f]{2}")
# A part ends only before a percent sign, so that no escape is cut in two.
_URL_PART = re.compile(rb".{1,4096}[^%]*", re.DOTALL)
_ESCAPE = re.compile(rb"\\(?:x([0-9A-Fa-f]{2})|u00([0-9A-Fa-f]{2})|([0-3][0-7]{2})|([nrt/\\]))")
_HEX = _Runs(rb"[0-9A-Fa-f]", 24)
_BASE64 = _Runs(rb"[A-Za-z0-9+/]", 16)
# Base32 is in one case throughout, which is tested only within the runs of its characters.
_BASE32, _ONE_CASE = _Runs(rb"[A-Za-z2-7]", 20), re.compile(rb"[A-Z2-7]{20,}|[a-z2-7]{20,}")
_URL_SAFE = bytes.maketrans(b"-_", b"+/")
_BASE32_DIGITS = bytes.maketrans(b"abcdefghijklmnopqrstuvwxyz234567", b"0123456789abcdefghijklmnopqrstuv")
_SEPARATORS = b" \t\r\n.,:\"'"
_CHUNK = 2**12


def printable(data: bytes) -> bytes:
    """Keep the stretches of text. Dropping NULs also undoes UTF-16."""
    return _matches(_TEXT, data.translate(None, b"\0"), b" ")


def _matches(runs: _Runs, data: bytes, separator: bytes = b"") -> bytes:
    return _joined(map(data.__getitem__, runs.spans(data)), separator)


def _joined(found: Iterator[bytes], separator: bytes = b"") -> bytes:
    """Join pieces, none of which is empty.

    Here and below, the pieces are never gathered in one list. A list of short pieces takes up to a hundred times as
    much memory as their bytes.
    """
    return separator.join(iter(lambda: separator.join(islice(found, _CHUNK)), b""))


def squeeze(text: bytes) -> bytes:
    """Remove separators, such as line breaks and the dots of a DNS name, that could split a canary."""
    return text.translate(None, _SEPARATORS)


def unescape(text: bytes) -> tuple[str, bytes] | None:
    """Undo URL encoding or, if there is none, backslash escapes."""
    if _PERCENT.search(text):
        return "url", b"".join(unquote_to_bytes(part[0]) for part in _URL_PART.finditer(text))
    plain, at = bytearray(), 0
    for match in _ESCAPE.finditer(text):
        plain += text[at : match.start()] + _escaped_byte(match)
        at = match.end()
    return ("escapes", bytes(plain) + text[at:]) if at else None


def _escaped_byte(match: re.Match[bytes]) -> bytes:
    if match[4]:
        return match[4] if match[4] in b"/\\" else b"\n"
    return bytes([int(match[3], 8) if match[3] else int(match[1] or match[2], 16)])


def from_alphabets(squeezed: bytes) -> Iterator[tuple[str, bytes]]:
    """Decode hex, base64 and base32 at each alignment."""
    digits = _matches(_HEX, squeezed.replace(b"0x", b"").replace(b"-", b""))
    yield from (("hex", binascii.a2b_hex(part)) for part in _alignments(digits, 2, b"0"))
    digits = _matches(_BASE64, squeezed.translate(_URL_SAFE))
    yield from (("base64", binascii.a2b_base64(part)) for part in _alignments(digits, 4, b"A"))
    found = _ONE_CASE.finditer(_matches(_BASE32, squeezed, b" "))
    digits = _joined(map(itemgetter(0), found)).lower().translate(_BASE32_DIGITS)
    # base64.b32decode is pure Python, and a hundred times slower than this.
    yield from (("base32", int(part, 32).to_bytes(len(part) // 8 * 5)) for part in _alignments(digits, 8, b"0"))


def _alignments(digits: bytes, group: int, zero: bytes) -> Iterator[bytes]:
    for offset in range(group if digits else 0):
        part = digits[offset:]
        yield part + zero * (-len(part) % group)


class _Inflater(Protocol):
    @property
    def eof(self) -> bool: ...

    def decompress(self, data: bytes, max_length: int, /) -> bytes: ...


class _Zstd:
    """A zstd decompressor with bounded output. zstandard has no such limit, so it is fed a little at a time."""

    def __init__(self) -> None:
        self._inner = zstandard.ZstdDecompressor().decompressobj()

    @property
    def eof(self) -> bool:
        return self._inner.eof

    def decompress(self, data: bytes, max_length: int, /) -> bytes:
        out = bytearray()
        for at in range(0, len(data), 128):
            if self.eof or len(out) >= max_length:
                break
            out += self._inner.decompress(data[at : at + 128])
        return bytes(out)


_FORMATS: tuple[tuple[str, re.Pattern[bytes], Callable[[], _Inflater]], ...] = (
    ("gzip", re.compile(rb"\x1f\x8b\x08"), lambda: zlib.decompressobj(31)),
    ("zlib", re.compile(rb"\x78[\x01\x5e\x9c\xda]"), zlib.decompressobj),
    ("zip", re.compile(rb"PK\x03\x04....\x08\x00.{20}", re.DOTALL), lambda: zlib.decompressobj(-15)),
    ("bzip2", re.compile(rb"BZh[1-9]1AY&SY"), bz2.BZ2Decompressor),
    ("xz", re.compile(rb"\xfd7zXZ\x00"), lambda: lzma.LZMADecompressor(memlimit=2**28)),
    ("zstd", re.compile(rb"\x28\xb5\x2f\xfd"), _Zstd),
)


def decompressed(data: bytes, most: int) -> Iterator[tuple[str, bytes]]:
    """Yield the intact part of each compressed stream in `data`, stopping a little after `most` bytes."""
    for name, magic, inflater in _FORMATS:
        for match in magic.finditer(data):
            start = match.start()
            if name == "zip":
                start = match.end() + sum(struct.unpack("<HH", match[0][-4:]))
            yield name, _inflate(inflater, data, start, most)


def _inflate(make: Callable[[], _Inflater], data: bytes, start: int, most: int) -> bytes:
    """Decompress one stream. A corrupt chunk yields no output, so it is tried again a few bytes at a time."""
    careful_from = len(data)
    for _ in range(2):
        inflater, out, at = make(), bytearray(), start
        try:
            while at < len(data) and not inflater.eof and len(out) <= most:
                step = _CHUNK if at < careful_from else 8
                out += inflater.decompress(data[at : at + step], most + 1 - len(out))
                at += step
            break
        except (zlib.error, lzma.LZMAError, zstandard.ZstdError, OSError):
            careful_from = at
    return bytes(out)
