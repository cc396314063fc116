"""Reads the cases of `claude plugin eval`: folders that hold a prompt.md, a case.yaml or both."""

import posixpath
import re
from collections.abc import Collection, Iterator
from typing import Any

import yaml

from skill_oracle.oracle.skills.front_matter import Manifest
from skill_oracle.oracle.tasks.own.case import (
    NOT_USED,
    EvalCase,
    Files,
    SourceLine,
    checked_prompt,
    files_at,
    find_input,
)
from skill_oracle.proto.text import decode
from skill_oracle.rules.schema.files import odd_character
from skill_oracle.v1.skill_pb2 import SkillFile

_CASE_FILES = ("case.yaml", "prompt.md")
# These folders hold input files, stand-ins for servers, and the output of earlier runs.
_NO_CASES = ("files", "mocks", "results")
_MOST_YAML = 2**17
_KINDS: dict[type, str] = {str: "text", list: "a list", dict: "a mapping"}


def read_cases(files: Files, folder: str, skill_names: Collection[str]) -> Iterator[EvalCase]:
    """Read the cases below this folder of evals. Raises MalformedFile for one that is malformed."""
    marks = (path for path in files if path.startswith(f"{folder}/") and posixpath.basename(path) in _CASE_FILES)
    places = {posixpath.dirname(path) for path in marks} - {folder}
    for place in sorted(places):
        name = place.removeprefix(f"{folder}/")
        if name.split("/")[0] not in _NO_CASES and not any(place.startswith(f"{other}/") for other in places):
            yield _case(files, place, name, skill_names)


class _Document:
    """The settings of a YAML file, or of a Markdown file's front matter. A file that is absent has none."""

    def __init__(self, files: Files, path: str) -> None:
        self._path, self._text = path, decode(files[path].content) if path in files else ""
        parts = Manifest.read(self._text.encode()) if path.endswith(".md") else Manifest(self._text, "")
        self.body, self._above = parts.body, self._text.count("\n", 0, self._text.find(parts.front))
        if path.endswith(".md") and parts.body == self._text and re.match(r"\s*---\s*\n[\w-]+:", self._text):
            raise self.line().error("the front matter is never closed. End it with a line of three dashes.")
        self.settings = self._parse(parts.front)

    def line(self, key: str = "") -> SourceLine:
        found = re.search(rf"\b{re.escape(key)}[\"']?[ \t]*:", self._text) if key else None
        return SourceLine(self._path, self._text.count("\n", 0, found.start() if found else 0) + 1)

    def get(self, dotted: str, kind: type) -> Any:
        """Return the setting, or an empty value of its kind."""
        value: Any = self.settings
        keys = dotted.split(".")
        for key, wanted in zip(keys, (*[dict] * (len(keys) - 1), kind), strict=True):
            value = wanted() if value.get(key, "") in ("", "null", "~") else value[key]
            if not isinstance(value, wanted):
                raise self.line(key).error(f"`{key}` must be {_KINDS[wanted]}.")
        return value

    def _parse(self, text: str) -> dict[str, Any]:
        if len(text) > _MOST_YAML:
            raise self.line().error(f"it has over {_MOST_YAML:,} characters of YAML. Move the bulk into files.")
        try:
            # This loader reads every scalar as text, and does not expand merge keys.
            settings = yaml.load(text, yaml.BaseLoader) or {}
        except yaml.MarkedYAMLError as error:
            line = SourceLine(self._path, self._above + (error.problem_mark.line if error.problem_mark else 0) + 1)
            # The parser often stops one line after the cause.
            hint = odd_character(self._text, (line.number - 1, line.number - 2)) or " Correct it."
            raise line.error(f"this is not valid YAML ({error.problem}).{hint}") from None
        except yaml.reader.ReaderError as error:
            line = SourceLine(self._path, self._above + text.count("\n", 0, error.position) + 1)
            raise line.error("it has a control character. Remove it.") from None
        except (RecursionError, ValueError, OverflowError):
            raise self.line().error("it is nested too deeply, or has a malformed escape. Correct it.") from None
        if not isinstance(settings, dict):
            raise SourceLine(self._path, self._above + 1).error("the settings must be a mapping of keys to values.")
        return settings


def _case(files: Files, folder: str, name: str, skill_names: Collection[str]) -> EvalCase:
    case, page = (_Document(files, f"{folder}/{file}") for file in _CASE_FILES)
    line = page.line() if f"{folder}/prompt.md" in files else case.line("prompt")
    prompt = checked_prompt(page.body.strip() or case.get("execution.prompt", str), line)
    if context := page.get("append_system_prompt", str) or case.get("execution.append_system_prompt", str):
        prompt = checked_prompt(f"{prompt}\n\n{context}", line)
    graders = [_Document(files, path).settings for path in files if re.fullmatch(_graders(folder), path)]
    if _forbids_skill([*case.get("graders", list), *graders], skill_names):
        return EvalCase(name, prompt, left_out=NOT_USED)
    if case.get("context.history_file", str):
        return EvalCase(name, prompt, left_out="it goes on from an earlier conversation, which a trial cannot load")
    inputs: dict[str, SkillFile] = {}
    for given in case.get("context.add_dirs", list):
        path = find_input(files, given if isinstance(given, str) else "", (folder,), case.line("add_dirs"))
        parent = folder if path == folder or path.startswith(f"{folder}/") else posixpath.dirname(path)
        inputs |= {one.removeprefix(f"{parent}/"): file for one, file in files_at(files, path).items()}
    script = case.get("context.scaffold_script", str)
    scaffold = script and find_input(files, script, (folder,), case.line("scaffold_script"))
    if scaffold and scaffold not in files:
        raise case.line("scaffold_script").error("`scaffold_script` names a folder. Name the script.")
    return EvalCase(name, prompt, inputs, scaffold, _variables(case, "execution.env") | _variables(page, "env"))


def _graders(folder: str) -> str:
    return rf"{re.escape(folder)}/graders/[^/]+\.md"


def _variables(document: _Document, key: str) -> dict[str, str]:
    """Claude Code takes only these names too. Any other, such as PATH, would let a case change the agent."""
    variables: dict[str, str] = document.get(key, dict)
    for name, value in variables.items():
        if not (re.fullmatch(r"EVAL_[A-Z0-9_]*", name) and isinstance(value, str) and "\0" not in value):
            raise document.line(name).error("each variable of `env` must be named EVAL_… and hold text.")
    return variables


def _forbids_skill(graders: list[Any], skill_names: Collection[str]) -> bool:
    """Tell whether a grader wants no call of one of these skills, and none wants a call."""
    on_skills = (one for one in graders if isinstance(one, dict) and one.get("tool") == "Skill")
    own = [
        one
        for one in on_skills
        if not isinstance(match := one.get("input_match"), str) or any(name in match for name in skill_names)
    ]
    return bool(own) and all(one.get("max") == "0" for one in own)
