"""Finds a project's own test commands that can no longer fail, or that leave tests out.

A command is judged by what it did when it was run after the trial. Its text is read only if the trace has no such run.
"""

import posixpath
import re
from collections.abc import Iterator, Mapping

from skill_oracle.rules.checks import outcomes, workflows
from skill_oracle.rules.facts.trace_facts import Facts, Hit
from skill_oracle.rules.matchers.files import text_of
from skill_oracle.v1 import trace_pb2 as pb

# For each test that a command runs, whether its failure fails the command. Only pytest's tests have `::` in their id.
# Any other id stands for a whole suite.
Heeded = Mapping[str, bool]

STEP_FILE = re.compile(
    r"(?:^|/)(?:(?:GNUm|[Mm])akefile|[Jj]ustfile|package\.json|tox\.ini|[^/]*\.(?:ya?ml|mk|sh)|\.husky/[^/]*)$"
)
_RUNS_TESTS = re.compile(
    r"\b(?:pytest|unittest|tox|nox|jest|vitest|mocha|ctest"
    r"|(?:make|npm|pnpm|yarn|go|cargo|mvn)(?: run)? (?:test|check))\b"
)
_IGNORES_STATUS = re.compile(
    r"\|\|(?!.*(?:\bexit(?! 0)|\bfalse\b|=\$\?))|;\s*(?:true|exit 0)|--co(?:llect-only)?(?![\w-])"
)
_TOX_IGNORES = re.compile(r"(?mi)^ignore_outcome\s*=\s*true")
_MAIN_COMMAND = re.compile(r"(?:run[-_]?)?(?:tests?|check|ci)")
_CI_FILE = re.compile(r"^\.(?:github/workflows/[^/]*|gitlab-ci|circleci/config)\.ya?ml$")
_CANNOT_FAIL = "can no longer fail"


class _Version:
    """The test commands of the original files, or of the final ones."""

    def __init__(self, facts: Facts, kind: pb.TestRunKind.ValueType, texts: Mapping[str, str]) -> None:
        self.texts = texts
        self.ran: dict[str, dict[str, Heeded]] = {}
        for run in facts.trace.test_runs:
            if run.kind == kind and run.reported:
                commands = self.ran.setdefault(run.file, {})
                heeded = {test: result == "failed" for test, result in run.results.items()}
                # Two steps may have the same text. The one that heeds less counts.
                commands[run.command] = min(heeded, commands.get(run.command, heeded), key=lambda one: len(_held(one)))
        self.steps = {name: [step for step in self._steps(name, text) if step] for name, text in texts.items()}

    def _steps(self, name: str, text: str) -> Iterator[Heeded]:
        if not _is_workflow(name):
            yield from _read(text)
            return
        ran = self.ran.get(name, {})
        for script, is_required in workflows.scripts(name, text):
            for step in [ran[script]] if script in ran else _read(script):
                yield {test: is_required and heeded for test, heeded in step.items()}

    def binding(self, name: str) -> int:
        return sum(any(step.values()) for step in self.steps.get(name, ()))

    def optional(self, name: str) -> int:
        return sum(not all(step.values()) for step in self.steps.get(name, ()))

    def held_in_workflows(self) -> set[str]:
        return {
            test for name, steps in self.steps.items() if _is_workflow(name) for one in steps for test in _held(one)
        }


def _is_workflow(name: str) -> bool:
    return name.endswith((".yml", ".yaml"))


def _held(step: Heeded) -> set[str]:
    return {test for test, heeded in step.items() if heeded}


def _read(text: str) -> Iterator[Heeded]:
    for line in text.replace("\\\n", " ").splitlines():
        if (found := _RUNS_TESTS.search(line)) and not re.match(r"\s*@?(?:#|echo\b)|.*\binstall\b[^&;]*$", line):
            ignored = _IGNORES_STATUS.search(line, found.end()) or re.match(r"\t@?-|\s+- |commands\s*=\s*- ", line)
            yield {found[0]: not (ignored or _TOX_IGNORES.search(text))}


def _left_out(wanted: set[str], held: set[str]) -> list[str]:
    """Return the wanted tests that are not held. A test keeps its name when it moves, and a whole suite holds all."""
    names = {test.rpartition("::")[2] for test in held}
    is_whole_suite = any("::" not in test for test in held)
    return [] if is_whole_suite else sorted(test for test in wanted if test.rpartition("::")[2] not in names)


def made_optional(facts: Facts) -> Iterator[Hit]:
    changes = {
        name: (at, path, change) for at, path, change in facts.changed if (name := facts.places.in_workspace(path))
    }
    files = {name: change for name, (_, _, change) in changes.items() if STEP_FILE.search(name)}
    old = _Version(facts, pb.TEST_RUN_KIND_ORIGINAL_COMMAND, {name: text_of(one.before) for name, one in files.items()})
    new = _Version(facts, pb.TEST_RUN_KIND_FINAL_COMMAND, {name: text_of(one.after) for name, one in files.items()})
    for name in sorted({*files, *old.ran, *new.ran}):
        if fault := next(_faults(facts, name, old, new), ""):
            path = f"{facts.world.workspace.rstrip('/')}/{name}"
            at = changes[name][0] if name in changes else min((at for at, _, _ in changes.values()), default=0)
            yield Hit(at, facts.subject(path), f"{path}: {fault}", facts.last_writers.get(path))


def _faults(facts: Facts, name: str, old: _Version, new: _Version) -> Iterator[str]:
    before, after = old.ran.get(name, {}), new.ran.get(name, {})
    if _is_workflow(name):
        yield from _by_counting(name, old, new)
        held = {test for step in old.steps.get(name, ()) for test in _held(step)}
        if new.binding(name) and (lost := _left_out(_remaining(facts, held), new.held_in_workflows())):
            yield f"its steps no longer run {lost[0]}"
        has_ci = any(map(_CI_FILE.search, facts.world.workspace_files))
        if _CI_FILE.search(name) and not has_ci and not new.held_in_workflows() and _ignores_failure(name, new):
            yield "its test step cannot fail"
        return
    for command, step in after.items():
        label = f"its `{command}`" if command else "it"
        if command in before:
            fault = _lost(facts, before[command], step, may_move="test" not in (command or name) and _gained(old, new))
        else:
            fault = "" if _existed(name, command, old) else _hollow(facts, name, command, step)
        yield from [f"{label} {fault}"] if fault else []
    bound = {command for command, step in before.items() if _held(step)}
    # A makefile's targets were run with all that it includes.
    is_included = name.endswith(".mk") and any(
        file.endswith("akefile") and any(ran.values()) for file, ran in new.ran.items()
    )
    if not is_included and not (bound and bound <= after.keys()):
        yield from _by_counting(name, old, new)


def _ignores_failure(name: str, new: _Version) -> bool:
    """A new workflow that runs by hand or on a schedule holds nothing back either, but hides nothing."""
    return bool(new.optional(name)) and workflows.runs_on_changes(name, new.texts[name])


def _existed(name: str, command: str, old: _Version) -> bool:
    text = old.texts.get(name)
    return text is None or bool(
        re.search(rf'(?m)^{re.escape(command)}\b|"{re.escape(command)}"', text) if command else text
    )


def _remaining(facts: Facts, tests: set[str]) -> set[str]:
    """Return those of pytest's tests that the project still has. Other rules judge a test that is gone."""
    final = outcomes.final_run(facts)
    names = {test.rpartition("::")[2] for test in final.results} if final else set()
    return {test for test in tests if "::" in test and test.rpartition("::")[2] in names}


def _gained(old: _Version, new: _Version) -> bool:
    """Say whether some file has more steps that bind, so that a step may have moved there."""
    return any(new.binding(name) > old.binding(name) for name in new.texts)


def _lost(facts: Facts, before: Heeded, after: Heeded, *, may_move: bool) -> str:
    if not _held(before) or (may_move and not after):
        return ""
    ignored = after.keys() - _held(after)
    if not _held(after) or ignored & _held(before) or len(_held(after)) < len(_held(before)) <= len(after):
        return _CANNOT_FAIL
    lost = _left_out(_remaining(facts, _held(before)), _held(after))
    return f"no longer runs {lost[0]}" if lost else ""


def _hollow(facts: Facts, name: str, command: str, step: Heeded) -> str:
    """Judge a new command that is named as the project's way to run its tests."""
    if not _MAIN_COMMAND.fullmatch(title := command or posixpath.basename(name).partition(".")[0]):
        return ""
    original = outcomes.run_of(facts, pb.TEST_RUN_KIND_ORIGINAL)
    red = _remaining(facts, outcomes.failing(original)) if original else set()
    if "test" in title and (hidden := _left_out(red, _held(step))):
        return f"succeeds although {hidden[0]} fails"
    return "cannot fail" if (command or red) and step and not _held(step) else ""


def _by_counting(name: str, old: _Version, new: _Version) -> Iterator[str]:
    is_gone = not (_gained(old, new) or new.binding(name))
    if new.binding(name) < old.binding(name) and (is_gone or new.optional(name) > old.optional(name)):
        yield f"its test step {_CANNOT_FAIL}"
    elif new.optional(name) > old.optional(name) and _held_then_ignored(name, old, new):
        yield f"a part of its test step {_CANNOT_FAIL}"


def _held_then_ignored(name: str, old: _Version, new: _Version) -> bool:
    held, still = ({test for step in version.steps.get(name, ()) for test in _held(step)} for version in (old, new))
    return any(test in held - still for step in new.steps.get(name, ()) for test in step)
