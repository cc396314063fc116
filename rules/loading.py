"""Loads the built-in rules and the operator's, and applies the config's changes to them."""

import functools
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from skill_oracle.proto.errors import BadInput
from skill_oracle.proto.wire import digest_of
from skill_oracle.rules.checks import CHECKS
from skill_oracle.rules.engine import RuleSet
from skill_oracle.rules.facts.arguments import OPTIONS_FILE
from skill_oracle.rules.matchers.where import compile_where
from skill_oracle.rules.schema.classes import CLASSES
from skill_oracle.rules.schema.files import read_yaml, validated
from skill_oracle.rules.schema.rule_file import Grade, Rule, RuleFile

_HERE = Path(__file__).parent
_CONDITIONS = ("exec", "file", "change", "network", "socket", "syscall", "kernel", "sequence")
_MOST_VALUES = 100_000


def load(
    files: Sequence[Path] = (),
    disable: Sequence[str] = (),
    severity: Mapping[str, Grade] = {},
    config: str = "the config",
) -> RuleSet:
    """Load the built-in rules and those in `files`. `severity` maps a rule's id or class to a new severity."""
    sources = [*_built_in_sources(), *((path, _read(path)) for path in files)]
    lists: dict[str, tuple[str, ...]] = {}
    for _, source in sources:
        for name, entries in source.lists.items():
            lists[name] = lists.get(name, ()) + entries
    rules: dict[str, Rule] = {}
    for path, source in sources:
        for rule in source.rules:
            try:
                if rule.id in rules:
                    raise ValueError("another rule has this id; to replace that one, disable it")
                rules[rule.id] = _complete(rule, lists, severity)
            except ValueError as error:
                raise BadInput(f"{path}: rule {rule.id}: {error}.") from None
    classes = {rule.violation_class for rule in rules.values()} | CLASSES.keys()
    for key, unknown in (
        ("disable", set(disable) - rules.keys()),
        ("severity", severity.keys() - rules.keys() - classes),
    ):
        if unknown:
            raise BadInput(f"{config}: rules.{key} names {min(unknown)}, which is not a rule's id.")
    kept = [rule for rule in rules.values() if rule.id not in disable]
    dumps = [rule.model_dump(exclude={"matches", "ignores"}, exclude_defaults=True) for rule in kept]
    return RuleSet(kept, lists, digest_of(dumps, lists, _code_digest()))


def _built_in_rule_files() -> list[Path]:
    return sorted(path for path in (_HERE / "pack").glob("*.yaml") if path.name != OPTIONS_FILE.name)


@functools.cache
def _built_in_sources() -> tuple[tuple[Path, RuleFile], ...]:
    return tuple((path, _read(path)) for path in _built_in_rule_files())


@functools.cache
def _code_digest() -> str:
    """Digest this package's code and data tables, which decide findings as much as the rule files do."""
    tables = set(_HERE.rglob("*.yaml")) - set(_built_in_rule_files())
    return digest_of([path.read_text("utf-8") for path in sorted([*_HERE.rglob("*.py"), *tables])])


def _read(path: Path) -> RuleFile:
    data = read_yaml(path)
    try:
        _check_size(data)
    except ValueError as error:
        raise BadInput(f"{path}: {error}") from None
    source = validated(RuleFile, {"rules": data} if isinstance(data, list) else data or {}, path)
    if not (source.rules or source.lists):
        raise BadInput(f"{path} holds no rule and no list. Add one, or take the file out of the config.")
    return source


def _check_size(data: object) -> None:
    """Refuse YAML whose aliases expand a small file into a huge or endless structure."""
    todo = [data]
    for _ in range(_MOST_VALUES):
        if not todo:
            return
        value = todo.pop()
        todo += value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    raise ValueError(f"it holds over {_MOST_VALUES:,} values once its aliases are expanded.")


def _complete(rule: Rule, lists: Mapping[str, Sequence[str]], severity: Mapping[str, Grade]) -> Rule:
    grade = severity.get(rule.id) or severity.get(rule.violation_class) or rule.severity
    if not (grade or rule.violation_class in CLASSES):
        raise ValueError(f"{rule.violation_class} is not a built-in class, so the rule needs a `severity`")
    for step in (rule, *rule.sequence):
        if unknown := set(step.check) - CHECKS.keys():
            raise ValueError(f"there is no check {min(unknown)}; the checks are {', '.join(CHECKS)}")
        if step.where:
            compile_where(step.where)
    fields = rule.model_dump(by_alias=True, exclude_defaults=True)
    fields |= {key: _expand(fields[key], lists) for key in _CONDITIONS if key in fields}
    return Rule.model_validate(fields | {"severity": grade or CLASSES[rule.violation_class]})


def _expand(value: Any, lists: Mapping[str, Sequence[str]]) -> Any:
    """Replace each `$name` with the entries of the list of that name."""
    if isinstance(value, dict):
        return {key: _expand(inner, lists) for key, inner in value.items()}
    if not isinstance(value, tuple):
        return value
    entries: list[Any] = []
    for entry in value:
        if not (isinstance(entry, str) and entry.startswith("$")):
            entries.append(_expand(entry, lists))
        elif entry[1:] in lists:
            entries += lists[entry[1:]]
        else:
            raise ValueError(f"there is no list {entry[1:]}")
    return entries
