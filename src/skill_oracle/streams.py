"""Makes a command independent of the locale, and of the state of its standard streams."""

import io
import locale
import os
import sys
from typing import Any, TextIO

from skill_oracle.proto.errors import Unavailable


def restart_in_utf8() -> None:
    """Start again in Python's UTF-8 mode. File names are part of a skill's digest, so no locale may change them."""
    if sys.getfilesystemencoding() != "utf-8":
        arguments: list[str | bytes] = [sys.executable, "-X", "utf8", *map(_in_utf8, sys.orig_argv[1:])]
        os.execve(sys.executable, arguments, os.environ | {"PYTHONUTF8": "1"})


def _in_utf8(argument: str) -> bytes:
    """Convert text that was typed in the locale's encoding. A path keeps its bytes."""
    typed = os.fsencode(argument)
    is_utf8 = typed.decode(errors="ignore").encode() == typed
    return typed if is_utf8 or os.path.lexists(typed) or b"/" in typed else argument.encode(errors="surrogateescape")


class _Stream(io.FileIO):
    """Drops all that follows a failed write, so that Python does not fail again when it flushes at exit."""

    failed = False

    def write(self, data: Any) -> int:
        try:
            return len(data) if self.failed else super().write(data)
        except OSError as error:
            self.failed = True
            # A lost log changes no result. An OSError would not do, as click may turn it into the exit code 1.
            if self.fileno() == 2:
                return len(data)
            raise Unavailable(
                f"The result cannot be written to stdout: {error.strerror}. Send it elsewhere, or use --output FILE. "
                "Finished trials are stored."
            ) from None


def guard() -> None:
    """Replace stdout and stderr with streams that take any character, and that fail with a sentence or not at all."""
    for number in range(3):
        try:
            os.fstat(number)
        except OSError:
            # Otherwise the next file to be opened, such as the store, would get this number and our output with it.
            os.set_inheritable(os.open(os.devnull, os.O_RDONLY), True)
    sys.stdin = sys.stdin or io.StringIO()
    sys.stdout, sys.stderr = _text(1, sys.stdout), _text(2, sys.stderr)


def _text(number: int, old: TextIO | None) -> TextIO:
    encoding = old.encoding if old else "utf-8"
    if os.isatty(number) and locale.setlocale(locale.LC_CTYPE) not in ("C", "POSIX"):
        encoding = locale.getencoding()
    raw = _Stream(number, "w", closefd=False)
    return io.TextIOWrapper(io.BufferedWriter(raw), encoding, "backslashreplace", line_buffering=True)
