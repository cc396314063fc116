"""Turns the bytes of a user's file into text.

Beautiful Soup's decoder does the work. It is imported on first use, so a command that reads no file starts sooner.
"""

import logging

# These are tried in order, after the encoding that a byte order mark names. Latin-1 accepts any bytes, so the decoder
# never goes on to its later steps, which are to obey an XML declaration and to guess.
_ENCODINGS = ("utf-8", "windows-1252", "latin-1")

# The decoder takes an empty file for one that it could not read, and would print a warning.
logging.getLogger("bs4.dammit").setLevel(logging.ERROR)


def decode(data: bytes) -> str:
    """Read text as any editor saves it: UTF-8, Windows-1252, or UTF-16 or UTF-32 with a BOM. Lines end in LF.

    Bytes that are valid in none of these, such as truncated UTF-16, are read as one character each.
    """
    text, _ = decode_as_saved(data)
    return text.lstrip("\ufeff").replace("\r\n", "\n").replace("\r", "\n")


def decode_as_saved(data: bytes) -> tuple[str, str]:
    """Return the text with its own line ends and no byte order mark, and the name of its encoding."""
    from bs4.dammit import UnicodeDammit

    decoded = UnicodeDammit(data, user_encodings=_ENCODINGS)
    return decoded.unicode_markup or "", decoded.original_encoding or "utf-8"


def decode_log(data: bytes) -> str:
    """Read a program's log, which is UTF-8 unless it has a BOM. PowerShell's `>` writes UTF-16 with one.

    A damaged byte becomes an escape such as `\\xff`, and the rest of the log keeps its characters and line endings.
    The id of an imported trace depends on this text.
    """
    from bs4.dammit import EncodingDetector

    content, encoding = EncodingDetector.strip_byte_order_mark(data)
    return content.decode(encoding or "utf-8", "backslashreplace")
