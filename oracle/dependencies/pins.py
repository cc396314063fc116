"""Keeps on disk what each set of packages first resolved to, so that later runs get the same bytes."""

import asyncio
import contextlib
import fcntl
from collections.abc import AsyncIterator, Mapping
from pathlib import Path

from pydantic import ValidationError

from skill_oracle.oracle.skills.dependency_table import Package
from skill_oracle.rules.schema.rule_file import Strict


class Omission(Strict):
    """A package that was asked for, and is not in the layer."""

    package: Package
    # What happened, as the words that follow the package's name in a sentence.
    cause: str
    remedy: str
    # True if the package was unavailable, and is tried again at the next run. False if it was left out on purpose.
    failed: bool = True


class Pin(Strict):
    """The layer that a set of packages resolved to."""

    # The layer's digest. It is empty if none of the packages is installed.
    layer: str = ""
    # The version of each PyPI package in the layer.
    versions: dict[str, str] = {}
    omissions: tuple[Omission, ...] = ()

    def failures(self) -> set[Package]:
        return {one.package for one in self.omissions if one.failed}


class Pins:
    """The pins and the layers in one folder."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def archive(self, pin: Pin) -> Path:
        return self.folder / pin.layer[7:39] / "layer.tar"

    def is_built(self, pin: Pin) -> bool:
        return not pin.layer or self.archive(pin).exists()

    def read(self, needs_digest: str) -> Pin | None:
        """Return the pin for these needs, or None if it is missing or damaged."""
        try:
            return Pin.model_validate_json(self._place(needs_digest, "json").read_bytes())
        except (OSError, ValidationError):
            return None

    def write(self, needs_digest: str, pin: Pin) -> None:
        """Save the pin for these needs. The caller must hold the lock."""
        (draft := self._place(needs_digest, "new")).write_text(pin.model_dump_json(indent=1))
        draft.replace(self._place(needs_digest, "json"))

    @contextlib.asynccontextmanager
    async def lock(self, needs_digest: str) -> AsyncIterator[None]:
        """Keeps other requests and other processes from resolving the same packages meanwhile."""
        # Layers hold set-uid programs, which are for sandboxes alone.
        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        for name in ("pins", "versions"):
            (self.folder / name).mkdir(exist_ok=True)
        with open(self._place(needs_digest, "lock"), "w") as file:
            while True:
                try:
                    fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    break
                except BlockingIOError:
                    await asyncio.sleep(0.1)
            yield

    def first_versions(self) -> dict[str, str]:
        """Return the version to which each PyPI package first resolved on this machine."""
        return {file.name: version for file in self.folder.glob("versions/*") if (version := file.read_text())}

    def note_versions(self, versions: Mapping[str, str]) -> None:
        for name, version in versions.items():
            with contextlib.suppress(FileExistsError), open(self.folder / "versions" / name, "x") as file:
                file.write(version)

    def _place(self, needs_digest: str, suffix: str) -> Path:
        return self.folder / "pins" / f"{needs_digest[7:39]}.{suffix}"
