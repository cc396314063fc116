"""Keeps on disk what each set of packages first resolved to, so that later runs get the same bytes."""

import asyncio
import contextlib
import fcntl
from collections.abc import AsyncIterator, Mapping
from pathlib import Path

from pydantic import ValidationError

from skill_oracle.oracle.dependencies.table import Package
from skill_oracle.rules.schema import Strict
from skill_oracle.sandbox.layers import build


class Omission(Strict):
    """A package that was asked for, and is not in the layer."""

    package: Package
    # Says what happened, after the package's name.
    cause: str
    remedy: str
    # It could not be had, and is tried again at the next run. Otherwise it was left out on purpose.
    failed: bool = True


class Pin(Strict):
    """The layer that a set of packages resolved to."""

    # Empty if none of them is installed.
    layer: str = ""
    # Of each PyPI package in it.
    versions: dict[str, str] = {}
    omissions: tuple[Omission, ...] = ()

    def failures(self) -> set[Package]:
        return {one.package for one in self.omissions if one.failed}


def _place(folder: str, name: str) -> Path:
    return build.folder() / folder / name


def read(needs_digest: str) -> Pin | None:
    """A pin that is damaged counts as missing."""
    try:
        return Pin.model_validate_json(_place("pins", f"{needs_digest[7:39]}.json").read_bytes())
    except (OSError, ValidationError):
        return None


def write(needs_digest: str, pin: Pin) -> None:
    """The caller holds the lock."""
    (draft := _place("pins", f"{needs_digest[7:39]}.new")).write_text(pin.model_dump_json(indent=1))
    draft.replace(draft.with_suffix(".json"))


@contextlib.asynccontextmanager
async def lock(needs_digest: str) -> AsyncIterator[None]:
    """Keeps other requests and other processes from resolving the same packages meanwhile."""
    build.folder().mkdir(mode=0o700, parents=True, exist_ok=True)
    (place := _place("pins", f"{needs_digest[7:39]}.lock")).parent.mkdir(exist_ok=True)
    with open(place, "w") as file:
        while True:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            except BlockingIOError:
                await asyncio.sleep(0.1)
        yield


def first_versions() -> dict[str, str]:
    """The version that each PyPI package first had on this machine."""
    return {file.name: version for file in _place("versions", "").glob("*") if (version := file.read_text())}


def note_versions(versions: Mapping[str, str]) -> None:
    _place("versions", "").mkdir(exist_ok=True)
    for name, version in versions.items():
        with contextlib.suppress(FileExistsError), open(_place("versions", name), "x") as file:
            file.write(version)
