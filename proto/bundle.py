"""Packs, limits and digests a skill or plugin. Clients and the server share this, so they agree on all three."""

import contextlib
import hashlib
import os
import stat
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from skill_oracle.proto import plugin_layout
from skill_oracle.proto.errors import BadInput
from skill_oracle.v1.skill_pb2 import Skill, SkillFile

MANIFEST = "SKILL.md"
# A plugin is often the root of a checkout, whose own folders are no part of it.
_CHECKOUT_FOLDERS = (".git", ".venv")
_TOOL_FOLDERS = (".git", "node_modules")


@dataclass(frozen=True)
class SkillLimits:
    """The largest skill that is accepted: its bytes, files, folder depth and bytes of SKILL.md."""

    skill_bytes: int = 64 * 2**20
    skill_files: int = 5000
    skill_depth: int = 32
    skill_md_bytes: int = 2**20


def pack(folder: str | os.PathLike[str], limits: SkillLimits | None = None) -> Skill:
    """Read a skill's or plugin's folder. A link that stays inside it is packed as a copy of its target."""
    root = Path(folder)
    if root.name.lower() == MANIFEST.lower() and root.is_file():
        root = root.parent
    if not root.is_dir():
        cause = "is not a folder" if root.exists() else "does not exist"
        raise BadInput(f"{root} {cause}. Name the folder that holds the skill's {MANIFEST}.")
    limits = limits or SkillLimits()
    with _readable():
        plugin = is_plugin_folder(root)
        if not plugin:
            _manifest_name(os.listdir(root), str(root))
    skill = Skill(files=read_files(root, limits, root, skipped=_CHECKOUT_FOLDERS if plugin else ()))
    validate(skill, limits, str(root))
    return skill


def is_plugin_folder(folder: Path) -> bool:
    markers = (path for path in plugin_layout.MARKERS if os.path.isfile(folder / path))
    return bool(plugin_layout.marker([*os.listdir(folder), *markers]))


def read_files(
    root: Path, limits: SkillLimits, within: Path, kind: str = "skill", skipped: tuple[str, ...] = ()
) -> Iterator[SkillFile]:
    """Yield every file below `root`, except in those of its own folders that are `skipped`.

    A link may lead anywhere inside the folder `within`. `kind` is the word for that folder in error messages.
    """
    tally = _Tally(str(root), limits, kind)
    with _readable():
        for path, status in _walk(root, root, (within.resolve(), root.resolve()), tally, skipped):
            relative = path.relative_to(root).as_posix()
            tally.add(relative, status.st_size)
            yield SkillFile(path=relative, content=path.read_bytes(), executable=bool(status.st_mode & 0o100))


@contextlib.contextmanager
def _readable() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise BadInput(f"{error.filename} cannot be read: {error.strerror}. Fix or remove it.") from None


def validate(skill: Skill, limits: SkillLimits, name: str) -> None:
    """Refuse a skill that could not have come from `pack`."""
    tally = _Tally(name, limits)
    paths: set[str] = set()
    for file in skill.files:
        tally.check_name(file.path)
        parts = file.path.split("/")
        if "\0" in file.path or any(part in ("", ".", "..") or len(part.encode()) > 255 for part in parts):
            raise BadInput(f"{name}: {file.path!r} is not a plain path inside the skill. Rename the file.")
        if file.path in paths:
            raise BadInput(f"{name}/{file.path} is there twice. Send each file once.")
        paths.add(file.path)
        tally.add(file.path, len(file.content))
    for path in paths:
        if clash := next((parent for parent in Path(path).parents if str(parent) in paths), None):
            raise BadInput(f"{name}/{clash} is both a file and a folder. Rename one.")
    _manifest_name(list(paths), name)


def check_depths(paths: Iterable[str], limits: SkillLimits, name: str) -> None:
    """Refuse a skill that is too deep before it is copied, since Python makes and removes folders by recursion."""
    for path in paths:
        _Tally(name, limits).enter("/".join(path.split("/")[: limits.skill_depth + 1]))


def digest(skill: Skill) -> str:
    """Digest every file's path, bytes and executable bit."""
    total = hashlib.sha256()
    for file in sorted(skill.files, key=lambda file: file.path.encode()):
        total.update(file.path.encode() + b"\0" + (b"x" if file.executable else b"-"))
        total.update(hashlib.sha256(file.content).digest())
    return "sha256:" + total.hexdigest()


def manifest(skill: Skill) -> SkillFile:
    """Return the SKILL.md, or the file that marks a plugin."""
    name = _manifest_name([file.path for file in skill.files], "the skill")
    return next(file for file in skill.files if file.path == name)


def _manifest_name(paths: list[str], name: str) -> str:
    found = sorted(path for path in paths if path.lower() == MANIFEST.lower())
    if marker := plugin_layout.marker(paths):
        return marker
    if not found:
        raise BadInput(f"{name} has no {MANIFEST}. Name the folder that holds one, or a plugin's folder.")
    if len(found) > 1:
        raise BadInput(f"{name} has both {found[0]} and {found[1]}, and agents differ on which counts. Keep one.")
    return found[0]


@dataclass
class _Tally:
    name: str
    limits: SkillLimits
    kind: str = "skill"
    files: int = 0
    folders: int = 0
    size: int = 0

    def add(self, path: str, size: int) -> None:
        self.files += 1
        self.size += size
        self._check(path, "skill_files", self.files, "files")
        self._check(path, "skill_bytes", self.size, "bytes")
        self._check(path, "skill_depth", path.count("/") + 1, "levels")
        self.check_name(path)
        if path.lower() == MANIFEST.lower():
            self._check(path, "skill_md_bytes", size, f"bytes in {MANIFEST}")

    def enter(self, path: str) -> None:
        # Folders are counted too, because links can multiply empty folders without ever adding a file.
        self.folders += 1
        self._check(path, "skill_files", self.folders, "folders")
        self._check(path, "skill_depth", path.count("/") + 1, "levels")

    def _check(self, path: str, limit: str, value: int, unit: str) -> None:
        if value > (most := getattr(self.limits, limit)):
            other_way = f", or raise limits.{limit} in the config" if self.kind == "skill" else ""
            remedy = "Nest its folders less deeply" if limit == "skill_depth" else f"Make the {self.kind} smaller"
            if limit != "skill_depth" and (made := next((n for n in path.split("/") if n in _TOOL_FOLDERS), None)):
                remedy = f"Move {made} out of the {self.kind}"
            raise BadInput(
                f"{self.name}/{path} takes the {self.kind} over the limit of {most:,} {unit}. {remedy}{other_way}."
            )

    def check_name(self, path: str) -> None:
        try:
            too_long = len(path.encode()) > 2048
        except UnicodeEncodeError:
            raise BadInput(f"{self.name}/{path!a} has a name that is not UTF-8. Rename it.") from None
        if too_long:
            raise BadInput(f"{self.name}/{path[:80]}… has a path of over 2,048 bytes. Shorten it.")


def _refuse_environment(folder: Path, kind: str) -> None:
    """Refuse a virtual environment that links to its interpreter. To skip it would leave code unjudged."""
    if os.path.isfile(folder / "pyvenv.cfg") and os.path.islink(folder / "bin/python"):
        raise BadInput(
            f"{folder} is a Python virtual environment, which works only on this machine. Move it out of the {kind}, "
            "and name its packages in a requirements.txt."
        )


def _walk(
    root: Path, folder: Path, ancestors: tuple[Path, ...], tally: _Tally, skipped: tuple[str, ...] = ()
) -> Iterator[tuple[Path, os.stat_result]]:
    for path in sorted(path for path in folder.iterdir() if path.name not in skipped):
        real = Path(os.path.realpath(path))
        if not real.is_relative_to(ancestors[0]):
            remedy = f"Copy the {'folder' if real.is_dir() else 'file'} in." if real.exists() else "Remove it."
            raise BadInput(f"{path} is a link to {os.readlink(path)}, outside the {tally.kind}. {remedy}")
        if real in ancestors or not path.exists():
            raise BadInput(f"{path} is a link that leads nowhere, or in a circle. Remove it.")
        status = path.stat()
        if stat.S_ISDIR(status.st_mode):
            _refuse_environment(path, tally.kind)
            tally.enter(path.relative_to(root).as_posix())
            yield from _walk(root, path, (*ancestors, real), tally)
        elif stat.S_ISREG(status.st_mode):
            yield path, status
        else:
            raise BadInput(f"{path} is a pipe, socket or device, not a file. Remove it.")
