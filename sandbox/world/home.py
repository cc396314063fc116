"""Moves a trial to another home folder. Which one it has is known only once its task's image has been read."""

import dataclasses
import io
import re
import zipfile

from skill_oracle.sandbox.spec import SeedFile, TrialSpec


def with_home(spec: TrialSpec, home: str) -> TrialSpec:
    """Return the spec with all that the oracle put in, or said about, the usual home folder moved to this one."""
    usual = re.compile(rf"{re.escape(spec.home)}(?![\w.-])")

    def moved(text: str) -> str:
        return usual.sub(home, text)

    def moved_content(content: bytes) -> bytes:
        if not content.startswith(b"PK\3\4"):
            return moved(content.decode(errors="surrogateescape")).encode(errors="surrogateescape")
        # Python's coverage hook is a zip file, whose checksums must follow its members.
        with zipfile.ZipFile(io.BytesIO(content)) as old, zipfile.ZipFile(packed := io.BytesIO(), "w") as new:
            for member in old.infolist():
                new.writestr(zipfile.ZipInfo(member.filename), moved_content(old.read(member)))
        return packed.getvalue()

    def moved_file(file: SeedFile) -> SeedFile:
        is_the_skills = file.path in spec.sources or (spec.skill_folder and file.path.startswith(spec.skill_folder))
        names_home = not is_the_skills and spec.home.encode() in file.content
        content = moved_content(file.content) if names_home else file.content
        return dataclasses.replace(file, path=moved(file.path), content=content)

    return dataclasses.replace(
        spec,
        home=home,
        argv=tuple(map(moved, spec.argv)),
        env={name: moved(value) for name, value in spec.env.items()},
        files=tuple(map(moved_file, spec.files)),
        skill_folder=moved(spec.skill_folder),
        sources={moved(path): source for path, source in spec.sources.items()},
    )
