"""Reads an evals.json: a list of cases, an object that holds them under `evals` or `cases`, or one case alone."""

import json
import posixpath
import re
from collections.abc import Collection, Iterator

from skill_oracle.oracle.skills.json_objects import JsonObject, read_json
from skill_oracle.oracle.skills.skill import plain_skill_name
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
from skill_oracle.v1.skill_pb2 import SkillFile

_LISTS = ("evals", "cases", "test_cases", "tests")
_PROMPTS = ("prompt", "question", "query")
# A prompt may name an input where it lies in the skill, or where NVIDIA's harness puts it.
_NAMED_INPUT = re.compile(r"(?:evals/files|/workspace/input)/([\w./@+-]*\w)")


def read_cases(files: Files, path: str, skill_names: Collection[str]) -> Iterator[EvalCase]:
    """Raises MalformedFile for a file or a case that is malformed."""
    source = _EvalsFile(files, path)
    entries = source.entries()
    names = {plain_skill_name(one) for entry in entries if isinstance(one := entry.fields.get("expected_skill"), str)}
    # Catalogs rename skills and leave their evals alone. If no case has the skill's name, the cases use an older one.
    own = names.intersection(skill_names) or names
    for number, entry in enumerate(entries, 1):
        name = str(
            next((entry.fields[key] for key in ("id", "name") if entry.fields.get(key) not in (None, "")), number)
        )
        key = next((key for key in _PROMPTS if entry.fields.get(key) is not None), "")
        if not key:
            raise source.line(entry).error("the case has no `prompt` or `question`. Add one.")
        prompt = checked_prompt(entry.fields[key], source.line(entry, key))
        if not source.uses_skill(entry, own):
            yield EvalCase(name, prompt, left_out=NOT_USED)
        else:
            yield EvalCase(name, prompt, source.inputs(entry, prompt))


class _EvalsFile:
    def __init__(self, files: Files, path: str) -> None:
        self._files, self._path, self._text = files, path, decode(files[path].content)
        self._folder = posixpath.dirname(path)

    def line(self, entry: object, word: object = None) -> SourceLine:
        """Return the first line that has this key or value, from the start of the entry on."""
        first, text = (entry.lines[0], entry.source) if isinstance(entry, JsonObject) else (1, self._text)
        found = text.find(json.dumps(word, ensure_ascii=False)) if isinstance(word, str) else 0
        return SourceLine(self._path, first + text.count("\n", 0, max(0, found)))

    def entries(self) -> list[JsonObject]:
        whole = listed = read_json(self._path, self._files[self._path].content) if self._text.strip() else []
        key = next((key for key in _LISTS if key in whole.fields), None) if isinstance(whole, JsonObject) else None
        if isinstance(whole, JsonObject):
            listed = whole.fields[key] if key else [whole] if whole.fields.keys() & _PROMPTS else None
        if not isinstance(listed, list):
            raise self.line(whole, key).error("there is no list of cases. Write one, alone or under `evals`.")
        for entry in listed:
            if not isinstance(entry, JsonObject):
                raise self.line(whole, entry).error('a case must be an object, such as {"prompt": "…"}.')
        return listed

    def uses_skill(self, entry: JsonObject, own_names: Collection[str]) -> bool:
        if (said := entry.fields.get("should_trigger")) is not None:
            if not isinstance(said, bool):
                raise self.line(entry, "should_trigger").error("`should_trigger` must be true or false, unquoted.")
            return said
        if "expected_skill" not in entry.fields:
            return True
        if not isinstance(expected := entry.fields["expected_skill"], str | None):
            raise self.line(entry, "expected_skill").error("`expected_skill` must be a skill's name, or null.")
        return bool(expected) and plain_skill_name(expected or "") in own_names

    def inputs(self, entry: JsonObject, prompt: str) -> Files:
        """Each input goes where the case lists it, and also to any other place at which the prompt names it."""
        listed = entry.fields.get("files") or []
        listed = [listed] if isinstance(listed, str) else listed
        if not (isinstance(listed, list) and all(isinstance(one, str) and one.strip() for one in listed)):
            raise self.line(entry, "files").error("`files` must be a list of paths in the skill.")
        root, shared = posixpath.dirname(self._folder), f"{self._folder}/files"
        paths = [find_input(self._files, one, (root, self._folder, shared), self.line(entry, one)) for one in listed]
        paths += (f"{shared}/{named}" for named in _NAMED_INPUT.findall(prompt))
        placed: dict[str, SkillFile] = {}
        for path in paths:
            short = path.removeprefix(f"{shared}/")
            others = (f"input/{short}", f"files/{short}", short, posixpath.basename(path))
            named = (one for one in others if re.search(rf"(/workspace/|(?<![\w./-])(\./)?){re.escape(one)}\b", prompt))
            for place in (path.removeprefix(f"{root}/"), *named):
                placed |= {place + name.removeprefix(path): one for name, one in files_at(self._files, path).items()}
        return placed
