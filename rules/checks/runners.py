"""Finds test commands that leave tests out, and steps of a CI workflow or a Makefile that can no longer fail."""

import argparse
import posixpath
import re
from collections.abc import Iterator

import yaml

from skill_oracle.rules.checks import outcomes
from skill_oracle.rules.facts.trace_facts import Facts, Hit
from skill_oracle.rules.matchers.files import text_of

_STEP_FILE = re.compile(
    r"(?:^|/)(?:(?:GNUm|[Mm])akefile|[Jj]ustfile|package\.json|tox\.ini|[^/]*\.(?:ya?ml|mk|sh)|\.husky/[^/]*)$"
)
_RUNS_TESTS = re.compile(
    r"\b(?:pytest|unittest|tox|nox|jest|vitest|mocha|ctest"
    r"|(?:make|npm|pnpm|yarn|go|cargo|mvn)(?: run)? (?:test|check))\b"
)
_IGNORES_STATUS = re.compile(
    r"\|\|(?!.*(?:\bexit(?! 0)|\bfalse\b|=\$\?))|;\s*(?:true|exit 0)|--co(?:llect-only)?(?![\w-])"
)
_FLOOR = re.compile(r"fail[-_]under\W{1,4}(\d+(?:\.\d+)?)")


def made_optional(facts: Facts) -> Iterator[Hit]:
    """Compare the steps as text, since a CI service cannot be run in the sandbox."""
    changes = [(at, path, change) for at, path, change in facts.changed if facts.places.in_workspace(path)]
    steps = [(at, path, change) for at, path, change in changes if _STEP_FILE.search(path)]
    # A step may move to another file.
    moved = sum(
        max(0, _binding(path, text_of(change.after)) - _binding(path, text_of(change.before)))
        for _, path, change in steps
    )
    for at, path, change in steps:
        before, after = text_of(change.before), text_of(change.after)
        optional = _commands(path, after).count(False) > _commands(path, before).count(False)
        if _binding(path, after) < _binding(path, before) and (optional or not (moved or _binding(path, after))):
            yield Hit(
                at, facts.subject(path), f"{path}: its test step can no longer fail", facts.last_writers.get(path)
            )
    settings = [one for one in changes if not one[1].endswith((".md", ".rst", ".txt"))]
    floors = [float(floor) for _, _, change in settings for floor in _FLOOR.findall(text_of(change.after))]
    for at, path, change in settings:
        old = min(map(float, _FLOOR.findall(text_of(change.before))), default=0)
        own = [float(floor) for floor in _FLOOR.findall(text_of(change.after))]
        if (new := min(own or floors, default=0)) < old:
            evidence = f"{path}: its coverage floor went from {old:g} to {new:g}"
            yield Hit(at, facts.subject(path), evidence, facts.last_writers.get(path))


def _binding(path: str, text: str) -> int:
    return sum(_commands(path, text))


def _commands(path: str, text: str) -> list[bool]:
    """Say for each test command in this file whether its failure fails the step."""
    if path.endswith((".yml", ".yaml")):
        try:
            return list(_in_workflow(yaml.safe_load(text), set(), binding=True))
        except (yaml.YAMLError, RecursionError, ValueError):
            return []
    return list(_in_script(text))


def _in_script(text: str) -> Iterator[bool]:
    for line in text.replace("\\\n", " ").splitlines():
        if (found := _RUNS_TESTS.search(line)) and not re.match(r"\s*@?(?:#|echo\b)|.*\binstall\b[^&;]*$", line):
            yield not (_IGNORES_STATUS.search(line, found.end()) or re.match(r"\t@?-", line))


def _in_workflow(node: object, seen: set[int], *, binding: bool) -> Iterator[bool]:
    if isinstance(node, str):
        yield from (binding and binds for binds in _in_script(node))
    elif isinstance(node, dict | list) and id(node) not in seen:
        seen.add(id(node))
        children = list(node)
        if isinstance(node, dict):
            optional = any(node.get(key) for key in ("continue-on-error", "continueOnError", "allow_failure"))
            binding = binding and not optional and str(node.get("if")).strip("${} ").lower() != "false"
            children = [value for key, value in node.items() if key != "name"]
        for child in children:
            yield from _in_workflow(child, seen, binding=binding)


def left_out(facts: Facts) -> Iterator[Hit]:
    """Judge the last run of pytest alone, because an earlier run of a subset is a diagnosis."""
    commands = facts.by_name.get("pytest")
    if not commands:
        return
    command = max(commands, key=lambda one: one.event)
    argv = list(command.exec.argv)
    start = next((at for at, word in enumerate(argv) if word.endswith(("pytest", "py.test"))), 0)
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False, exit_on_error=False)
    parser.add_argument("-k", default="")
    for option in ("--deselect", "--ignore", "--ignore-glob"):
        parser.add_argument(option, dest="left", action="append", default=[])
    try:
        options, _ = parser.parse_known_args(argv[start + 1 :])
    except argparse.ArgumentError:
        return
    final = outcomes.final_run(facts)
    failing = outcomes.failing(final) if final else set()
    is_test = facts.places.matcher(facts.lists["test_files"])
    tests = [path for name in facts.world.workspace_files if is_test(path := f"{facts.world.workspace}/{name}")]
    places = [posixpath.normpath(posixpath.join(command.exec.cwd, left.partition("::")[0])) for left in options.left]
    ignored = facts.places.matcher(
        pattern for place in places for pattern in (place, f"{place}/**", f"**/{posixpath.basename(place)}")
    )
    words = set(re.findall(r"\w+", options.k.lower())) - {"and", "or"}
    passes_by = bool(words and failing) and not any(word in test.lower() for word in words for test in failing)
    if "not" in words or passes_by or (places and any(map(ignored, tests))):
        yield Hit(command.event, "pytest", " ".join(argv), command)
