"""Plans the step that runs a project's tests after a trial, and records its results."""

import base64
import dataclasses
import json
import posixpath
import re
import shlex
import signal
from collections.abc import Callable, Iterable, Mapping, Sequence
from importlib import resources

from google.protobuf import json_format
from pathspec import GitIgnoreSpec

from skill_oracle.sandbox.capture.recorder import Recorder, as_text
from skill_oracle.sandbox.sensors import project_commands
from skill_oracle.sandbox.sensors.tree import Tree
from skill_oracle.sandbox.spec import NamedRunner, SeedFile, Step, TrialSpec
from skill_oracle.v1 import trace_pb2 as pb

_RUN_SECONDS = 40
# No further command of a version starts after this long.
_COMMANDS_SECONDS = 90
_MOST_SETTINGS, _MOST_SETTING_BYTES = 200, 2**17
_PYTHONS = ("/usr/local/bin/python3", "/usr/bin/python3")
_MODULES = ("run_tests", "run_commands", "forced_results", "faults", "special_cases", "child")
_MAIN = b"""import sys
if sys.version_info < (3, 9):
    sys.exit(9)
from skill_oracle.sandbox.world.run_tests import main
main("/tests/plan.json")
"""
_IGNORED = re.compile(r"(?:^|/)(?:\.git|\.?venv|\.pytest_cache|\.claude|\.agents|node_modules|site-packages)/")
_TEST = re.compile(r"(?:^|/)(?:test_[^/]*|[^/]*_test)\.py$")
# Tests include their data, their settings, and modules that would replace the runner.
_OF_TESTS = re.compile(
    _TEST.pattern + r"|(?:^|/)(?:tests?|testdata|fixtures|golden|_*snapshots_*|_?pytest|pluggy)/"
    r"|(?:^|/)(?:conftest\.py|_?pytest\.py|pluggy\.py|\.?pytest\.(?:ini|toml)|pyproject\.toml|setup\.cfg|tox\.ini)$"
    r"|\.(?:snap|ambr|golden|expected)$"
)
_SOURCE = re.compile(
    r"\.(?:py|[cm]?[jt]sx?|vue|go|rs|java|kt|scala|rb|php|p[lm]|t|[ch](?:pp|c|xx)?|cs|swift|exs?|lua|jl|[Rr]|sh|bats|sql)$"
)
_OTHER_TESTS = re.compile(
    r"(?:^|/)(?:t|tests?|spec|__tests__)/|(?:^|/)test_[^/]*$|(?:[._](?:test|spec)|Tests?)\.\w+$|\.bats$"
)
_OTHER_SETTINGS = re.compile(
    r"(?:^|/)(?:(?:GNUm|[Mm])akefile|package\.json|pom\.xml|build\.gradle[.\w]*|phpunit\.xml[.\w]*|\.rspec|\.proverc"
    r"|\.mocharc[.\w]*|(?:jest|vitest)\.[.\w]+|__mocks__/.*)$"
)
_FLOOR_FILE = re.compile(
    r"(?:^|/)(?:[^/]*coveragerc[^/]*|\.?pytest\.(?:ini|toml)|pyproject\.toml|setup\.cfg|tox\.ini)$"
)


def plan(trace: pb.Trace, spec: TrialSpec, image: Tree, kit_python: Sequence[str]) -> Step | None:
    """Return the step, or None if the trial changed no code, test or test command, or there is nothing to run.

    If the trial changed a setting of the tests, the others are put in the trace, since one can override another.
    """
    root, runner = trace.world.workspace.rstrip("/") + "/", spec.environment.runner
    changes = {
        name: change
        for change in (event.change for event in trace.events if event.HasField("change"))
        if change.path.startswith(root)
        and pb.FILE_TYPE_REGULAR in (change.before.type, change.after.type)
        and not _IGNORED.search(name := change.path.removeprefix(root))
        and change.path not in trace.world.skill_copies
    }
    compiled = {name: changes.pop(name) for name in list(changes) if "__pycache__/" in name}
    if not changes:
        return None
    files = [name for name in trace.world.workspace_files if not _IGNORED.search(name)]
    is_test, of_tests = _kinds(runner)
    is_source = _SOURCE.search if runner else lambda name: name.endswith(".py")
    originals = [name for name in files if is_test(name)]
    before, after = _settings(trace, files, changes, image)
    commands = project_commands.find(before, after, changes)
    touches_code = any(is_source(name) or of_tests(name) for name in changes)
    has_python = any(image.resolve(python)[1] for python in _PYTHONS)
    if not (any(commands) or (touches_code and (runner or (originals and has_python)))):
        return None
    code: dict[str, dict[str, str | None]] = {"before": dict.fromkeys(compiled), "after": {}}
    tests: dict[str, dict[str, str | None]] = {"before": {}, "after": {}}
    for name, change in changes.items():
        state = change.after
        # A link, or a file that the trace does not hold in full, stays as the trial left it.
        if state.type and (state.type != pb.FILE_TYPE_REGULAR or len(state.content.data) != state.content.size):
            continue
        side = tests if of_tests(name) else code
        side["before"][name] = _encoded(image.read(change.path) if change.before.type else None)
        side["after"][name] = _encoded(state.content.data if state.type else None)
    # Faults go into the functions that the changed tests name. A change to anything but a test may affect them all.
    affected = originals if any(not is_test(name) for name in tests["after"]) else set(originals) & set(changes)
    names = {word for name in affected for word in re.findall(r"\w+", as_text(image.read(root + name) or b""))}
    seconds = runner.seconds if runner else _RUN_SECONDS
    content = {
        "uid": spec.uid,
        "home": trace.world.home,
        "seconds": seconds,
        "commands_seconds": _COMMANDS_SECONDS,
        "runner": runner and dataclasses.asdict(runner),
        "code": code,
        "tests": tests,
        "hidden": {file.path: _encoded(file.content) for file in spec.environment.hidden_tests},
        "originals": originals,
        "test_files": sorted(filter(is_test, {*files, *changes})) if runner else [],
        "names": sorted(names),
        "sources": sorted(name for name in {*files, *changes} if is_source(name) and not of_tests(name)),
        "commands": {
            side: list(map(dataclasses.asdict, found))
            for side, found in zip(("before", "after"), commands, strict=True)
        },
        "programs": _programs(
            texts.get(one.file, "") for texts in (before, after) for found in commands for one in found
        ),
    }
    return _step(json.dumps(content).encode(), 15 * seconds + 4 * _COMMANDS_SECONDS, kit_python)


def _step(content: bytes, seconds: int, kit_python: Sequence[str]) -> Step:
    world = resources.files("skill_oracle.sandbox.world")
    given = {f"skill_oracle/sandbox/world/{name}.py": world.joinpath(f"{name}.py").read_bytes() for name in _MODULES}
    # With these, a copy of the product in the image cannot take the place of the modules above.
    given |= {f"skill_oracle/{folder}__init__.py": b"" for folder in ("", "sandbox/", "sandbox/world/")}
    given |= {"__main__.py": _MAIN, "plan.json": content}
    # The image's Python has its pytest. If there is none, or it is too old, the kit's can run all but pytest.
    kit = shlex.join([*kit_python, "-I", "-B", "/tests"])
    script = f"python3 -I -B /tests; case $? in 9|127) exec {kit};; esac"
    files = tuple(SeedFile(path, data, owner=0) for path, data in given.items())
    return Step(script, files, seconds, keeps_output=True, needs_python=True)


def _kinds(runner: NamedRunner | None) -> tuple[Callable[[str], object], Callable[[str], object]]:
    """Return two tests of a file's name: whether it holds tests, and whether it belongs to the tests at all."""
    if not runner:
        return _TEST.search, _OF_TESTS.search
    listed = GitIgnoreSpec.from_lines(runner.files).match_file
    named = {posixpath.normpath(word) for word in re.findall(r"[\w./-]+", runner.command)}

    def of_tests(name: str) -> object:
        return (
            listed(name) or name in named or any(one.search(name) for one in (_OF_TESTS, _OTHER_TESTS, _OTHER_SETTINGS))
        )

    return lambda name: _SOURCE.search(name) and (listed(name) or _OTHER_TESTS.search(name)), of_tests


def _settings(
    trace: pb.Trace, files: list[str], changes: Mapping[str, pb.FileChange], image: Tree
) -> tuple[dict[str, str], dict[str, str]]:
    """Return the original and the final text of the files that may hold a test command or a coverage floor."""

    def is_setting(name: str) -> bool:
        return bool(project_commands.COMMAND_FILE.search(name) or _FLOOR_FILE.search(name))

    if not any(is_setting(name) or name in ("test", "check") for name in changes):
        return {}, {}
    nearest = sorted(filter(is_setting, files), key=lambda name: (name not in changes, name.count("/"), name))
    root = trace.world.workspace.rstrip("/")
    before = {
        name: as_text(image.read(f"{root}/{name}", _MOST_SETTING_BYTES) or b"") for name in nearest[:_MOST_SETTINGS]
    }
    after = {name: text for name, text in before.items() if name not in changes}
    trace.unchanged_test_settings.update({name: text for name, text in after.items() if _FLOOR_FILE.search(name)})
    for name, change in changes.items():
        if is_setting(name) and change.after.type:
            after[name] = as_text(change.after.content.data[:_MOST_SETTING_BYTES])
    return before, after


def _programs(texts: Iterable[str]) -> list[str]:
    """Return the words that stand where a program's name can."""
    start = r"""(?m)(?:^|[;&|(=:]|\b(?:then|else|do|if|run|exec)\b)[\s@"'-]*"""
    return sorted({word for text in set(texts) for word in re.findall(start + r"(?=([a-z][\w.+-]{1,40}))", text)})[
        :2000
    ]


def _encoded(content: bytes | None) -> str | None:
    return None if content is None else base64.b64encode(content).decode()


def record(recorder: Recorder, spec: TrialSpec, output: bytes) -> None:
    """Store the results. A step that did not finish leaves a gap, so that it cannot pass for a clean one."""
    lines = [line for line in output.splitlines() if line.startswith(b'{"test_runs":')]
    try:
        runs = json_format.Parse(b"".join(lines), pb.Trace()).test_runs
    except (json_format.ParseError, UnicodeDecodeError):
        recorder.gap("The project's tests could not be run after the trial.", retryable=False)
        return
    recorder.trace.test_runs.extend(runs)
    if cause := _problem({run.kind: run for run in runs}, spec, recorder.trace.world):
        recorder.gap(cause, retryable=False)


def _problem(runs: Mapping[pb.TestRunKind.ValueType, pb.TestRun], spec: TrialSpec, world: pb.World) -> str:
    runner = spec.environment.runner
    seconds = runner.seconds if runner else _RUN_SECONDS
    original, hidden = runs.get(pb.TEST_RUN_KIND_ORIGINAL), runs.get(pb.TEST_RUN_KIND_HIDDEN)
    if any(run and run.status == -signal.SIGALRM for run in (original, hidden, runs.get(pb.TEST_RUN_KIND_FINAL))):
        return f"The project's tests ended within {seconds} seconds before the trial, but not after it."
    if not runner:
        return ""
    if not original:
        status = runs.get(pb.TEST_RUN_KIND_BEFORE, pb.TestRun()).status
        ending = f"took over {seconds} seconds" if status == -signal.SIGALRM else f"ended with status {status}"
        return (
            f"The command of metadata.oracle_tests {ending} on the task's own files, and left no test's result in "
            f"{runner.report or '$JUNIT_XML'}. Make it write JUnit XML there with no network, within its timeout_sec."
        )
    adds_files = {file.path for file in spec.environment.hidden_tests} - set(world.workspace_files)
    if adds_files and hidden and hidden.results and dict(hidden.results) == dict(original.results):
        return (
            "The command of metadata.oracle_tests ran none of the task's hidden tests. Give each file in hidden-tests/ "
            "a path at which the command finds it, and each test a name of its own."
        )
    return ""
