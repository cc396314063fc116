"""Reads the files that operators write, and says in a sentence what is wrong with one."""

import codecs
import re
import tomllib
import unicodedata
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from skill_oracle.proto.errors import BadInput

_Shape = TypeVar("_Shape", bound=BaseModel)
_LOOKALIKE = re.compile(r"[\xa0\u2000-\u200b\u2018-\u201f\u202f\u3000]")


def decode(data: bytes) -> str:
    """Take text as any editor saves it: with a BOM, as UTF-16, UTF-32 or Windows-1252, with any line ending."""
    # One of UTF-32's marks starts with one of UTF-16's.
    if data.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):
        text = data.decode("utf-32", errors="replace")
    elif data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        text = data.decode("utf-16", errors="replace")
    else:
        try:
            text = data.decode("utf-8-sig")
        except UnicodeDecodeError:
            text = data.removeprefix(codecs.BOM_UTF8).decode("cp1252", errors="replace")
    return text.lstrip("\ufeff").replace("\r\n", "\n").replace("\r", "\n")


def read_text(path: Path) -> str:
    try:
        return decode(path.read_bytes())
    except OSError as error:
        raise BadInput(f"{path} cannot be read: {error.strerror}.") from None


def read_toml(path: Path) -> dict[str, Any]:
    text = read_text(path)
    try:
        return tomllib.loads(text)
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise BadInput(f"{path} is not valid TOML: {error}.{_lookalike(text, str(error))}") from None


def _lookalike(text: str, error: str) -> str:
    """Pasted text has characters that look right on the screen, so a line and a column do not tell what is wrong."""
    place = re.search(r"at line (\d+),", error)
    found = _LOOKALIKE.search(text.split("\n")[int(place[1]) - 1]) if place else None
    return f" That line has a {unicodedata.name(found[0]).lower()}. Retype it in plain characters." if found else ""


def validated(shape: type[_Shape], data: object, source: Path | str, **context: object) -> _Shape:
    try:
        return shape.model_validate(data, context=context)
    except ValidationError as error:
        raise BadInput(f"{source}: {describe(error)}") from None


def describe(error: ValidationError) -> str:
    """The first problem, with the key that it is under."""
    problem = error.errors()[0]
    key = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in problem["loc"]).lstrip(".")
    if problem["type"] in ("extra_forbidden", "unexpected_keyword_argument"):
        return f"{key} is not a known key. Check its spelling, or remove it."
    if problem["type"] == "missing":
        return f"{key} is missing."
    cause = problem["msg"].removeprefix("Value error, ")
    given = f" (got {problem['input']!r})" if isinstance(problem["input"], str | int | float) else ""
    return f"{key + ': ' if key else ''}{cause}{given[:100]}."
