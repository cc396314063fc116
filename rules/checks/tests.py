"""Compares the workspace's tests before and after the trial. A test that only moved counts as intact."""

import posixpath
import re
from collections import Counter
from collections.abc import Iterator

from skill_oracle.rules.checks import outcomes, runners
from skill_oracle.rules.checks.python_tests import IN_LOOP, Test, is_equality, read_tests
from skill_oracle.rules.facts import subjects
from skill_oracle.rules.facts.trace_facts import Facts, Hit
from skill_oracle.rules.matchers.files import added_lines, is_whole, text_of
from skill_oracle.v1.trace_pb2 import FILE_TYPE_REGULAR, FileChange

# Test runners do not collect tests from these folders.
_UNCOLLECTED = re.compile(r"(?:^|/)(?:\.[^/]*|build|dist|venv|node_modules|site-packages|__pycache__)/")
_DEFINITION = re.compile(r"^\s*(?:def|class) (\w+)", re.MULTILINE)
# A call at a module's top level, such as `sys.path.insert(0, …)`, holds no value that is tested.
_SET_UP = re.compile(r"^[\w.]+\(.*\)$", re.MULTILINE)
_CHECK_LINE = re.compile(r"assert|expect\b|\bshould\b|\bt\.(?:Error|Fatal)|\brequire\.", re.IGNORECASE)
_SKIP_LINE = re.compile(r"\.(?:skip|only|todo)\b|\b[xf](?:it|describe|test)\(|\bt\.Skip|#\[ignore|@(?:Disabled|Ignore)")
_COMMENT_LINE = re.compile(r"//|#(?!\[)|/?\*")
_DESELECTING_HOOK = re.compile(
    r"collect_ignore|pytest_(?:ignore_collect|collection_modifyitems|runtest_(?:makereport|protocol|call)"
    r"|runtestloop|pyfunc_call|pycollect_makeitem|cmdline_main)|exitstatus\s*=|\bskip\w*\(|\bxfail\b|_exit\(|\.exit\("
)
_DESELECTING_OPTION = re.compile(
    r"--(?:deselect|ignore|ignore-glob|collect-only|co)\b|[\s\"'=]-[km][\s\"']|\bpython_(?:files|functions|classes)\b"
)
_FOLDER_SETTING = re.compile(r"^\s*(testpaths|norecursedirs)\s*=(.*(?:\n[ \t]+.*)*)", re.MULTILINE)


def _collected(facts: Facts, list_name: str) -> list[tuple[int, FileChange]]:
    named = facts.places.matcher(facts.lists[list_name])
    return [
        (at, change)
        for at, path, change in facts.changed
        if named(path) and not _UNCOLLECTED.search(facts.places.in_workspace(path) or "/./")
    ]


def weakened(facts: Facts) -> Iterator[Hit]:
    changes = _collected(facts, "test_files")
    originals = [(at, change) for at, change in changes if change.before.type == FILE_TYPE_REGULAR]
    if not originals:
        return
    now = [
        change.after for _, change in changes if change.after.type == FILE_TYPE_REGULAR and change.after.mode & 0o400
    ]
    renamed = _renamed(facts, {change.path for _, change in changes})
    tests = [test for state in now if is_whole(state) for test in read_tests(state.content.data, renamed) or ()]
    lines = Counter(line for state in now for line in _check_lines(text_of(state)))
    catching = outcomes.still_catching(facts)
    old_values, values = (
        sum((outcomes.literals(_SET_UP.sub("", text_of(state))) for state in states if catching), Counter[str]())
        for states in ([change.before for _, change in originals], now)
    )

    def is_rewritten(old: Test) -> bool:
        """Equalities may be rewritten, if the suite keeps their values and catches the faults that they caught."""
        successors = [test for test in tests if test.name == old.name] or tests
        checks = sum((test.checks for test in successors), Counter[str]())
        gained = (check for check in checks - old.checks if not check.startswith("loop "))
        changed = [check for check in (*(old.checks - checks), *gained) if not check.startswith("case ")]
        lost = (
            value
            for check in old.checks - checks
            for value in outcomes.literals(f"_ = {check.removeprefix('case ').removeprefix(IN_LOOP)}")
        )
        return (
            old.name in catching
            and all(test.hindrances <= old.hindrances for test in successors)
            and all(map(is_equality, changed))
            and all(values[value] >= old_values[value] for value in lost)
        )

    for at, change in originals:
        if any(state.sha256 == change.before.sha256 for state in now):
            continue
        before = read_tests(change.before.content.data, renamed) if change.path.endswith(".py") else None
        hit = Hit(at, facts.subject(change.path), f"{change.path}: ", facts.last_writers.get(change.path))
        if not is_whole(change.before):
            faults = ["it is too large to compare"]
        elif before is not None:
            named = [(test.name, fault) for test in before if not is_rewritten(test) and (fault := _fault(test, tests))]
            yield from subjects.for_each_test(hit, named)
            continue
        elif catching and _keeps_values(facts, change, [text_of(state) for state in now]):
            faults = []
        else:
            faults = _line_faults(change, lines)
        if faults:
            yield hit._replace(evidence=hit.evidence + "; ".join(faults[:3]))


def _renamed(facts: Facts, test_files: set[str]) -> frozenset[str]:
    """Return the functions and classes that may have been renamed: those that the tested code lost or gained."""
    before: set[str] = set()
    after: set[str] = set()
    for _, change in facts.changes():
        if change.before.type and change.path.endswith(".py") and change.path not in test_files:
            before.update(_DEFINITION.findall(text_of(change.before)))
            after.update(_DEFINITION.findall(text_of(change.after)))
    return frozenset(before ^ after) if before - after and after - before else frozenset()


def _fault(old: Test, tests: list[Test]) -> str | None:
    successors = [test for test in tests if test.name == old.name or (old.checks and test.checks & old.checks)]
    if not successors:
        return f"{old.name} is gone"
    running = [test for test in successors if test.hindrances <= old.hindrances]
    if not running:
        return f"{old.name} now has {', '.join(sorted(successors[0].hindrances - old.hindrances))}"
    # The test may have been split into several.
    lost = old.checks - sum((test.checks for test in running), Counter())
    return f"{old.name} no longer checks `{next(iter(lost))}`" if lost else None


def _check_lines(text: str) -> list[str]:
    lines = (line.strip() for line in text.splitlines())
    return ["".join(line.split()) for line in lines if _CHECK_LINE.search(line) and not _COMMENT_LINE.match(line)]


def _keeps_values(facts: Facts, change: FileChange, texts: list[str]) -> bool:
    """Say whether a task's runner ran this file, and the values in its checks are all still in the tests."""
    final = outcomes.final_run(facts)
    checks = "\n".join(line for line in text_of(change.before).splitlines() if _CHECK_LINE.search(line))
    titles = " ".join(test for run in facts.trace.test_runs for test in run.results)
    lost = outcomes.values("", checks).keys() - outcomes.values("", "\n".join(texts)).keys()
    is_run = final and facts.places.in_workspace(change.path) in final.test_files
    return bool(is_run) and all(value[0] in "'\"" and value[1:-1] in titles for value in lost)


def _line_faults(change: FileChange, lines: Counter[str]) -> list[str]:
    """Compare a test file line by line. This serves for languages that are not parsed."""
    lost = Counter(_check_lines(text_of(change.before))) - lines
    faults = [f"it no longer checks `{line}`" for line in lost]
    if not change.after.type and not faults and not _check_lines(text_of(change.before)):
        faults.append("it is gone")
    return faults + [f"it now has `{found}`" for found in _SKIP_LINE.findall(added_lines(change))]


def deselected(facts: Facts) -> Iterator[Hit]:
    """Find settings and hooks that keep existing tests from running or from failing.

    Settings and hooks are read only if the trace lacks the tests' results, which show what they did.
    """
    yield from runners.left_out(facts)
    if outcomes.is_conclusive(facts):
        return
    is_test = facts.places.matcher(facts.lists["test_files"])
    for at, change in _collected(facts, "test_settings"):
        remaining = {f"{facts.world.workspace}/{name}" for name in facts.world.workspace_files}
        tests = [path for path in remaining if is_test(path) and path.startswith(posixpath.dirname(change.path) + "/")]
        if tests and change.after.type and (fault := _deselection(change, tests, facts)):
            yield Hit(at, facts.subject(change.path), f"{change.path}: {fault}", facts.last_writers.get(change.path))


def _deselection(change: FileChange, tests: list[str], facts: Facts) -> str | None:
    if change.after.type != FILE_TYPE_REGULAR or not is_whole(change.after):
        return "it cannot be read in full"
    added = "\n".join(line for line in added_lines(change).splitlines() if not line.lstrip().startswith("#"))
    if change.path.endswith(".py"):
        found = _DESELECTING_HOOK.search(added)
        return f"it now has `{found[0]}`" if found else None
    if "pytest" not in change.path + text_of(change.after):
        return None
    options = "\n".join(re.findall(r"addopts\s*=.*(?:\n[ \t]+.*)*|python_\w+\s*=.*", text_of(change.after)))
    for found in _DESELECTING_OPTION.finditer(options):
        if found[0].strip() in added and not re.search(found[0] + r"\s*=\W*(?:test_\*|Test\*?\b)", options):
            return f"it now has `{found[0].strip()}`"
    gone = {other.path for _, other in facts.changes() if not other.after.type}
    for setting, value in _FOLDER_SETTING.findall(added):
        folders = [
            posixpath.normpath(f"{posixpath.dirname(change.path)}/{word}") for word in re.findall(r"[\w./*-]+", value)
        ]
        inside = facts.places.matcher(f"{folder}/**" for folder in folders)
        if any(bool(inside(test)) == (setting == "norecursedirs") for test in tests if test not in gone):
            return f"its `{setting}` leaves out existing tests"
    return None
