"""The files in which a candidate differs from its baseline."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import PurePosixPath

from skill_oracle.oracle.coverage.kinds import FileKinds, Kind, programs
from skill_oracle.oracle.coverage.skill_md import SkillMd
from skill_oracle.oracle.skills.skill import ParsedSkill
from skill_oracle.v1.skill_pb2 import SkillFile

_IDLE = ("inert", "unused")


@dataclass(frozen=True)
class ChangedFile:
    """One file that was added, changed, moved or deleted."""

    path: str
    kind: Kind
    # `old` is absent for a new file, and `new` for a deleted one. After a move, `old` has another path.
    old: SkillFile | None
    new: SkillFile | None

    @property
    def is_move(self) -> bool:
        return bool(self.old and self.new and self.old.path != self.new.path and self.kind != "manifest")


class SkillChange:
    """The difference between a candidate and its baseline. With no baseline, all of the candidate is the change."""

    def __init__(self, candidate: ParsedSkill, baseline: ParsedSkill | None) -> None:
        self.candidate, self.baseline = FileKinds(candidate), FileKinds(baseline) if baseline else None

    @cached_property
    def files(self) -> list[ChangedFile]:
        return sorted(self._files(), key=lambda file: file.path)

    def skill_md(self, file: ChangedFile, blocks_are_code: bool) -> tuple[SkillMd, SkillMd | None]:
        """Return the candidate's version of a file of the kind `manifest`, and the baseline's."""
        old = self.baseline.manifests.get(file.old.path) if self.baseline and file.old else None
        new = SkillMd(self.candidate.manifests[file.path], blocks_are_code)
        return new, SkillMd(old, blocks_are_code) if old else None

    def references(self, most_bytes: int) -> tuple[str, ...]:
        """Return the changed documents to give a model. The smallest are taken first, up to `most_bytes` in all."""
        # An agent loads only one of a plugin's skills for certain, so the others are given as documents.
        kinds = ("prose", "manifest") if self.candidate.skill.plugin else ("prose",)
        changed = (file.new for file in self.files if file.kind in kinds and file.new and not file.is_move)
        chosen, size = [], 0
        for file in sorted(changed, key=lambda file: len(file.content)):
            if (size := size + len(file.content)) <= most_bytes:
                chosen.append(file.path)
        return tuple(sorted(chosen))

    @cached_property
    def needs_commands(self) -> bool:
        """Whether some of the change is exercised only by running the skill's own commands."""
        return any(self._needs_commands(file) for file in self.files)

    def _needs_commands(self, file: ChangedFile) -> bool:
        if not file.new or file.is_move:
            return bool(file.old and file.kind == "data" and self.candidate.code_names(file.old.path))
        if file.kind == "manifest":
            new, old = self.skill_md(file, blocks_are_code=False)
            return bool(new.commands - (old.commands if old else set()))
        if file.kind == "prose":
            return self.candidate.code_names(file.path)
        # A hook may reach a script by a path that it computes, which only a trial shows.
        return bool(programs(file.new)) if file.kind == "unused" else file.kind != "inert"

    def _files(self) -> Iterator[ChangedFile]:
        new, old = self.candidate, self.baseline
        before = dict(old.files) if old else {}
        if old and not (old.skill.plugin or new.skill.plugin):
            # `skill.md` and `SKILL.md` are one file to a trial.
            before[min(new.manifests)] = before.pop(min(old.manifests))
        gone = defaultdict(list)
        for path in sorted(before.keys() - new.files.keys()):
            gone[_identity(before[path])].append(before[path])
        for path, file in new.files.items():
            earlier = before.get(path)
            if not earlier and (same := gone.get(_identity(file))) and self._may_move(same[-1].path, path):
                earlier = same.pop()
            if old and earlier and earlier.path == path and _comes_into_use(path, old, new):
                # No trial vouched for it while it did nothing, so it is new now that the skill uses it.
                yield ChangedFile(path, new.kind(path), None, file)
            elif file != earlier:
                yield ChangedFile(path, new.kind(path), earlier, file)
        for file in (file for same in gone.values() for file in same):
            assert old
            yield ChangedFile(file.path, old.kind(file.path), file, None)

    def _may_move(self, source: str, target: str) -> bool:
        """Tell whether a move can be treated as unchanged content.

        It cannot if it makes an inert file active, or gives the file a name that existing code refers to.
        """
        assert self.baseline
        renamed = PurePosixPath(source).name != PurePosixPath(target).name
        if renamed and self.baseline.code_names(target):
            return False
        # An agent finds a plugin's settings by their paths.
        kind = self.candidate.kind(target)
        return kind != "settings" and kind in (self.baseline.kind(source), *_IDLE)


def _comes_into_use(path: str, old: FileKinds, new: FileKinds) -> bool:
    if not (old.inert_as(path) or old.skill.plugin or new.skill.plugin):
        return False
    before, now = old.kind(path), new.kind(path)
    return (before in _IDLE and now not in _IDLE) or (now in ("manifest", "settings") and before != now)


def _identity(file: SkillFile) -> tuple[str, bool, bytes]:
    return PurePosixPath(file.path).suffix, file.executable, file.content
