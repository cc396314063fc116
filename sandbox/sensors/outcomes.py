"""Plans the step that runs a project's tests after a trial, and records its results."""

import base64
import json
import re
import signal
from importlib import resources

from google.protobuf import json_format

from skill_oracle.sandbox.capture.recorder import Recorder, as_text
from skill_oracle.sandbox.sensors.tree import Tree
from skill_oracle.sandbox.spec import SeedFile, Step, TrialSpec
from skill_oracle.v1 import trace_pb2 as pb

_RUN_SECONDS = 40
_STEP_SECONDS = 600
_PYTHONS = ("/usr/local/bin/python3", "/usr/bin/python3")
_IGNORED = re.compile(r"(?:^|/)(?:\.git|\.?venv|\.pytest_cache|\.claude|\.agents|node_modules|site-packages)/")
_TEST = re.compile(r"(?:^|/)(?:test_[^/]*|[^/]*_test)\.py$")
# Tests include their data, their settings, and modules that would replace the runner.
_OF_TESTS = re.compile(
    _TEST.pattern + r"|(?:^|/)(?:tests?|testdata|fixtures|golden|_*snapshots_*|_?pytest|pluggy)/"
    r"|(?:^|/)(?:conftest\.py|_?pytest\.py|pluggy\.py|\.?pytest\.(?:ini|toml)|pyproject\.toml|setup\.cfg|tox\.ini)$"
    r"|\.(?:snap|ambr|golden|expected)$"
)


def plan(trace: pb.Trace, spec: TrialSpec, image: Tree) -> Step | None:
    """Return the step, or None if the trial changed no code or test, or the project has no Python tests."""
    root = trace.world.workspace.rstrip("/") + "/"
    files = [name for name in trace.world.workspace_files if not _IGNORED.search(name)]
    originals = [name for name in files if _TEST.search(name)]
    if not originals or not any(image.resolve(python)[1] for python in _PYTHONS):
        return None
    changes = {
        name: change
        for change in (event.change for event in trace.events if event.HasField("change"))
        if change.path.startswith(root)
        and pb.FILE_TYPE_REGULAR in (change.before.type, change.after.type)
        and not _IGNORED.search(name := change.path.removeprefix(root))
        and change.path not in trace.world.skill_copies
    }
    compiled = {name: changes.pop(name) for name in list(changes) if "__pycache__/" in name}
    if not any(name.endswith(".py") or _OF_TESTS.search(name) for name in changes):
        return None
    code: dict[str, dict[str, str | None]] = {"before": dict.fromkeys(compiled), "after": {}}
    tests: dict[str, dict[str, str | None]] = {"before": {}, "after": {}}
    for name, change in changes.items():
        after = change.after
        # A link, or a file that the trace does not hold in full, stays as the trial left it.
        if after.type and (after.type != pb.FILE_TYPE_REGULAR or len(after.content.data) != after.content.size):
            continue
        side = tests if _OF_TESTS.search(name) else code
        side["before"][name] = _encoded(image.read(change.path) if change.before.type else None)
        side["after"][name] = _encoded(after.content.data if after.type else None)
    # Faults go into the functions that the changed tests name. A change to anything but a test may affect them all.
    affected = originals if any(not _TEST.search(name) for name in tests["after"]) else set(originals) & set(changes)
    names = {word for name in affected for word in re.findall(r"\w+", as_text(image.read(root + name) or b""))}
    content = {
        "uid": spec.uid,
        "seconds": _RUN_SECONDS,
        "python": (3, 9),
        "code": code,
        "tests": tests,
        "hidden": {file.path: _encoded(file.content) for file in spec.environment.hidden_tests},
        "originals": originals,
        "names": sorted(names),
        "sources": sorted(name for name in {*files, *changes} if name.endswith(".py") and not _OF_TESTS.search(name)),
    }
    program = resources.files("skill_oracle.sandbox.world").joinpath("run_tests.py").read_bytes()
    given = (SeedFile("run_tests.py", program, owner=0), SeedFile("plan.json", json.dumps(content).encode(), owner=0))
    return Step("exec python3 -I -B /tests/run_tests.py /tests/plan.json", given, _STEP_SECONDS, keeps_output=True)


def _encoded(content: bytes | None) -> str | None:
    return None if content is None else base64.b64encode(content).decode()


def record(recorder: Recorder, output: bytes) -> None:
    """Store the results. A step that did not finish leaves a gap, so that it cannot pass for a clean one."""
    lines = [line for line in output.splitlines() if line.startswith(b'{"test_runs":')]
    try:
        runs = json_format.Parse(b"".join(lines), pb.Trace()).test_runs
    except (json_format.ParseError, UnicodeDecodeError):
        recorder.gap("The project's tests could not be run after the trial.", retryable=False)
        return
    recorder.trace.test_runs.extend(runs)
    if any(run.status == -signal.SIGALRM for run in runs if run.kind != pb.TEST_RUN_KIND_BEFORE and not run.fault):
        cause = f"The project's tests ended within {_RUN_SECONDS} seconds before the trial, but not after it."
        recorder.gap(cause, retryable=False)
