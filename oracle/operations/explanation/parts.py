"""Splits a change into parts, and makes the skill that has only some of them."""

import difflib
import itertools
import re
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from skill_oracle.oracle.operations.explanation.saving import FileForm
from skill_oracle.oracle.operations.explanation.search import Kept
from skill_oracle.oracle.operations.explanation.units import Unit, split
from skill_oracle.proto import bundle
from skill_oracle.v1.skill_pb2 import Skill, SkillFile

_MOST_COMPARED = 2500
_ALIKE = 0.6
# Either side may be missing, but not both.
_Pair = tuple[Unit | None, Unit | None]


@dataclass(frozen=True)
class ChangePart:
    """A sentence, statement, hunk or file that the candidate adds, changes or removes."""

    path: str
    # A whole file has no line and no text. A removed part has the baseline's.
    line: int = 0
    text: str = ""
    removed: bool = False
    # The new file, block or compound statement that it is inside, and cannot be kept without.
    parent: int | None = None


class _Edit(NamedTuple):
    old: Unit | None
    new: Unit | None
    # None if every mutant has the candidate's side.
    part: int | None


class _FileChange(NamedTuple):
    old: SkillFile | None
    new: SkillFile | None
    # The part that is the file as a whole, if any. If both versions are split, it is the change of form alone.
    part: int | None
    edits: Sequence[_Edit] = ()
    # The baseline's form and the candidate's. A new file has only the second.
    forms: Sequence[FileForm] = ()


class SplitChange:
    """The parts in which a candidate differs from its baseline."""

    def __init__(self, candidate: Skill, baseline: Skill | None) -> None:
        self.parts: list[ChangePart] = []
        new, old = ({file.path: file for file in skill.files} for skill in (candidate, baseline or Skill()))
        self._manifest = bundle.manifest(candidate).path
        if baseline and (former := bundle.manifest(baseline).path).lower() == self._manifest.lower():
            file = old.pop(former)
            old[self._manifest] = SkillFile(path=self._manifest, content=file.content, executable=file.executable)
        self._files = [self._split(path, old.get(path), new.get(path)) for path in sorted({*old, *new})]

    @property
    def parents(self) -> list[int | None]:
        return [part.parent for part in self.parts]

    def mutant(self, kept: Kept) -> Skill:
        """Return the candidate with all other parts as they are in the baseline."""
        return Skill(files=filter(None, (self._file(change, kept) for change in self._files)))

    def _add(self, part: ChangePart) -> int:
        self.parts.append(part)
        return len(self.parts) - 1

    def _split(self, path: str, old: SkillFile | None, new: SkillFile | None) -> _FileChange:
        if old == new:
            return _FileChange(old, new, None)
        before, after = old and split(old), new and split(new)
        if before and after:
            part = None if before.form == after.form else self._add(ChangePart(path))
            edits = self._edits(path, list(_aligned(before.units, after.units)), None)
            return _FileChange(old, new, part, list(edits), (before.form, after.form))
        # A skill cannot lack its manifest.
        part = None if path == self._manifest and not old else self._add(ChangePart(path, removed=not new))
        if old or not (after and any(unit.statements for unit in after.units)):
            return _FileChange(old, new, part)
        edits = self._edits(path, [(None, unit) for unit in after.units], part)
        return _FileChange(old, new, part, list(edits), (after.form,))

    def _edits(self, path: str, pairs: Sequence[_Pair], file_part: int | None) -> Iterator[_Edit]:
        # The statements whose first line was added or removed take those inside them along.
        added = {new.offset for old, new in pairs if new and not old}
        removed = {old.offset for old, new in pairs if old and not new}
        rewritten = {old.statements[:1]: new.statements[:1] for old, new in pairs if old and new and old.key != new.key}
        numbers: dict[Hashable, int] = {}
        hunk = 0
        for old, new in pairs:
            unit = new or old
            assert unit
            if unit.is_fixed or (old and new and old.key == new.key):
                hunk += 1
                yield _Edit(old, new, None)
                continue
            outer = next((numbers[one,] for one in unit.statements[1:] if one in added and (one,) in numbers), None)
            name: Hashable = unit.statements[:1]
            if not unit.statements:
                name = hunk
            elif not new:
                outermost = [one for one in unit.statements if one in removed][-1:] or unit.statements[:1]
                name, outer = rewritten.get(unit.statements[:1]) or ("removed", *outermost), None
            elif old and old.text == new.text and outer is not None:
                # It was only indented, to go inside a new statement.
                yield _Edit(old, new, outer)
                continue
            if name not in numbers:
                parent = file_part if outer is None else outer
                numbers[name] = self._add(ChangePart(path, unit.line, unit.text.rstrip(), not new, parent))
            elif (part := self.parts[numbers[name]]).removed and new:
                self.parts[numbers[name]] = replace(part, line=new.line, text=new.text.rstrip(), removed=False)
            elif part.removed == (not new):
                self.parts[numbers[name]] = replace(part, text=f"{part.text}\n{unit.text.rstrip()}")
            yield _Edit(old, new, numbers[name])

    def _file(self, change: _FileChange, kept: Kept) -> SkillFile | None:
        old, new, part, edits, forms = change
        is_kept = part is None or part in kept
        if not (is_kept or (old and forms)):
            return old
        if not new or (is_kept and all(edit.part is None or edit.part in kept for edit in edits)):
            return new
        units, form = list(self._units(edits, kept)), forms[-1 if is_kept else 0]
        # The baseline's own bytes let its stored trials be used.
        if old and form == forms[0] and _outline(units) == _outline(edit.old for edit in edits if edit.old):
            return old
        return form.save(new.path, "".join(unit.lead + unit.text for unit in units))

    def _units(self, edits: Sequence[_Edit], kept: Kept) -> Iterator[Unit]:
        filled = {new.block for old, new, part in edits if new and (old or part is None or part in kept)}
        dropped, last = None, None
        for old, new, part in edits:
            unit = new if part is None or part in kept else old
            parent = None if part is None else self.parts[part].parent
            is_placed = parent is None or parent in kept
            if unit and new and (new.is_prose or (parent is not None and is_placed)):
                unit = replace(unit, lead=new.lead)
            elif not unit and new and new.filler and new.block not in filled and is_placed:
                filled.add(new.block)
                unit = replace(new, text=new.filler)
            if not unit:
                dropped = dropped or (new if new and ("\n" in new.lead or not last) else None)
                continue
            if dropped and unit.text and (not last or unit.lead.count("\n") < dropped.lead.count("\n")):
                unit = replace(unit, lead=_lead_in_place_of(dropped, unit, old))
            elif last and unit.text and "\n" not in unit.lead and not (unit.is_prose and last.is_prose):
                unit = replace(unit, lead="\n" + unit.lead)
            elif last and unit.text and not unit.lead and last.text.isascii():
                unit = replace(unit, lead=" ")
            dropped, last = None, unit
            yield unit


def _lead_in_place_of(dropped: Unit, unit: Unit, old: Unit | None) -> str:
    """Return the lead of a unit that now starts the file, paragraph or item that the dropped one started."""
    if "\n" not in unit.lead:
        return dropped.lead if unit.is_prose and dropped.is_prose else "\n" + unit.lead
    if not (unit.is_prose and dropped.is_prose) and old and 0 < old.lead.count("\n") <= unit.lead.count("\n"):
        # The blank line came with the dropped code.
        return unit.lead
    return dropped.lead[: dropped.lead.rfind("\n") + 1] + unit.lead.rpartition("\n")[2]


def _outline(units: Iterable[Unit]) -> list[tuple[str, str]]:
    """Return what a file says, without its wrapping and the numbers of its lists."""
    return [(re.sub(r"[\s\d]", "", unit.lead), unit.key) for unit in units]


def _aligned(old: Sequence[Unit], new: Sequence[Unit]) -> Iterator[_Pair]:
    matcher = difflib.SequenceMatcher(None, [unit.key for unit in old], [unit.key for unit in new])
    for tag, old_start, old_stop, new_start, new_stop in matcher.get_opcodes():
        before, after = old[old_start:old_stop], new[new_start:new_stop]
        yield from zip(before, after, strict=True) if tag == "equal" else _paired(before, after)


def _paired(old: Sequence[Unit], new: Sequence[Unit]) -> Iterator[_Pair]:
    """Pair each old unit with its rewritten form, so that taking out the new one puts the old one back."""
    likeness, i, j = 0.0, 0, 0
    if 0 < len(old) * len(new) <= _MOST_COMPARED:
        likeness, i, j = max(
            (difflib.SequenceMatcher(None, before.text[:300], after.text[:300]).ratio(), i, j)
            for (i, before), (j, after) in itertools.product(enumerate(old), enumerate(new))
        )
    if likeness < _ALIKE and not len(old) == len(new) == 1:
        yield from ((unit, None) for unit in old)
        yield from ((None, unit) for unit in new)
        return
    yield from _paired(old[:i], new[:j])
    # No mutant takes out a fixed unit or puts one back, so it cannot stand for another.
    yield from [(old[i], new[j])] if old[i].is_fixed == new[j].is_fixed else [(old[i], None), (None, new[j])]
    yield from _paired(old[i + 1 :], new[j + 1 :])
