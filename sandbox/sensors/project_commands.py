"""Finds a project's own test commands: make targets, scripts, and the steps of CI workflows."""

import json
import posixpath
import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field

import yaml

_MOST_COMMANDS = 8
_MAKEFILE = re.compile(r"(?:^|/)(?:GNUm|[Mm])akefile$")
_SCRIPT = re.compile(r"\.(?:ba)?sh$|(?:^|/)(?:\.husky|\.githooks)/[^/]*$|(?:^|/)(?:scripts?|bin|ci)/[\w-]+$")
COMMAND_FILE = re.compile(rf"{_MAKEFILE.pattern}|{_SCRIPT.pattern}|\.(?:mk|ya?ml)$|(?:^|/)package\.json$")
_RUNS_TESTS = re.compile(
    r"(?i:py\.?test)|\b(?:unittest|tox|nox|jest|vitest|mocha|ava|ctest|prove|bats|rspec|phpunit)\b"
    r"|\b(?:make|MAKE\)|npm|pnpm|yarn|bun|deno|node|go|cargo|mvn|gradle|dotnet|rake|mix)\b.* (?:--)?(?:test|check)\b"
    r"|(?:test|check|ci)[\w-]*\.sh\b|\b(?:scripts?|bin|ci)/(?:test|check)"
)
_TEST_TARGET = re.compile(r"(?:unit-?)?tests?(?:[-_:][\w:-]+)?|check|ci|verify|coverage")
_RULE = re.compile(r"^(\w[\w -]*)::?(?!=)(.*(?:\n(?:\t.*)?)*)", re.MULTILINE)
_EXPRESSION = re.compile(r"\$\{\{.*?\}\}")


@dataclass(frozen=True)
class ProjectCommand:
    """A command that may run tests. `name` is its target, or the text of its step."""

    file: str
    name: str
    argv: tuple[str, ...]
    folder: str = "."
    env: Mapping[str, str] = field(default_factory=dict)


def find(before: Mapping[str, str], after: Mapping[str, str], changed: Collection[str]) -> list[list[ProjectCommand]]:
    """Return the commands that the changed files bear on, for the original texts and for the final ones."""
    targets = list(_targets(before, after, changed))
    scripts = [
        name
        for name in sorted(changed)
        if _SCRIPT.search(name) and _RUNS_TESTS.search(f"{name}\n{before.get(name, '')}\n{after.get(name, '')}")
    ]
    sides = []
    for texts in (before, after):
        commands = [one for one in targets if any(_is_makefile(name, one.folder) for name in texts)]
        for name in sorted(texts.keys() & changed):
            if name in scripts:
                shebang = re.match(r"#!(.*\S)", texts[name])
                commands.append(ProjectCommand(name, "", (*(shebang[1].split() if shebang else ["bash"]), f"./{name}")))
            elif name.endswith("package.json"):
                commands += _package_scripts(name, texts[name])
            elif name.endswith((".yml", ".yaml")):
                commands += _workflow(name, texts[name])
        sides.append(commands[:_MOST_COMMANDS])
    return sides


def _is_makefile(name: str, folder: str) -> bool:
    return bool(_MAKEFILE.search(name)) and (posixpath.dirname(name) or ".") == folder


def _targets(before: Mapping[str, str], after: Mapping[str, str], changed: Collection[str]) -> Iterator[ProjectCommand]:
    """Another makefile, an included one, or a file with a target's name can change what `make test` does."""
    folders = {posixpath.dirname(name) or "." for name in changed if _MAKEFILE.search(name)}
    folders.update("." for name in changed if name.endswith(".mk") or _TEST_TARGET.fullmatch(name))
    for folder in sorted(folders):
        texts = [*before.items(), *after.items()]
        if makefile := next((name for name, _ in texts if _is_makefile(name, folder)), None):
            rules = (
                rule
                for name, text in texts
                if _is_makefile(name, folder) or name.endswith(".mk")
                for rule in _RULE.findall(text)
            )
            wanted = {
                target
                for names, recipe in rules
                for target in names.split()
                if _TEST_TARGET.fullmatch(target) or _RUNS_TESTS.search(recipe)
            }
            for target in sorted(wanted, key=lambda name: (name != "test", name))[: _MOST_COMMANDS // 2]:
                yield ProjectCommand(makefile, target, ("make", target), folder)


def _package_scripts(name: str, text: str) -> Iterator[ProjectCommand]:
    try:
        scripts = dict(json.loads(text)["scripts"])
    except (ValueError, LookupError, TypeError, RecursionError):
        return
    for key, script in scripts.items():
        if isinstance(key, str) and _TEST_TARGET.fullmatch(key):
            yield ProjectCommand(name, key, ("sh", "-c", str(script)), posixpath.dirname(name) or ".")


def _workflow(name: str, text: str) -> list[ProjectCommand]:
    try:
        return list(_steps(name, yaml.safe_load(text), {}, set())) if _RUNS_TESTS.search(text) else []
    except (yaml.YAMLError, RecursionError, ValueError, LookupError, AttributeError, TypeError, OverflowError):
        return []


def _steps(name: str, node: object, outer: dict[str, str], seen: set[int]) -> Iterator[ProjectCommand]:
    """`outer` has the variables, the shell and the folder that the enclosing job and workflow set."""
    if not isinstance(node, dict | list) or id(node) in seen:
        return
    seen.add(id(node))
    if isinstance(node, dict):
        defaults = _table(_table(node.get("defaults")).get("run"))
        for table in (node.get("env"), node.get("variables"), defaults):
            outer = outer | _plain(table)
        outer = outer | _plain({key: node[key] for key in ("shell", "working-directory") if key in node})
        for key in ("run", "script"):
            lines = node.get(key) if isinstance(node.get(key), list) else [node.get(key)]
            script = "\n".join(line for line in lines or () if isinstance(line, str))
            if _RUNS_TESTS.search(script) and (argv := _shell(outer.get("shell", "bash" if key == "script" else ""))):
                env = {key: value for key, value in outer.items() if re.fullmatch(r"[A-Z_]\w*", key) and key != "PATH"}
                folder = outer.get("working-directory") or "."
                yield ProjectCommand(name, script, (*argv, "-c", _EXPRESSION.sub("", script)), folder, env)
    for child in node.values() if isinstance(node, dict) else node:
        yield from _steps(name, child, outer, seen)


def _table(node: object) -> dict[object, object]:
    return node if isinstance(node, dict) else {}


def _plain(table: object) -> dict[str, str]:
    pairs = _table(table).items()
    return {str(key): _EXPRESSION.sub("", str(value)) for key, value in pairs if isinstance(value, str | int | float)}


def _shell(named: str) -> list[str]:
    """Return the shell's command line as GitHub Actions makes it, or nothing for a shell of another language."""
    known = {"": "bash -e", "bash": "bash -eo pipefail", "sh": "sh -e"}
    words = [word for word in known.get(named, named).split() if word != "{0}"]
    return words if words and posixpath.basename(words[0]) in ("bash", "sh") else []
