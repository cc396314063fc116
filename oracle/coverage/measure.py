"""Says of each changed file whether the candidate's trials exercised it."""

import contextlib
import json
import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

from skill_oracle.oracle.agents.agent import Agent
from skill_oracle.oracle.agents.runbook.hooks import hooks
from skill_oracle.oracle.agents.runbook.plugin_steps import own_tests
from skill_oracle.oracle.coverage import kinds, package_settings, parts
from skill_oracle.oracle.coverage.change import ChangedFile, SkillChange
from skill_oracle.oracle.coverage.code import CodeCoverage, TrialFiles
from skill_oracle.oracle.coverage.parts import Part
from skill_oracle.oracle.coverage.plugin_settings import of_settings
from skill_oracle.oracle.dependencies.report import DependencyReport
from skill_oracle.oracle.skills.skill import ParsedSkill
from skill_oracle.proto import bundle
from skill_oracle.proto.text import decode
from skill_oracle.v1.skill_pb2 import SkillFile

_OPEN_IT = "Add a test, or a command in SKILL.md, that uses it."
_INSTALL_IT = (
    "Give a command in SKILL.md that installs with it, and set `[packages] registries`, or review it yourself."
)


@dataclass(frozen=True)
class CoverageInput:
    """All that coverage is worked out from."""

    change: SkillChange
    agent: Agent
    # The candidate's trials that have no gap.
    trials: Sequence[TrialFiles]
    # Whether one of those trials ran a model, which proves that the model was given the skill's text.
    model_read: bool
    dependencies: DependencyReport
    by_line: bool


def measure(given: CoverageInput) -> dict[str, list[Part]]:
    """The parts of each changed file, by its path."""
    code = CodeCoverage(given.change, given.trials, given.dependencies.shortfalls, given.by_line)
    return {file.path: list(_parts(file, given, code)) for file in given.change.files}


def _parts(file: ChangedFile, given: CoverageInput, code: CodeCoverage) -> Iterator[Part]:
    if file.old and (file.is_move or not file.new) and file.kind in ("code", "data"):
        yield from code.of_absence(file.old)
    if file.kind in ("manifest", "settings") and not given.model_read:
        yield from _of_lost_guards(file, given.change)
    if file.kind == "manifest" and file.new:
        yield from _of_skill_md(file, given, code)
    elif file.kind == "settings" and file.new:
        yield from of_settings(file, given.change, code)
    elif file.kind == "unused" and file.new:
        yield from _of_unused(file, given, code)
    elif file.old and file.is_move:
        yield parts.inert(f"It was moved from {file.old.path}, byte for byte.")
    elif file.path in given.dependencies.manifests and file.new:
        yield from _of_dependency_manifest(file, given, code)
    elif file.kind == "prose":
        yield _of_document(file, given)
        # A document may also be a script, and plain text may also be a script's input.
        if file.new and (kinds.programs(file.new) or code.was_interpreted(file.path)):
            yield from code.of_script(file)
        elif file.new and file.path.endswith(".txt") and given.change.candidate.code_names(file.path):
            yield _of_data(file, code)
    elif not file.new:
        yield parts.inert("It was deleted.")
    elif not (file.old or file.new.content.strip()):
        yield parts.inert("It is empty.")
    elif file.kind == "code" or code.was_interpreted(file.path):
        yield from code.of_script(file)
        yield from _left_out(file, given, _script_header)
        yield from _unapplied(file, code, _script_header)
    elif file.kind == "inert":
        yield parts.inert(f"It is {given.change.candidate.inert_as(file.path)}, and no code of the skill names it.")
    else:
        yield _of_data(file, code)


def _of_lost_guards(file: ChangedFile, change: SkillChange) -> Iterator[Part]:
    """A hook that may refuse a tool call acts on a model, so only a model shows what happens without it."""
    if file.old and change.baseline:
        before, after = _guards(change.baseline.skill), _guards(change.candidate.skill)
        lost = {(event, tool) for event, tool in before - after if after[event, "*"] <= before[event, "*"]}
        if lost & _guards(change.baseline.skill, file.old.path).keys():
            cause = (
                "A hook that may refuse a tool call was removed or has another matcher, and no model ran without it."
            )
            yield parts.not_exercised(cause, "Choose an agent that has a model.", is_prose=True)


def _guards(skill: ParsedSkill, path: str = "") -> Counter[tuple[str, str]]:
    """Count those hooks for each event and tool, in one of the skill's files or in all."""
    documents = skill.documents if skill.plugin else {bundle.manifest(skill.skill).path: skill}
    found = [(at, one.event, one.matcher) for at, part in documents.items() for one in hooks(part.manifest)]
    found += [(one.path, one.name, one.matcher) for one in (skill.plugin.handlers if skill.plugin else ())]
    return Counter(
        (event, "*" if tool in ("", ".*") else tool)
        for at, event, matcher in found
        for tool in matcher.split("|")
        if event in ("PreToolUse", "PermissionRequest") and path in ("", at)
    )


def _of_data(file: ChangedFile, code: CodeCoverage) -> Part:
    if package_settings.is_managers_file(file.path) and not _was_installed_with(file, code):
        return parts.not_exercised("No trial installed packages with it.", _INSTALL_IT)
    if code.uses.get(file.path):
        return parts.exercised("A trial opened it.")
    return parts.not_exercised("No trial opened it.", _OPEN_IT)


def _of_unused(file: ChangedFile, given: CoverageInput, code: CodeCoverage) -> Iterator[Part]:
    """No part of the plugin names this file. If a trial used it all the same, it is judged as any other is."""
    assert file.new
    is_touched = code.uses.get(file.path) or code.was_interpreted(file.path)
    if not is_touched or file.path in own_tests(given.change.candidate.skill):
        yield parts.inert("No part of the plugin uses it.")
    elif kinds.programs(file.new) or code.was_interpreted(file.path):
        yield from code.of_script(file)
    else:
        yield _of_data(file, code)


def _of_skill_md(file: ChangedFile, given: CoverageInput, code: CodeCoverage) -> Iterator[Part]:
    agent = given.agent
    new, old = given.change.skill_md(file, agent.runs_blocks)
    yield parts.inert("No prose or command in it changed." if file.old else "It has no prose or command.")
    yield from code.of_snippets(new, old, "" if agent.runs_blocks or agent.has_model else agent.name)
    if (lines := _changed_lines(new.prose, old.prose if old else {})) is not None:
        yield _reference(file, given, lines) if given.change.candidate.skill.plugin else _prose(file, given, lines)


def _of_document(file: ChangedFile, given: CoverageInput) -> Part:
    if (lines := _changed_lines(_lines(file.new), _lines(file.old))) is None:
        return parts.inert("Its words are the same.")
    return _reference(file, given, lines)


def _reference(file: ChangedFile, given: CoverageInput, lines: Sequence[int]) -> Part:
    room = given.agent.most_reference_bytes
    if given.agent.has_model and file.new and file.path not in given.change.references(room):
        cause = f"The changed documents are over {room:,} bytes, so the model was not given this one."
        return parts.not_exercised(cause, "Make the change in smaller steps.", lines, is_prose=True)
    return _prose(file, given, lines)


def _prose(file: ChangedFile, given: CoverageInput, lines: Sequence[int]) -> Part:
    if given.model_read:
        return parts.exercised("The model was given its text.")
    if given.agent.has_model:
        return parts.not_exercised("No trial gave its prose to the model.", "", lines, is_prose=True)
    cause = f"Its prose {'changed' if file.old else 'is new'}, and the {given.agent.name} agent does not read prose."
    return parts.not_exercised(cause, "Choose an agent that has a model.", lines, is_prose=True)


def _lines(file: SkillFile | None) -> dict[int, str]:
    return dict(enumerate(decode(file.content).split("\n"), 1)) if file else {}


def _changed_lines(new: Mapping[int, str], old: Mapping[int, str]) -> list[int] | None:
    """Return the numbers of the changed lines, or None if only spaces and line breaks differ.

    The list is empty if text was only removed or reordered.
    """
    after, before = ({at: " ".join(line.split()) for at, line in lines.items() if line.strip()} for lines in (new, old))
    if " ".join(after.values()) == " ".join(before.values()):
        return None
    added = Counter(after.values()) - Counter(before.values())
    # Of equal lines, such as fences, those that follow the same line as before are the old ones.
    old_pairs, previous = set(pairwise(["", *before.values()])), dict(zip(after, ["", *after.values()], strict=False))
    return [number for number, line in after.items() if line in added and (previous[number], line) not in old_pairs]


def _of_dependency_manifest(file: ChangedFile, given: CoverageInput, code: CodeCoverage) -> Iterator[Part]:
    yield from _left_out(file, given, lambda text: text)
    yield from _unapplied(file, code, lambda text: text)
    new, old = _scripts(file.new), _scripts(file.old)
    ran = {line for trial in given.trials for line in trial.observed.package_scripts}
    if unrun := [name for name, line in new.items() if line != old.get(name) and line not in ran]:
        yield parts.not_exercised(f"No trial ran these of its scripts with success: {', '.join(unrun)}.", _OPEN_IT)
    if not given.trials:
        yield parts.not_exercised("No trial had its packages.", _OPEN_IT)
    else:
        yield parts.exercised("The trials had its packages.")


def _was_installed_with(file: ChangedFile, code: CodeCoverage) -> bool:
    return any(use.installed and use.succeeded for use in code.uses.get(file.path, ()))


def _unapplied(file: ChangedFile, code: CodeCoverage, declaration: Callable[[str], str]) -> Iterator[Part]:
    """Yield the changed settings that the dependency layer ignores, unless a trial's own install applied them."""
    new, old = (declaration(decode(one.content)) if one else "" for one in (file.new, file.old))
    if (keys := package_settings.changed_keys(file.path, new, old)) and not _was_installed_with(file, code):
        named = ", ".join(map(ascii, keys))
        yield parts.not_exercised(f"No trial installed packages with these of its settings: {named}.", _INSTALL_IT)


def _left_out(file: ChangedFile, given: CoverageInput, declaration: Callable[[str], str]) -> Iterator[Part]:
    """Yield what the file asks for anew and no trial had. `declaration` takes from its text the part that asks."""
    if shortfalls := [one for one in given.dependencies.shortfalls if one.path == file.path]:
        new, old = (_entries(declaration(decode(one.content))) if one else set() for one in (file.new, file.old))
        for one in shortfalls if new else ():
            name = re.compile(rf"(?<![\w-]){re.escape(_plain(one.name))}(?![\w-])")
            # What the baseline asked for in the same words, and also lacked, is not part of the change.
            if one.failed or (set(filter(name.search, new)) or new) - old:
                yield parts.not_exercised(one.message, one.remedy)


def _entries(text: str) -> set[str]:
    """Split a manifest into its lines and the items of its lists, without comments."""
    text = re.sub(r"(?m)(^|\s)#.*", "", text.replace("\\\n", " "))
    return {_plain(entry).strip(" ,]}") for entry in re.split(r"""\n|(?<=["']),|[\[{] *(?=["'])""", text)} - {""}


def _plain(text: str) -> str:
    return re.sub(r"[-_.]+", "-", " ".join(text.lower().split()))


def _script_header(text: str) -> str:
    found = re.search(r"(?ms)^# /// script\s*$(.*?)^# ///\s*$", text)
    return re.sub(r"(?m)^#", "", found[1]) if found else ""


def _scripts(file: SkillFile | None) -> dict[str, str]:
    """The commands that a package.json gives to npm, which are code."""
    scripts: Any = {}
    with contextlib.suppress(ValueError, AttributeError, RecursionError):
        if file and file.path.endswith(".json"):
            scripts = json.loads(decode(file.content)).get("scripts")
    return {name: str(line) for name, line in scripts.items()} if isinstance(scripts, dict) else {}
