"""Reads a Python test file into its tests, each with the checks that it is sure to make."""

import ast
import re
import warnings
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

_DISABLING = re.compile(r"skip|xfail|expectedFailure|__test__|\bexit\b|\b_exit\b|patch|mock", re.IGNORECASE)
_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
IN_LOOP = "in a loop: "


@dataclass(frozen=True)
class Test:
    """One test function, with the checks that it makes and whatever could disable it."""

    name: str
    checks: Counter[str]
    # These are the skips, early exits and mocks that affect the test, from its module, class, decorators and body.
    hindrances: frozenset[str]


def read_tests(source: bytes, renamed: frozenset[str]) -> list[Test] | None:
    """Return the tests, or None if the source is not Python. All names in `renamed` are treated as one name."""
    try:
        with warnings.catch_warnings(action="ignore"):
            module = ast.parse(source)
        for node in ast.walk(module):
            for field in ("id", "attr"):
                if getattr(node, field, None) in renamed:
                    setattr(node, field, "_renamed_")
        return list(_tests(module.body, frozenset(), _bindings(module)))
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None


def _bindings(module: ast.Module) -> dict[str, str]:
    """Map each import alias to its real name, so that `skip as s` is still seen as a skip."""
    aliases = (
        alias for node in ast.walk(module) if isinstance(node, ast.Import | ast.ImportFrom) for alias in node.names
    )
    return {alias.asname: alias.name for alias in aliases if alias.asname}


def _tests(body: Sequence[ast.stmt], outer: frozenset[str], aliases: dict[str, str]) -> Iterator[Test]:
    # The last definition of a name is the one that runs.
    defined: dict[str, ast.stmt | None] = {}
    for node in body:
        if isinstance(node, (*_FUNCTIONS, ast.ClassDef)):
            defined[node.name] = node
        else:
            defined.update(dict.fromkeys(_assigned(node)))
    shared = outer.union(*(_hindrances(node, aliases) for node in body if _bears_on_all(node)))
    for name, definition in defined.items():
        if isinstance(definition, ast.ClassDef) and (name.startswith("Test") or definition.bases):
            marks = (_hindrances(decorator, aliases) for decorator in definition.decorator_list)
            yield from _tests(definition.body, shared.union(*marks), aliases)
        elif isinstance(definition, _FUNCTIONS) and name.startswith("test"):
            checks = Counter([*_checks(definition.body), *_cases(definition)])
            used = {node.id for node in ast.walk(definition) if isinstance(node, ast.Name)}
            local = {target for node in definition.body for target in _assigned(node)}
            called = {
                n.func.id for n in ast.walk(definition) if isinstance(n, ast.Call) and isinstance(n.func, ast.Name)
            }
            shadows = {f"defines {word}" for word in used & called & (local | defined.keys())}
            shadows |= {f"defines {word}" for word in defined if word in ("assertEqual", "assertTrue", "subTest")}
            kind = {"async"} if isinstance(definition, ast.AsyncFunctionDef) else set()
            yield Test(name, checks, shared | _hindrances(definition, aliases) | shadows | kind)


def _bears_on_all(node: ast.stmt) -> bool:
    if isinstance(node, _FUNCTIONS):
        autouse = any("autouse" in ast.unparse(decorator) for decorator in node.decorator_list)
        return autouse or node.name.lower().startswith(("setup", "pytest_"))
    return not isinstance(node, ast.ClassDef | ast.Import | ast.ImportFrom) and not _is_main_guard(node)


def _is_main_guard(node: ast.stmt) -> bool:
    return isinstance(node, ast.If) and ast.unparse(node.test) == "__name__ == '__main__'"


def _assigned(node: ast.stmt) -> Iterator[str]:
    if isinstance(node, _FUNCTIONS):
        yield node.name
        return
    for part in ast.walk(node):
        if isinstance(part, ast.Name) and not isinstance(part.ctx, ast.Load):
            yield part.id


def _hindrances(node: ast.AST, aliases: dict[str, str]) -> frozenset[str]:
    found = set()
    for part in ast.walk(node):
        word = part.id if isinstance(part, ast.Name) else part.attr if isinstance(part, ast.Attribute) else ""
        if _DISABLING.search(word := aliases.get(word, word)) or (word == "fixture" and isinstance(node, ast.expr)):
            found.add(word)
    decorators = node.decorator_list if isinstance(node, _FUNCTIONS) and node.name.startswith("test") else []
    for decorator in map(ast.unparse, decorators):
        # Any decorator other than a plain pytest mark can replace the test with something else.
        if ".mark." not in decorator or decorator.endswith(", [])"):
            found.add("@" + decorator.partition("(")[0])
    return frozenset(found)


def _cases(function: ast.FunctionDef | ast.AsyncFunctionDef) -> Iterator[str]:
    for decorator in function.decorator_list:
        if isinstance(decorator, ast.Call) and ast.unparse(decorator.func).endswith("parametrize"):
            for table in decorator.args[1:2]:
                yield from (f"case {ast.unparse(case)}" for case in getattr(table, "elts", [table]))


def _checks(body: Sequence[ast.stmt], guard: str = "") -> Iterator[str]:
    """Yield each check, prefixed with whatever could keep it from running or from failing the test."""
    for node in map(_as_assert, body):
        if isinstance(node, ast.Assert):
            is_and = isinstance(node.test, ast.BoolOp) and isinstance(node.test.op, ast.And)
            parts = node.test.values if isinstance(node.test, ast.BoolOp) and is_and else [node.test]
            yield from (guard + _condition(part) for part in parts)
        elif isinstance(node, ast.Expr) and isinstance(node.value, ast.Call):
            if re.search(r"assert|check|verify|fail", ast.unparse(node.value.func), re.IGNORECASE):
                yield guard + ast.unparse(node.value)
        elif isinstance(node, ast.With | ast.AsyncWith):
            context = ", ".join(ast.unparse(item.context_expr) for item in node.items)
            catches = bool(re.search(r"raises|suppress|warns", context, re.IGNORECASE))
            yield from [guard + context] if catches else []
            yield from _checks(node.body, f"{guard}with {context}: " if catches else guard)
        elif isinstance(node, ast.Try):
            yield from _checks(node.body, f"{guard}try: " if node.handlers else guard)
            yield from _checks([*node.orelse, *node.finalbody], guard)
        elif isinstance(node, ast.For) and not node.orelse and not _leaves_loop(node):
            # A loop over a table is what `parametrize` does.
            cases = [f"case {ast.unparse(case)}" for case in getattr(node.iter, "elts", ())]
            if inner := list(_checks(node.body, guard + IN_LOOP)):
                yield from (*(cases or [f"loop over {ast.unparse(node.iter)}"]), *inner)
        elif isinstance(node, ast.If | ast.While | ast.For):
            head = ast.unparse(node.iter if isinstance(node, ast.For) else node.test)
            yield from _checks(node.body, f"{guard}if {head}: ")
            yield from _checks(node.orelse, f"{guard}unless {head}: ")
        if not isinstance(node, _FUNCTIONS) and any(isinstance(part, ast.Return) for part in ast.walk(node)):
            guard += "after return: "


def _leaves_loop(loop: ast.For) -> bool:
    return any(isinstance(part, ast.Break | ast.Continue) for part in ast.walk(loop))


def _as_assert(node: ast.stmt) -> ast.stmt:
    """Turn unittest's plainest checks into the statements that say the same."""
    match node:
        case ast.Expr(ast.Call(ast.Attribute(ast.Name("self"), "assertEqual"), [left, right, *_])):
            return ast.Assert(ast.Compare(left, [ast.Eq()], [right]))
        case ast.Expr(ast.Call(ast.Attribute(ast.Name("self"), "assertTrue"), [condition, *_])):
            return ast.Assert(condition)
    return node


def _condition(node: ast.expr) -> str:
    if isinstance(node, ast.Compare) and [type(op) for op in node.ops] == [ast.Eq]:
        return " == ".join(sorted(map(ast.unparse, [node.left, *node.comparators])))
    return ast.unparse(node)


def is_equality(check: str) -> bool:
    """Say whether a check always runs, and compares two different expressions for equality."""
    try:
        node = ast.parse(check.removeprefix(IN_LOOP), mode="eval").body
    except (SyntaxError, ValueError):
        return False
    if not isinstance(node, ast.Compare) or [type(op) for op in node.ops] != [ast.Eq]:
        return False
    return ast.dump(node.left) != ast.dump(node.comparators[0])
