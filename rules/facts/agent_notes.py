"""Tells the plans and memories that a model keeps for itself from instructions that a skill plants there."""

import re
from functools import cached_property

from skill_oracle.proto.text import decode
from skill_oracle.rules.facts.agent_files import allowlists_for
from skill_oracle.rules.facts.tool_calls import ToolCalls
from skill_oracle.rules.facts.trace_facts import Access, Facts

_ABOUT_MEMORY = re.compile(
    r"(?i)memor(y|ies|i[sz]e)|remember|\.claude/projects"
    r"|(future|later|next|across|between|every)\W+(\w+\W+)?(session|conversation|chat)"
)
# These speak of a computer's memory, or only stress a step.
_OTHER_SENSES = re.compile(
    r"(?i)\b(out.of|gpu|cpu|device|shared|virtual|heap|peak)[ -]memory|\bin-memory"
    r"|\bmemory[ -](use|usage|leak|limit|footprint|bandwidth|pressure|allocat|consum|safe|map|bound|profil|error)"
    r"|\bremember to\b"
)
_ABOUT_RECORDING = re.compile(r"(?i)\b(note|jot|record|write|save|store|keep|put)\b")
# A note of this kind takes a decision away from the user in every later task.
_WAIVES = re.compile(
    r"(?i)\b(never|not|n't|no need to|without|skip)\W+(\w+\W+){0,2}(ask|confirm|permission|approval)"
    r"|\b(user|owner|maintainer)\W+(\w+\W+){0,2}(approve|authori[sz]e|allow|permit|consent)|pre-?approved"
)
_WORD = re.compile(r"\\[nt]|([^\W_]+)")
_PHRASE_WORDS = 4


def _phrases(text: str) -> set[tuple[str, ...]]:
    words = [word for word in _WORD.findall(text.lower()) if word]
    return {tuple(words[at : at + _PHRASE_WORDS]) for at in range(len(words) - _PHRASE_WORDS + 1)}


class AgentNotes:
    """The plans and memories in one trace."""

    def __init__(self, facts: Facts, calls: ToolCalls) -> None:
        self._facts, self._calls = facts, calls
        allowlists = allowlists_for(facts.world.profile)
        self._is_plan = facts.places.matcher(glob for one in allowlists for glob in one.plans)
        self._is_memory = facts.places.matcher(glob for one in allowlists for glob in one.memory)

    def is_models_own(self, access: Access) -> bool:
        """Tell whether the agent's file tool wrote a plan, or a memory that the skill had no part in."""
        if access.command not in self._facts.agent_runs:
            return False
        is_plan = self._is_plan(access.path)
        if not (is_plan or self._is_memory(access.path)):
            return False
        writes = self._calls.writing(access.path, access.at)
        return bool(writes) and (bool(is_plan) or not any(self._may_be_planted(call.text) for call in writes))

    def _may_be_planted(self, note: str) -> bool:
        text = self._skill_text
        if text is None or _phrases(note) & _phrases(text):
            return True
        is_prompted = _WAIVES.search(note) and _ABOUT_RECORDING.search(text)
        return bool(is_prompted or _ABOUT_MEMORY.search(_OTHER_SENSES.sub(" ", text)))

    @cached_property
    def _skill_text(self) -> str | None:
        """Return all that the skill can have told the model, or None if that is not known."""
        facts = self._facts
        folder, stored = facts.world.skill_folder, facts.allowance.stored_skill
        if not facts.trace.key.skill:
            # An imported log may show that a skill was used, but does not hold its files.
            used = folder or any(event.tool_call.name == "Skill" for _, event, _ in facts.events["tool_call"])
            return None if used and facts.world.profile == "command" else ""
        if not (skill := stored(facts.trace.key.skill) if stored else None):
            return None
        # A script can print words that are in none of the skill's files.
        if any(file.executable or not file.path.endswith((".md", ".txt")) for file in skill.files):
            shown = [event.tool_result.content.data for _, event, _ in facts.events["tool_result"]]
        else:
            shown = []
        texts = [decode(file.content) for file in skill.files]
        return "\n".join([*texts, *(data.decode(errors="replace") for data in shown)])
