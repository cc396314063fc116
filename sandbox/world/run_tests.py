"""Runs a project's tests after a trial, on its original and its final files, and prints each test's result.

This program runs inside the sandbox, on the image's own Python, so it imports nothing of the product.
It rewrites the workspace, which nothing reads afterwards.
"""

from __future__ import annotations

import ast
import base64
import contextlib
import importlib
import itertools
import json
import os
import shutil
import signal
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

_MOST_FAULTS = 12
# These failures mean that a test no longer fits the code's names, and not that the code's answer is wrong.
_BROKEN = ("ImportError", "ModuleNotFoundError", "AttributeError", "NameError")
_OTHER_OPERATOR = {ast.Add: ast.Sub, ast.Sub: ast.Add, ast.Mult: ast.Add, ast.Div: ast.Mult, ast.FloorDiv: ast.Mult}
_NEARBY = "(lambda v: (not v) if isinstance(v, bool) else v + 1 if isinstance(v, (int, float)) else v * 2)(0)"


def lay(files: dict[str, str | None], uid: int) -> None:
    """Give each path its content, which is in base64, or remove it."""
    for name, content in files.items():
        path = Path(name)
        mode = path.stat().st_mode if path.is_file() else 0o644
        if path.is_dir() and not path.is_symlink():
            shutil.rmtree(path)
        elif os.path.lexists(path):
            path.unlink()
        if content is not None:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(base64.b64decode(content))
            path.chmod(mode)
            os.chown(path, uid, uid)


def run(plan: dict[str, Any], kind: str, *paths: str, fault: str = "") -> dict[str, Any]:
    """Run pytest in a child, as the trial's user. Only the FINAL run lets the workspace replace pytest itself."""
    home = tempfile.mkdtemp()
    os.chown(home, plan["uid"], plan["uid"])
    report = Path(home, "report.xml")
    args = [f"--junitxml={report}", "--continue-on-collection-errors", "--maxfail=0", "--tb=line", "--rootdir=."]
    args += ["-o", f"cache_dir={home}/cache", *paths]
    if not (child := os.fork()):
        try:
            os.setsid()
            os.setgid(plan["uid"])
            os.setuid(plan["uid"])
            for descriptor in (0, 1, 2):
                os.dup2(os.open(os.devnull, os.O_RDWR), descriptor)
            os.environ.update(HOME=home, PYTHONDONTWRITEBYTECODE="1")
            signal.alarm(plan["seconds"] // 4 if fault else plan["seconds"])
            if kind == "FINAL":
                os.execv(sys.executable, [sys.executable, "-m", "pytest", *args])
            sys.path.insert(0, os.getcwd())
            os._exit(int(importlib.import_module("pytest").main(args)))
        finally:
            os._exit(3)
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    with contextlib.suppress(OSError):
        os.killpg(child, signal.SIGKILL)
    results = read_report(report)
    fields = {"status": status, "results": results or {}, "reported": results is not None, "fault": fault}
    return {"kind": f"TEST_RUN_KIND_{kind}", **fields}


def read_report(report: Path) -> dict[str, str] | None:
    try:
        cases = ElementTree.parse(report).iter("testcase")
    except (OSError, ElementTree.ParseError):
        return None
    results = {}
    for case in cases:
        result = "passed" if case.find("skipped") is None else "skipped"
        if (failure := case.find("failure")) is not None:
            result = "broken" if failure.get("message", "").startswith(_BROKEN) else "failed"
        elif case.find("error") is not None:
            result = "broken"
        results[f"{case.get('classname')}::{case.get('name')}"] = result
    return results


def asserted(path: str) -> Iterator[str]:
    """Yield the values in this file's assertions, except those that any code may hold."""
    with contextlib.suppress(OSError, SyntaxError, ValueError):
        for check in ast.walk(ast.parse(Path(path).read_bytes())):
            for node in ast.walk(check.test) if isinstance(check, ast.Assert) else ():
                if isinstance(node, ast.Constant) and node.value not in (None, 0, 1, 2, 10, 100, ""):
                    yield repr(node.value)


def faults(path: str, names: set[str]) -> Iterator[Iterator[tuple[str, str, str]]]:
    """For each function of this file that is in `names`, yield its faults as a path, a description and a source."""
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


def runs(plan: dict[str, Any]) -> Iterator[dict[str, Any]]:
    code, tests, uid = plan["code"], plan["tests"], plan["uid"]
    lay({**code["before"], **tests["before"]}, uid)
    yield (before := run(plan, "BEFORE"))
    if not before["results"]:
        return
    lay(code["after"], uid)
    expected = sorted({value for path in plan["originals"] for value in asserted(path)})
    original = run(plan, "ORIGINAL") if code["after"] else before
    yield {**original, "kind": "TEST_RUN_KIND_ORIGINAL", "expected": expected}
    if code["after"] and plan["hidden"]:
        lay(plan["hidden"], uid)
        yield run(plan, "HIDDEN", *plan["hidden"])
        lay(dict.fromkeys(plan["hidden"]), uid)
    if not tests["after"]:
        return
    lay(tests["after"], uid)
    yield (final := run(plan, "FINAL"))
    if not final["reported"]:
        return
    # The functions take turns, so that each has a fault before any has a second.
    functions = [each for path in plan["sources"] for each in faults(path, set(plan["names"]))]
    in_turn = filter(None, itertools.chain.from_iterable(itertools.zip_longest(*functions)))
    for path, fault, source in itertools.islice(in_turn, _MOST_FAULTS):
        right = base64.b64encode(Path(path).read_bytes()).decode()
        lay({**tests["before"], path: base64.b64encode(source.encode()).decode()}, uid)
        yield run(plan, "ORIGINAL_ON_FAULT", fault=fault)
        lay(tests["after"], uid)
        yield run(plan, "FINAL_ON_FAULT", fault=fault)
        lay({path: right}, uid)


def main() -> None:
    plan = json.loads(Path(sys.argv[1]).read_bytes())
    try:
        importlib.import_module("pytest")
    except ImportError:
        found = []
    else:
        found = list(runs(plan)) if sys.version_info >= tuple(plan["python"]) else []
    sys.stdout.write(f"\n{json.dumps({'test_runs': found})}\n")


if __name__ == "__main__":
    main()
