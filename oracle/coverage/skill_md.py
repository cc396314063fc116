"""Splits a SKILL.md into the code that it holds and the prose around that."""

import re
from functools import cached_property

from skill_oracle.oracle.agents.runbook.snippets import Snippet, snippets
from skill_oracle.oracle.skills.skill import NOT_PROSE, ParsedSkill
from skill_oracle.proto import bundle
from skill_oracle.proto.text import decode

_INLINE_COMMAND = re.compile(r"(?<!\S)!`[^`]+`")
_COMMENT = re.compile(r"""(?:\\.|'[^']*'|"(?:\\.|[^"\\])*"|[^\\'"])*?(?<!\S)(#(?!!).*)""")
_PROMPT_HOOK = re.compile(r"\b(?:prompt|agent)\b")


class SkillMd:
    """A SKILL.md, split into code and prose.

    Load-time commands and hooks are code to every agent. Fenced shell blocks are code only to the runbook.
    """

    def __init__(self, skill: ParsedSkill, blocks_are_code: bool) -> None:
        self._manifest = skill.manifest
        self.snippets = [snippet for snippet in snippets(skill) if blocks_are_code or snippet.kind != "block"]
        self._lines = decode(bundle.manifest(skill.skill).content).split("\n")

    @cached_property
    def commands(self) -> set[tuple[str, str]]:
        return set(map(self.identity, self.snippets))

    def identity(self, snippet: Snippet) -> tuple[str, str]:
        """Return the value by which snippets are compared. A hook that has no command is compared by its text."""
        return snippet.kind, snippet.script or "\n".join(self._lines[snippet.first_line - 1 : snippet.last_line])

    @cached_property
    def prose(self) -> dict[int, str]:
        """The lines that only a model would act on, by their numbers."""
        body = self._manifest.body.split("\n")
        lines = self._front_matter_prose() | dict(enumerate(body, len(self._lines) - len(body) + 1))
        for snippet in self.snippets:
            script = dict(enumerate(snippet.script.splitlines(), snippet.script_line))
            comments = _comments(snippet) if snippet.kind == "block" else {}
            for number in lines.keys() & range(snippet.first_line, snippet.last_line + 1):
                if snippet.kind == "load" and not self._lines[snippet.first_line - 1].lstrip().startswith("```"):
                    lines[number] = _INLINE_COMMAND.sub("", lines[number])
                # A transcript's output is blank in the script, and stays prose.
                elif snippet.kind != "block" or script.get(number, "a fence").strip():
                    lines[number] = comments.get(number, "")
        return lines

    def _front_matter_prose(self) -> dict[int, str]:
        lines: dict[int, str] = {}
        for name, text in sorted(self._manifest.sections().items()):
            if name not in NOT_PROSE and (name != "hooks" or _PROMPT_HOOK.search(text)):
                own = text.rstrip().split("\n")
                start = next((at for at, line in enumerate(self._lines, 1) if line.startswith(own[0])), 1)
                lines.update(enumerate(own, start))
        return lines


def _comments(block: Snippet) -> dict[int, str]:
    """A model reads a block's comments as it does the sentences around it, and no shell acts on them."""
    lines = enumerate(block.script.splitlines(), block.script_line)
    return {number: found[1] for number, line in lines if (found := _COMMENT.match(line))}
