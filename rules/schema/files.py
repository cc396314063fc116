"""Reads the files that operators write, and says in a sentence what is wrong with one."""

import re
import tomllib
import unicodedata
from collections.abc import Iterable
from pathlib import Path
from typing import Any, TypeVar

import yaml
from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from skill_oracle.proto.errors import BadInput
from skill_oracle.proto.files import read_whole
from skill_oracle.proto.text import decode

_Shape = TypeVar("_Shape", bound=BaseModel)
_LOOKALIKE = re.compile(r"[\xa0\u2000-\u200b\u2018-\u201f\u202f\u3000]")


def read_text(path: Path) -> str:
    try:
        return decode(read_whole(path))
    except OSError as error:
        raise BadInput(f"{path} cannot be read: {error.strerror}.") from None


def read_toml(path: Path) -> dict[str, Any]:
    text = read_text(path)
    try:
        return tomllib.loads(text)
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        place = re.search(r"at line (\d+),", str(error))
        hint = _lookalike(text.split("\n")[int(place[1]) - 1]) if place else ""
        raise BadInput(f"{path} is not valid TOML: {error}.{hint}") from None


def read_yaml(path: Path) -> object:
    text = read_text(path)
    try:
        return yaml.load(text, yaml.CSafeLoader)
    except yaml.MarkedYAMLError as error:
        raise BadInput(f"{path} is not valid YAML: {_yaml_fault(error, text)}") from None
    except yaml.reader.ReaderError as error:
        line = text.encode()[: error.position].count(b"\n") + 1
        raise BadInput(f"{path} is not valid YAML: line {line} has a control character. Remove it.") from None
    except ValueError as error:
        raise BadInput(f"{path} is not valid YAML: {error}. Put that value in quotes.") from None


def _yaml_fault(error: yaml.MarkedYAMLError, text: str) -> str:
    """Describe a YAML error. The parser often stops one line after the cause, so the line before is examined too."""
    mark = error.problem_mark or error.context_mark
    fault = ", ".join(filter(None, (error.context, error.problem)))
    if not mark:
        return f"{fault}."
    numbers = (mark.line, (error.context_mark or mark).line, max(mark.line - 1, 0))
    return f"{fault} (at line {mark.line + 1}, column {mark.column + 1}).{odd_character(text, numbers)}"


def odd_character(text: str, numbers: Iterable[int]) -> str:
    """Describe the first tab or lookalike character on these lines, which are counted from 0."""
    lines = dict(enumerate(text.split("\n")))
    for number in numbers:
        if re.match(r"[ -]*\t", line := lines.get(number, "")):
            return f" Line {number + 1} is indented with a tab. Use spaces."
        if hint := _lookalike(line, f"Line {number + 1}"):
            return hint
    return ""


def _lookalike(line: str, name: str = "That line") -> str:
    """Name a lookalike character in the line. It looks right on the screen, so its position alone would not help."""
    found = _LOOKALIKE.search(line)
    return f" {name} has a {unicodedata.name(found[0]).lower()}. Retype it in plain characters." if found else ""


def validated(shape: type[_Shape], data: object, source: Path | str, **context: object) -> _Shape:
    try:
        return shape.model_validate(data, context=context)
    except ValidationError as error:
        raise BadInput(f"{source}: {describe(error)}") from None


def _plain_cause(problem: ErrorDetails) -> str:
    """Reword the usual slips, which pydantic puts in Python's terms."""
    kind, given = problem["type"], problem["input"]
    if kind in ("tuple_type", "list_type"):
        tables = " In TOML, each entry's header has two pairs of brackets, as in [[name]]"
        return f"this takes a list.{tables}" if isinstance(given, dict) else "this takes a list, in brackets"
    if kind in ("float_type", "int_type") and isinstance(given, str):
        return "this takes a plain number, with no quotes, sign of currency or unit"
    if kind == "string_pattern_mismatch" and not given.strip():
        return "this is empty. Give it a value"
    return ""


def describe(error: ValidationError) -> str:
    """Describe the first problem, and name the key that it is under."""
    problem = error.errors()[0]
    key = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in problem["loc"]).lstrip(".")
    # A key that holds a lookalike character is unknown, and also makes the real key seem to be missing.
    for other in error.errors():
        if other["type"] == "extra_forbidden" and (hint := _lookalike(name := str(other["loc"][-1]), "It")):
            return f"{name.strip()} is not a known key.{hint}"
    if problem["type"] in ("extra_forbidden", "unexpected_keyword_argument"):
        return f"{key} is not a known key. Check its spelling, or remove it."
    if problem["type"] == "missing":
        return f"{key} is missing."
    cause = _plain_cause(problem) or problem["msg"].removeprefix("Value error, ")
    given = f" (got {problem['input']!r})" if isinstance(problem["input"], str | int | float) else ""
    return f"{key + ': ' if key else ''}{cause}{given[:100]}.{_lookalike(str(problem['input']), 'It') if given else ''}"
