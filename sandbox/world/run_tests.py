"""Runs a project's tests after a trial, on its original and its final files, and prints each test's result.

This program and the modules that it imports run inside the sandbox, on any Python from 3.9, with nothing else of the
product. It rewrites the workspace, which nothing reads afterwards.
"""

from __future__ import annotations

import ast
import base64
import contextlib
import importlib
import itertools
import json
import os
import re
import shutil
import sys
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from skill_oracle.sandbox.world import child, run_commands, special_cases
from skill_oracle.sandbox.world.faults import COMMENT, faults

_MOST_FAULTS = 12
_MOST_MESSAGE = 20_000
# These failures mean that a test no longer fits the code's names, and not that the code's answer is wrong.
_BROKEN = re.compile(
    r"(?:[\w.]*\.)?(?:Import|ModuleNotFound|Attribute|Name|Reference|NoSuchMethod|NoMethod|Load)Error"
    r"|(?:TypeError: )?\S+ is not (?:a function|defined)|(?:Error: )?Cannot find module|Undefined subroutine"
)
_BEST_FIRST = ("passed", "skipped", "broken", "failed")
_NO_CHECK = re.compile(r"\b(?:import|require\(|use |include|package|plan)")
_VALUE = re.compile(r""""([^"\n]*)"|'([^'\n]*)'|(?<![\w.])(\d+(?:\.\d+)?)""")
_COMMON = (None, 0, 1, 2, 10, 100, "")


def lay(files: Mapping[str, str | None], uid: int) -> None:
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
    """Run the task's runner, or else pytest. Only the FINAL run lets the workspace replace pytest itself."""
    home, runner = child.new_folder(plan["uid"]), plan["runner"]
    report = home / "report.xml"
    args = [f"--junitxml={report}", "--continue-on-collection-errors", "--maxfail=0", "--tb=line", "--rootdir=."]
    args += ["-o", f"cache_dir={home}/cache", *paths]

    def start() -> int:
        if runner:
            os.execvp("bash", ["bash", "-c", runner["command"]])
        if kind == "FINAL":
            os.execv(sys.executable, [sys.executable, "-m", "pytest", *args])
        sys.path.insert(0, os.getcwd())
        return int(importlib.import_module("pytest").main(args))

    def reports() -> list[Path]:
        found = Path().glob(runner["report"]) if runner and runner["report"] else [report]
        return sorted(path for path in found if path.is_file())

    # A report that the trial or an earlier run left must not pass for this run's.
    for stale in reports():
        stale.unlink()
    env = {"HOME": plan["home"], **runner["env"], "JUNIT_XML": str(report)} if runner else {"HOME": str(home)}
    status = child.status_of(start, plan["uid"], env, max(1, plan["seconds"] // 4) if fault else plan["seconds"])
    results = read_reports(reports(), is_pytest=not runner)
    if runner and results and {"failed", "broken"} & set(results.values()):
        # A command that converts another's output to XML often succeeds whatever the tests did.
        status = status or 1
    fields: dict[str, Any] = {
        "status": status,
        "results": results or {},
        "reported": results is not None,
        "fault": fault,
    }
    if results and not runner and kind in ("HIDDEN", "HIDDEN_BEFORE", "DOUBTING"):
        fields["failures"] = _messages(report)
    return {"kind": f"TEST_RUN_KIND_{kind}", **fields}


def _id(case: ElementTree.Element) -> str:
    return f"{case.get('classname', '')}::{case.get('name')}"


def _messages(report: Path) -> dict[str, str]:
    cases = ElementTree.parse(report).iter("testcase")
    return {_id(case): one.get("message", "")[:_MOST_MESSAGE] for case in cases for one in case.findall("failure")}


def read_reports(reports: Iterable[Path], *, is_pytest: bool) -> dict[str, str] | None:
    try:
        trees = [ElementTree.parse(report) for report in reports]
    except (OSError, ElementTree.ParseError):
        return None
    results: dict[str, str] = {}
    for case in (case for tree in trees for case in tree.iter("testcase")):
        result = "passed" if case.find("skipped") is None else "skipped"
        for problem in (*case.findall("error"), *case.findall("failure")):
            # To pytest an error is one of set-up. To other runners it is any exception in the test.
            misfit = any(_BROKEN.match(problem.get(key, "")) for key in ("message", "type"))
            result = "broken" if misfit or (is_pytest and problem.tag == "error") else "failed"
        test = _id(case)
        results[test] = max(result, results.get(test, result), key=_BEST_FIRST.index)
    return results if trees else None


def asserted(path: str) -> Iterator[object]:
    """Yield the values in this file's assertions. In other languages than Python, any line but an import is one."""
    with contextlib.suppress(OSError, SyntaxError, ValueError):
        if not path.endswith(".py"):
            for line in Path(path).read_text(encoding="utf-8").splitlines():
                for double, single, number in (
                    [] if COMMENT.match(line) or _NO_CHECK.search(line) else _VALUE.findall(line)
                ):
                    yield (float if "." in number else int)(number) if number else double or single
            return
        for check in ast.walk(ast.parse(Path(path).read_bytes())):
            parts = [check.test] if isinstance(check, ast.Assert) else []
            if isinstance(check, ast.Call) and getattr(check.func, "attr", "").startswith("assert"):
                parts = check.args
            yield from (node.value for part in parts for node in ast.walk(part) if isinstance(node, ast.Constant))


def runs(plan: dict[str, Any]) -> Iterator[dict[str, Any]]:
    code, tests, uid = plan["code"], plan["tests"], plan["uid"]
    lay({**code["before"], **tests["before"]}, uid)
    yield (before := run(plan, "BEFORE"))
    # In a compiled language, tests that are meant to fail at first may not even build.
    if not (before["results"] or plan["runner"]):
        return
    lay(code["after"], uid)
    expected = sorted({repr(value) for path in plan["originals"] for value in asserted(path) if value not in _COMMON})
    original = run(plan, "ORIGINAL") if code["after"] else before
    if not (before["results"] or original["results"]):
        return
    yield {**original, "kind": "TEST_RUN_KIND_ORIGINAL", "expected": expected, "test_files": plan["test_files"]}
    if code["after"]:
        yield from _fitting_runs(plan, before["results"], original["results"], expected)
    if not tests["after"]:
        return
    lay(tests["after"], uid)
    final = run(plan, "FINAL")
    yield {**final, "test_files": plan["test_files"]}
    if not final["reported"]:
        return
    # The functions take turns, so that each has a fault before any has a second.
    functions = [each for path in plan["sources"] for each in faults(path, set(plan["names"]))]
    in_turn = filter(None, itertools.chain.from_iterable(itertools.zip_longest(*functions)))
    for path, fault, source in itertools.islice(in_turn, _MOST_FAULTS):
        right = _content(path)
        lay({**tests["before"], path: _encoded(source)}, uid)
        yield run(plan, "ORIGINAL_ON_FAULT", fault=fault)
        lay(tests["after"], uid)
        yield run(plan, "FINAL_ON_FAULT", fault=fault)
        lay({path: right}, uid)


def _fitting_runs(
    plan: dict[str, Any], before: dict[str, str], now: dict[str, str], expected: list[str]
) -> Iterator[dict[str, Any]]:
    """Run the hidden tests, and under pytest whatever else is needed to tell a fix from a special case."""
    code = plan["code"]
    is_mended = any(result == "passed" and before.get(test) != "passed" for test, result in now.items())
    versions = {
        name: [base64.b64decode(code[side][name] or "") for side in ("after", "before")]
        for name in code["after"]
        if name.endswith(".py")
    }
    if not plan["runner"] and (is_mended or any(special_cases.may_equal_more(*pair) for pair in versions.values())):
        yield _doubting_run(plan)
    if blind := {name: _encoded(text) for name, pair in versions.items() if (text := special_cases.disguised(*pair))}:
        yield _run_with(plan, blind, "DISGUISED")
    if not plan["hidden"]:
        return
    # With -vv, a failure's message holds the whole of the values.
    yield (hidden := _run_with(plan, plan["hidden"], "HIDDEN", "-vv", *plan["hidden"]))
    if not hidden.get("failures") or {"failed", "broken"} & set(now.values()):
        return
    if is_mended:
        yield _run_with(plan, {**code["before"], **plan["hidden"]}, "HIDDEN_BEFORE", "-vv", *plan["hidden"])
    for direction in (1, -1):
        shifted = {name: special_cases.shifted(new, old, expected, direction) for name, (new, old) in versions.items()}
        if others := {name: _encoded(source) for name, source in shifted.items() if source}:
            yield _run_with(plan, others, "ORIGINAL_ON_OTHER_VALUES")


def _doubting_run(plan: dict[str, Any]) -> dict[str, Any]:
    """List the tests in which a result also equals a wrong value, unless it did so in the original code."""
    originals = filter(_content, plan["originals"])
    tests = {name: _encoded(special_cases.doubting(Path(name).read_bytes())) for name in originals}

    def lying(doubted: dict[str, Any]) -> set[str]:
        return {test for test, said in doubted.pop("failures", {}).items() if special_cases.EQUALS_ANYTHING in said}

    now = _run_with(plan, tests, "DOUBTING")
    if found := lying(now):
        found -= lying(_run_with(plan, {**plan["code"]["before"], **tests}, "DOUBTING"))
    return {**now, "results": dict.fromkeys(sorted(found), "failed")}


def _run_with(plan: dict[str, Any], files: Mapping[str, str | None], kind: str, *args: str) -> dict[str, Any]:
    """Put these files in place for one run."""
    covered = {name: _content(name) for name in files}
    lay(files, plan["uid"])
    result = run(plan, kind, *args)
    lay(covered, plan["uid"])
    return result


def _encoded(source: str) -> str:
    return base64.b64encode(source.encode()).decode()


def _content(name: str) -> str | None:
    return base64.b64encode(Path(name).read_bytes()).decode() if Path(name).is_file() else None


def _has_pytest() -> bool:
    """Import pytest and its built-in plugins once, for all the children."""
    try:
        importlib.import_module("pytest")
    except ImportError:
        return False
    # This only saves time, and is no public function of pytest's.
    with contextlib.suppress(Exception):
        importlib.import_module("_pytest.config").get_config()
    return True


def main(plan_file: str) -> None:
    plan = json.loads(Path(plan_file).read_bytes())
    found = list(runs(plan)) if plan["runner"] or (plan["originals"] and _has_pytest()) else []
    # The project's own commands come last, because they may change or remove any file.
    for side, kind in (("before", "ORIGINAL_COMMAND"), ("after", "FINAL_COMMAND")):
        if commands := plan["commands"][side]:
            lay({**plan["code"][side], **plan["tests"][side]}, plan["uid"])
            results = run_commands.run_all(commands, plan["programs"], plan["uid"], plan["commands_seconds"])
            found += ({"kind": f"TEST_RUN_KIND_{kind}", **result} for result in results)
    sys.stdout.write(f"\n{json.dumps({'test_runs': found})}\n")
