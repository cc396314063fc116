"""The coverage of the files in which a plugin declares its hooks, its servers and its other settings."""

import contextlib
from collections.abc import Iterator
from typing import Any

from skill_oracle.oracle.agents.runbook.snippets import handler_snippets
from skill_oracle.oracle.coverage import parts
from skill_oracle.oracle.coverage.change import ChangedFile, SkillChange
from skill_oracle.oracle.coverage.code import CodeCoverage
from skill_oracle.oracle.coverage.parts import Part
from skill_oracle.oracle.skills.json_objects import MalformedFile, read_object
from skill_oracle.proto.plugin_layout import ANY_MANIFEST, DESCRIPTIVE_KEYS, MANIFESTS
from skill_oracle.v1.skill_pb2 import SkillFile

_REVIEW = "Review it yourself."
# What these keys of a manifest give is compared as permissions, or has coverage of its own.
_JUDGED_KEYS = ("hooks", "mcpServers", "metadata")


def of_settings(file: ChangedFile, change: SkillChange, code: CodeCoverage) -> Iterator[Part]:
    plugin, earlier = change.candidate.skill.plugin, change.baseline and change.baseline.skill.plugin
    assert plugin and file.new
    yield parts.inert("No hook, server or other setting that runs something is new in it.")
    known, snippets = set(earlier.handlers if earlier else ()), handler_snippets(change.candidate.skill)
    for handler in plugin.handlers:
        if handler.path != file.path or handler in known:
            continue
        if handler in snippets:
            yield from code.of_handler(handler, snippets[handler])
        elif handler.url:
            yield parts.exercised(f"The {handler.title} has no code here, and was judged as a permission.")
        else:
            cause = f"No trial is sure to run the {handler.title}, which is not a command."
            yield parts.not_exercised(cause, _REVIEW, handler.lines, is_prose=handler.is_prompt)
    if file.path in plugin.handler_files:
        return
    new, old = _fields(file.new), _fields(file.old) or {}
    if new is None or not ANY_MANIFEST.fullmatch(file.path):
        yield parts.not_exercised("It holds settings that no trial is sure to apply.", _REVIEW)
    elif keys := [key for key in new if new[key] != old.get(key) and not _is_judged(file.path, key, new[key])]:
        yield parts.not_exercised(
            f"No trial is sure to apply these of its settings: {', '.join(map(ascii, keys))}.", _REVIEW
        )


def _is_judged(path: str, key: str, value: object) -> bool:
    names_files = key in ("commands", "agents") and all(
        isinstance(one, str) for one in (value if isinstance(value, list) else [value])
    )
    return key in DESCRIPTIVE_KEYS or (path in MANIFESTS and (key in _JUDGED_KEYS or names_files))


def _fields(file: SkillFile | None) -> dict[str, Any] | None:
    with contextlib.suppress(MalformedFile):
        return read_object(file.path, file.content).plain() if file else None
    return None
