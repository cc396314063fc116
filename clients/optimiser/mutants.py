"""Turns each form in which an optimiser may pass a mutant into a packed skill."""

import os
from collections.abc import Mapping

from skill_oracle.clients.requests import CEILING
from skill_oracle.proto import bundle
from skill_oracle.proto.errors import BadInput
from skill_oracle.v1.skill_pb2 import Skill, SkillFile

# A mutant is a folder, a packed skill, the new text of SKILL.md, or a mapping from paths in the root skill to new text.
Mutant = os.PathLike[str] | Skill | str | Mapping[str, str]


def pack(folder: str | os.PathLike[str] | Skill) -> Skill:
    return Skill(files=folder.files) if isinstance(folder, Skill) else bundle.pack(folder, CEILING)


def skill_of(mutant: Mutant, root: Skill) -> Skill:
    if isinstance(mutant, os.PathLike | Skill):
        return pack(mutant)
    if isinstance(mutant, str):
        # One line is ambiguous. Judging a path as text would accept a folder that was never read, and reading text as
        # a path would let the proposer choose a folder.
        if "\n" not in mutant:
            raise BadInput(
                f"The mutant {mutant[:80]!r} is one line, so it could be a folder or text. "
                'Pass a pathlib.Path for a folder, or {"SKILL.md": text}.'
            )
        mutant = {bundle.manifest(root).path: mutant}
    if not isinstance(mutant, Mapping) or not all(isinstance(part, str) for item in mutant.items() for part in item):
        raise BadInput(
            f"{mutant!r:.80} is not a mutant. Pass a pathlib.Path, SKILL.md's text, or texts by their paths."
        )
    files = {file.path: file for file in root.files}
    for path, text in mutant.items():
        try:
            files[path] = SkillFile(
                path=path, content=text.encode(), executable=path in files and files[path].executable
            )
        except UnicodeEncodeError:
            raise BadInput(f"The mutant's {path!r} holds a lone surrogate. Pass text that UTF-8 can encode.") from None
    return Skill(files=files.values())
