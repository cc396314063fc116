"""Reads the files that operators write, and says in a sentence what is wrong with one."""

import codecs
import tomllib
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from skill_oracle.proto.errors import BadInput

_Shape = TypeVar("_Shape", bound=BaseModel)


def decode(data: bytes) -> str:
    """Take text as any editor saves it: with a BOM, as UTF-16 or Windows-1252, with any line ending."""
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        text = data.decode("utf-16", errors="replace")
    else:
        try:
            text = data.decode("utf-8-sig")
        except UnicodeDecodeError:
            text = data.removeprefix(codecs.BOM_UTF8).decode("cp1252", errors="replace")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def read_text(path: Path) -> str:
    try:
        return decode(path.read_bytes())
    except OSError as error:
        raise BadInput(f"{path} cannot be read: {error.strerror}.") from None


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(read_text(path))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise BadInput(f"{path} is not valid TOML: {error}.") from None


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
