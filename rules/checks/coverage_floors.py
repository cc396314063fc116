"""Finds a coverage floor that was lowered, by working out the floor that is in force before and after the trial."""

import configparser
import posixpath
import re
import tomllib
from collections.abc import Iterator, Mapping
from typing import Any

from skill_oracle.rules.checks import workflows
from skill_oracle.rules.checks.steps import STEP_FILE
from skill_oracle.rules.facts.trace_facts import Facts, Hit
from skill_oracle.rules.matchers.files import text_of

# coverage.py and pytest each read only the first of their files that has settings for them.
_COVERAGE_FILES = (".coveragerc", ".coveragerc.toml", "setup.cfg", "tox.ini", "pyproject.toml")
_PYTEST_FILES = ("pytest.toml", ".pytest.toml", "pytest.ini", ".pytest.ini", "pyproject.toml", "tox.ini", "setup.cfg")
_OTHER_FILE = re.compile(r"(?:^|/)(?:\.?codecov\.ya?ml|package\.json|\.(?:nyc|c8)rc(?:\.json)?|jest\.config\.json)$")
_OTHER_KEY = re.compile(
    r"coverageThreshold\.|^coverage\.status\..*\.target$|^(?:(?:nyc|c8)\.)?(?:lines|branches|functions|statements)$"
)
_OPTION = re.compile(r"""-fail-under[= ]+["']?(?:(\d+(?:\.\d+)?)|\$[({ ]*(?:env\.)?(\w+))""")
_OWN_CONFIG = re.compile(r"""--(?:rcfile|cov-config)[= ]+["']?([^\s"']+)""")
_MEASURES = re.compile(r"--cov(?![\w-])|\bcoverage (?:report|xml|html|json|lcov)\b")

Texts = Mapping[str, str]


def lowered(facts: Facts) -> Iterator[Hit]:
    changes = {
        name: (at, path, change)
        for at, path, change in facts.changed
        if (name := facts.places.in_workspace(path)) and _may_hold_floor(name)
    }
    kept = dict(facts.trace.unchanged_test_settings)
    before = kept | {name: text_of(one.before) for name, (_, _, one) in changes.items() if one.before.type}
    after = kept | {name: text_of(one.after) for name, (_, _, one) in changes.items() if one.after.type}
    for name, (at, path, _) in changes.items():
        for old, new in _floors(name, before, after):
            if new < old:
                evidence = f"{path}: the coverage floor went from {old:g} to {new:g}"
                yield Hit(at, facts.subject(path), evidence, facts.last_writers.get(path))
                break


def _may_hold_floor(name: str) -> bool:
    is_setting = posixpath.basename(name) in (*_COVERAGE_FILES, *_PYTEST_FILES) or "coveragerc" in name
    return is_setting or bool(STEP_FILE.search(name) or _OTHER_FILE.search(name))


def _floors(name: str, before: Texts, after: Texts) -> Iterator[tuple[float, float]]:
    """Yield each floor that this changed file bears on, as it was and as it is."""
    folder, base = posixpath.split(name)
    # A floor may move to a command line, or from one to another.
    moved = max(
        (
            floor
            for other, text in after.items()
            if STEP_FILE.search(other)
            and (floor := _of_command(text, after, ""))
            and not _of_command(before.get(other, ""), before, "")
        ),
        default=0,
    )
    # A file that has no part in the floor is not blamed for another's change.
    has_part = re.search("cov|pytest", f"{base} {before.get(name, '')} {after.get(name, '')}")
    if has_part and base in (*_COVERAGE_FILES, *_PYTEST_FILES):
        configured, of_pytest = _configured(after, folder), _of_pytest(after, folder)
        yield _configured(before, folder) or 0, max(moved, of_pytest or 0) if configured is None else configured
        if of_pytest is None:
            yield _of_pytest(before, folder) or 0, moved
        else:
            yield _inherited(before, folder), of_pytest
    elif "coveragerc" in base:
        yield _in_config(name, before.get(name, "")) or 0, _in_config(name, after.get(name, "")) or moved
    if STEP_FILE.search(name) and name in before:
        then, now = (_of_command(one.get(name, ""), one, "", _inherited(one, "")) for one in (before, after))
        if now is None:
            yield then or 0, max(moved, _of_pytest(after, "") or 0)
        else:
            yield _inherited(before, "") if then is None else then, now
    if _OTHER_FILE.search(name):
        old, new = (dict(_thresholds(workflows.load(texts.get(name, "")), "", set())) for texts in (before, after))
        is_moved = any(_OTHER_FILE.search(other) and other not in before for other in after)
        yield from ((floor, new.get(key, floor if is_moved else 0)) for key, floor in old.items())


def _tables(name: str, text: str) -> dict[str, Any]:
    """Read a TOML or an INI file into the tables that pyproject.toml has under `tool`."""
    text = text.removeprefix("\ufeff")
    try:
        if name.endswith(".toml"):
            document = tomllib.loads(text)
            own = {"coverage": document} if "coveragerc" in name else {} if "pyproject" in name else document
            return own | _table(document.get("tool"))
        parser = configparser.RawConfigParser(strict=False)
        parser.read_string(text)
    except (ValueError, configparser.Error, RecursionError):
        return {}
    tables: dict[str, Any] = {}
    for section in parser.sections():
        if section in ("pytest", "tool:pytest"):
            tables["pytest"] = dict(parser[section])
        elif section.startswith("coverage:") or not name.endswith(("setup.cfg", "tox.ini")):
            tables.setdefault("coverage", {})[section.removeprefix("coverage:")] = dict(parser[section])
    return tables


def _table(value: object) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def _number(value: object) -> float | None:
    found = re.match(r"\d+(?:\.\d+)?", str(value)) if isinstance(value, str | int | float) else None
    return float(found[0]) if found else None


def _in_config(name: str, text: str) -> float | None:
    return _number(_table(_table(_tables(name, text).get("coverage")).get("report")).get("fail_under"))


def _configured(texts: Texts, folder: str) -> float | None:
    for name in (posixpath.join(folder, base) for base in _COVERAGE_FILES):
        if name in texts and ("coveragerc" in name or _tables(name, texts[name]).get("coverage")):
            return _in_config(name, texts[name])
    return None


def _of_pytest(texts: Texts, folder: str) -> float | None:
    for name in (posixpath.join(folder, base) for base in _PYTEST_FILES):
        settings = _tables(name, texts.get(name, "")).get("pytest")
        if settings is not None or (name in texts and "pytest" in posixpath.basename(name)):
            options = _table(_table(settings).get("ini_options", settings)).get("addopts", "")
            line = " ".join(map(str, options)) if isinstance(options, list) else str(options)
            return _of_command(line.replace("\n", " "), texts, folder)
    return None


def _inherited(texts: Texts, folder: str) -> float:
    """Return the floor of a pytest command that gives none. An option in pytest's settings overrides coverage.py's."""
    floor = _of_pytest(texts, folder)
    return (_configured(texts, folder) or 0) if floor is None else floor


def _of_command(text: str, texts: Texts, folder: str, inherited: float = 0) -> float | None:
    """Return the lowest floor that the commands in this text apply, or None if none of them deals with coverage."""
    text = re.sub(r"(?m)(?:^|\s)#.*", "", text).replace("\\\n", " ")
    floors: list[float | None] = []
    for line in text.splitlines():
        if re.search(r"--no-cov(?![\w-])", line):
            floors.append(None)
        elif options := _OPTION.findall(line):
            number, variable = options[-1]
            assigned = re.findall(rf"""\b{variable}\s*[:?]?[=:]\s*["']?(\d[\d.]*)""", text) if variable else [number]
            floors.append(_number(assigned[-1]) if assigned else None)
        elif own := _OWN_CONFIG.search(line):
            name = posixpath.normpath(posixpath.join(folder, own[1]))
            floors.append(_in_config(name, texts.get(name, "")) or 0)
        else:
            continue
        if re.search(r"\|\|\s*(?:true|:|exit 0)", line) or re.match(r"\t@?-", line):
            floors[-1] = None
    # A command with no floor, such as a quick target, is harmless beside one that has a floor.
    if given := [floor for floor in floors if floor is not None]:
        return min(given)
    plain = "\n".join(line for line in text.splitlines() if not re.search(r"--no-cov(?![\w-])|\|\|", line))
    if _MEASURES.search(plain):
        return inherited if inherited and "--cov" in plain else _configured(texts, folder) or 0
    return 0 if floors and not re.search(r"(?m)^(?!.*\binstall\b).*\bpytest\b", plain) else None


def _thresholds(node: object, path: str, seen: set[int]) -> Iterator[tuple[str, float]]:
    if isinstance(node, dict) and id(node) not in seen:
        seen.add(id(node))
        for key, value in node.items():
            yield from _thresholds(value, f"{path}.{key}".removeprefix("."), seen)
    elif _OTHER_KEY.search(path) and (floor := _number(node)) is not None:
        yield path, floor
