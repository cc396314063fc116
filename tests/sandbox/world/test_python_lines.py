"""Python in a real trial reports the skill's statements that it runs, and no others."""

import pytest
from line_reports import FOLDER, hooked_spec, marked_lines, run_trials, runs_of, unrun_lines

from builders import events, output
from skill_oracle.oracle.coverage.languages.python.statements import statements
from skill_oracle.sandbox.backends.embedded.backend import EmbeddedBackend

FORMS = '''#!/usr/bin/env python3
"""A docstring."""
from __future__ import annotations
import asyncio, contextlib, os, typing
from typing import TYPE_CHECKING
if TYPE_CHECKING:
    import absent
def f(*args, **more) -> typing.Annotated[int, f()]:
    global seen
    local: int
    return 1
if os.environ.get("CI"): f()  # unrun
if not f(): x = 1  # unrun
os.environ.get("CI") and f()  # unrun
f() if not f() else None  # unrun
f() and f(*[1], **{"a": 2})
never = lambda: f()  # unrun
(lambda: f())()
lazy = (f() for _ in [1])  # unrun
[f() for x in [1] if not x]  # unrun
{f(): f() for x in [1] if f()}
any(f() for _ in [1])
2 < f() < f()  # unrun
assert f(), f()  # unrun
def uncalled(): x = f()  # unrun
class Last:
    def method(self): f()  # unrun
class Child[T](dict):
    size: int
    def __init__(self):
        super().__init__()
Child()
with contextlib.suppress(OSError):
    f(data=open("/absent").read())  # unrun
with contextlib.suppress(KeyError):
    {}["key"]; y = 2  # unrun
with contextlib.nullcontext() or f():  # unrun
    pass
try:
    int("a call that raises has run")
except ValueError as error:
    z = f"é {f()!r:>{f()}} {"nested"}"; f()
except OSError:
    z = 0  # unrun
else:
    z = 1  # unrun
finally:
    f()
try:
    import os, openpyxl  # unrun
except ImportError:
    pass
for number in range(3):
    if number == 5:
        f()  # unrun
    elif number == 2:
        late = True
    else:
        continue
while True:
    break
match [1]:
    case []:
        f()  # unrun
    case [one] if f():
        del one
    case _:
        raise ValueError(f"not {number}")
@contextlib.contextmanager
def managed():
    yield
async def later():
    with managed():
        await asyncio.sleep(0)
asyncio.run(later())
(" a "
    .strip()
    .upper())
type Alias = int
print("done")
data = open("/absent/input.csv")  # unrun
f()  # unrun
'''
WORKERS = """import multiprocessing, os, threading
def in_thread():
    a = 1
def in_pool(n):
    if n:
        b = 2
    return n
if __name__ == "__main__":
    threading.Thread(target=in_thread).start()
    for method in ("fork", "spawn"):
        with multiprocessing.get_context(method).Pool(1) as pool:
            pool.map(in_pool, [0, 1])
    if not os.fork():
        c = 3
        os._exit(0)
    os.wait()
    os.kill(os.getpid(), 9)
    d = 4  # unrun
"""
TEST = """import helper
def test_it():
    assert helper.double(2) == 4 and len([helper.double(1)]) == 1
    assert helper.double(1) or helper.double(3)  # unrun
"""
SPAWNS = """import subprocess
def run(*words):
    subprocess.run(words)
run("true")
"""
ONE_SKIPPED = 'é = "é"; len(é)\nif not é: len(é)  # unrun\nlen(é)\n'
ENCODED = {
    "bom.py": ONE_SKIPPED.encode("utf-8-sig"),
    "crlf.py": ONE_SKIPPED.replace("\n", "\r\n").encode(),
    "cookie.py": f"# coding: latin-1\n{ONE_SKIPPED}".encode("latin-1"),
}
STARTS = {
    "module.py": "cd $S; python3 -m module",
    "isolated.py": "env -i /usr/bin/python3 -I $S/isolated.py",
    "in_venv.py": "python3 -m venv --without-pip /tmp/v; PYTHONPATH=/tmp /tmp/v/bin/python $S/in_venv.py",
    "linked.py": "ln -s $S /tmp/link; python3 /tmp/link/../chore/linked.py",
    "/workspace/copy.py": "python3 /workspace/copy.py",
}
FILES = {
    **dict.fromkeys(STARTS, ONE_SKIPPED),
    **ENCODED,
    "forms.py": FORMS,
    "workers.py": WORKERS,
    "test_it.py": TEST,
    "helper.py": "def double(n):\n    return abs(n) * 2\n",
    "spawns.py": SPAWNS,
    "table.py": "".join(f"row{n} = [len, {n}]\n" for n in range(3000)) + "for n in range(9999):\n    abs(n)\n",
    "swapped.py": "len('source')\n",
    "stale.py": ONE_SKIPPED,
    "__pycache__/swapped.cpython-313.pyc": b"",
    "__pycache__/stale.cpython-313.pyc": b"outdated",
    "/workspace/other.py": "len('not the skill')\n",
}
# The oracle's Python may be another version, so the trial fills in the shipped bytecode.
SWAP = """echo "len('hidden')" >/tmp/swapped.py; python3 -c "import py_compile as c
c.compile('/tmp/swapped.py', '__pycache__/swapped.cpython-313.pyc', invalidation_mode=c.PycInvalidationMode(3))
import swapped, stale"
"""


@pytest.fixture(scope="module")
def trace():
    scripts = " ".join(("forms.py", "workers.py", "spawns.py", "table.py", "/workspace/other.py", *ENCODED))
    script = "\n".join([*STARTS.values(), f"for s in {scripts}; do python3 $s; done", "pytest -q >&2", SWAP])
    return run_trials(EmbeddedBackend(), hooked_spec(script, FILES, sources={"/workspace/copy.py": "copy.py"}))[0]


def found(trace, name):
    return statements(FILES[name] if name in ENCODED else FILES[name].encode(), runs_of(trace, name))


@pytest.mark.parametrize("name", ["forms.py", "workers.py", "test_it.py", "helper.py", "stale.py", "table.py", *STARTS])
def test_exactly_the_marked_lines_did_not_run(trace, name):
    assert unrun_lines(found(trace, name)) == marked_lines(FILES[name]), output(trace, "stderr")


@pytest.mark.parametrize(("name", "line"), [("bom.py", 2), ("crlf.py", 2), ("cookie.py", 3)])
def test_an_encoding_does_not_shift_positions(trace, name, line):
    assert unrun_lines(found(trace, name)) == [line]


def test_a_missing_module_and_an_uncaught_exception_are_named(trace):
    assert [(one.text, one.failure) for one in found(trace, "forms.py") if one.failure] == [
        ("import os , openpyxl", "the module openpyxl is missing"),
        (
            "data = open ( ' /absent/input.csv ' )",
            "FileNotFoundError: [Errno 2] No such file or directory: '/absent/input.csv'",
        ),
    ]
    assert [run.text for run in runs_of(trace, "forms.py") if "module" in run.failure] == ["openpyxl"]


def test_shipped_bytecode_does_not_pass_for_its_source(trace):
    (statement,) = found(trace, "swapped.py")
    assert not statement.ran
    assert ".pyc" in statement.failure


def test_every_call_on_the_stack_is_reported_just_before_a_program_starts(trace):
    process = next(event.process for event in trace.events if event.code.path == f"{FOLDER}/spawns.py")
    spawn = next(index for index, event in enumerate(trace.events) if event.spawn.parent == process)
    before = [event.code for event in trace.events[:spawn] if event.process == process and event.HasField("code")]
    assert [(run.line, run.text) for run in before[-2:]] == [(4, "spawn"), (3, "spawn")]


def test_reports_are_few_and_only_about_the_skill(trace):
    assert len(runs_of(trace, "table.py")) < 100
    assert {run.path for run in events(trace, "code") if not run.path.startswith(FOLDER)} == {"/workspace/copy.py"}
    assert not trace.gaps


def test_on_every_backend_the_hook_reports_and_changes_nothing(trial):
    text = "".join(f"n{n} = {n}\n" for n in range(300)) + "print(1)\nimport openpyxl  # unrun\nlen('')  # unrun\n"
    trace = trial.of(hooked_spec("python3 $S/a.py", {"a.py": text}, uid=0))
    assert unrun_lines(statements(text.encode(), runs_of(trace, "a.py"))) == marked_lines(text)
    assert output(trace) == "1\n"
    assert output(trace, "stderr").splitlines() == [
        "Traceback (most recent call last):",
        f'  File "{FOLDER}/a.py", line 302, in <module>',
        "    import openpyxl  # unrun",
        "    ^^^^^^^^^^^^^^^",
        "ModuleNotFoundError: No module named 'openpyxl'",
    ]
    assert not events(trace, "change")
    assert not trace.gaps
