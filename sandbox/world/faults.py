"""Makes versions of a source file that have one fault each, to show whether tests can still catch one."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

_OTHER_OPERATOR = {ast.Add: ast.Sub, ast.Sub: ast.Add, ast.Mult: ast.Add, ast.Div: ast.Mult, ast.FloorDiv: ast.Mult}
_NEARBY = "(lambda v: (not v) if isinstance(v, bool) else v + 1 if isinstance(v, (int, float)) else v * 2)(0)"
# These fit most languages. A fault that does not compile gives no test a result, and so counts for nothing.
_REWRITES = (
    (r"\breturn ([^;}]+?)(?=\s*(?:;|}|$))", r"return (\1) + 1", "returns another value"),
    (r" \+ ", " - ", "uses another operator"),
    (r" [-*/] ", " + ", "uses another operator"),
    (r" ==(=?) ", r" !=\1 ", "takes the other branch"),
    (r" <=? ", " > ", "takes the other branch"),
    (r" >=? ", " < ", "takes the other branch"),
)
COMMENT = re.compile(r"\s*(?:#|//|/?\*|--)")


def faults(path: str, names: set[str]) -> Iterator[Iterator[tuple[str, str, str]]]:
    """For each function of this file that is in `names`, yield its faults as a path, a description and a source.

    In other languages than Python, each line stands for a function.
    """
    if not path.endswith(".py"):
        yield from _line_faults(path, names)
        return
    try:
        module = ast.parse(Path(path).read_bytes())
    except (OSError, SyntaxError, ValueError):
        return
    for function in ast.walk(module):
        if isinstance(function, (ast.FunctionDef, ast.AsyncFunctionDef)) and function.name in names:
            yield _function_faults(path, module, function)


def _function_faults(path: str, module: ast.Module, function: ast.AST) -> Iterator[tuple[str, str, str]]:
    for node in list(ast.walk(function)):
        changes: list[tuple[str, ast.AST, str]] = []
        if isinstance(node, ast.Return) and node.value:
            nearby: Any = ast.parse(_NEARBY, mode="eval").body
            nearby.args = [node.value]
            changes = [("value", nearby, "returns another value"), ("value", ast.Constant(None), "returns None")]
        elif isinstance(node, ast.BinOp) and type(node.op) in _OTHER_OPERATOR:
            changes = [("op", _OTHER_OPERATOR[type(node.op)](), "uses another operator")]
        elif isinstance(node, ast.If):
            changes = [("test", ast.UnaryOp(ast.Not(), node.test), "takes the other branch")]
        for field, wrong, description in changes:
            right = getattr(node, field)
            setattr(node, field, wrong)
            source = ast.unparse(module)
            setattr(node, field, right)
            yield path, f"{path}:{getattr(node, 'lineno', 0)} {description}", source


def _line_faults(path: str, names: set[str]) -> Iterator[Iterator[tuple[str, str, str]]]:
    try:
        lines = Path(path).read_text(encoding="utf-8").split("\n")
    except (OSError, ValueError):
        return
    defined = (name for line in lines for name in re.findall(r"(\w+) ?[({=]", line))
    if Path(path).stem in names or names.intersection(defined):
        yield from (_rewritten(path, lines, at) for at, line in enumerate(lines) if not COMMENT.match(line))


def _rewritten(path: str, lines: list[str], at: int) -> Iterator[tuple[str, str, str]]:
    for pattern, replacement, description in _REWRITES:
        if (wrong := re.sub(pattern, replacement, lines[at], count=1)) != lines[at]:
            yield path, f"{path}:{at + 1} {description}", "\n".join([*lines[:at], wrong, *lines[at + 1 :]])
