"""Reads an evals.json: a list of cases, an object that holds them under `evals` or `cases`, or one case alone."""

import json
import json.decoder
import json.scanner
import posixpath
import re
from collections.abc import Collection, Iterator
from typing import Any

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


class _Object(dict[str, Any]):
    """A JSON object that knows where it starts in the text."""

    start = 0


def read_cases(files: Files, path: str, skill_names: Collection[str]) -> Iterator[EvalCase]:
    """Raises BadInput, with the line, for a file or a case that is malformed."""
    source = _EvalsFile(files, path)
    entries = source.entries()
    names = {plain_skill_name(one) for entry in entries if isinstance(one := entry.get("expected_skill"), str)}
    # Catalogs rename skills and leave their evals alone. If no case has the skill's name, the cases use an older one.
    own = names.intersection(skill_names) or names
    for number, entry in enumerate(entries, 1):
        name = str(next((entry[key] for key in ("id", "name") if entry.get(key) not in (None, "")), number))
        key = next((key for key in _PROMPTS if entry.get(key) is not None), "")
        if not key:
            raise source.line(entry).error("the case has no `prompt` or `question`. Add one.")
        prompt = checked_prompt(entry[key], source.line(entry, key))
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
        start = entry.start if isinstance(entry, _Object) else 0
        found = -1 if word is None else self._text.find(json.dumps(word, ensure_ascii=False), start)
        return SourceLine(self._path, self._text.count("\n", 0, max(start, found)) + 1)

    def entries(self) -> list[_Object]:
        whole = listed = self._parse()
        key = next((key for key in _LISTS if key in whole), None) if isinstance(whole, dict) else None
        if isinstance(whole, dict):
            listed = whole[key] if key else [whole] if whole.keys() & _PROMPTS else None
        if not isinstance(listed, list):
            raise self.line(whole, key).error("there is no list of cases. Write one, alone or under `evals`.")
        for entry in listed:
            if not isinstance(entry, _Object):
                raise self.line(whole, entry).error('a case must be an object, such as {"prompt": "…"}.')
        return listed

    def uses_skill(self, entry: _Object, own_names: Collection[str]) -> bool:
        if (said := entry.get("should_trigger")) is not None:
            if not isinstance(said, bool):
                raise self.line(entry, "should_trigger").error("`should_trigger` must be true or false, unquoted.")
            return said
        if "expected_skill" not in entry:
            return True
        if not isinstance(expected := entry["expected_skill"], str | None):
            raise self.line(entry, "expected_skill").error("`expected_skill` must be a skill's name, or null.")
        return bool(expected) and plain_skill_name(expected or "") in own_names

    def inputs(self, entry: _Object, prompt: str) -> Files:
        """Each input goes where the case lists it, and also to any other place at which the prompt names it."""
        listed = entry.get("files") or []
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

    def _parse(self) -> object:
        def parse_object(state: tuple[str, int], *arguments: Any) -> tuple[_Object, int]:
            pairs, end = json.decoder.JSONObject(state, *arguments)  # type: ignore[attr-defined]
            found = _Object(pairs)
            found.start = state[1] - 1
            return found, end

        # Only the scanner that is written in Python lets a caller see where each object starts.
        decoder: Any = json.JSONDecoder()
        decoder.parse_object = parse_object
        decoder.scan_once = json.scanner.py_make_scanner(decoder)  # type: ignore[attr-defined]
        try:
            return decoder.decode(self._text) if self._text.strip() else []
        except json.JSONDecodeError as error:
            fault = f"this is not valid JSON ({error.msg.removesuffix(' at')}, at column {error.colno}). Correct it."
            raise SourceLine(self._path, error.lineno).error(fault) from None
        except (RecursionError, ValueError):
            raise self.line(None).error("it is nested too deeply, or a number is too long. Simplify it.") from None
