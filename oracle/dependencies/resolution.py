"""Fetches and installs one set of packages, and says what came of each."""

import asyncio
import shutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from skill_oracle.oracle.dependencies.fetching import Fetcher, wheel_versions
from skill_oracle.oracle.dependencies.pins import Omission, Pin
from skill_oracle.oracle.skills.dependency_table import Package
from skill_oracle.sandbox.spec import Backend
from skill_oracle.sandbox.world.layers import build

_MOST_NAMED = 6


@dataclass(frozen=True)
class Resolution:
    """One attempt to build a layer. `inputs` is a folder for this attempt alone, on the layers' file system."""

    fetcher: Fetcher
    inputs: Path
    on_progress: Callable[[str], None]

    async def fetch(self, packages: Sequence[Package]) -> Pin:
        shutil.rmtree(self.inputs, ignore_errors=True)
        self.inputs.mkdir()
        omissions = []
        for registry in dict.fromkeys(package.registry for package in packages):
            own = [package for package in packages if package.registry == registry]
            self.on_progress(f"fetching {named(own)} from {registry}")
            omissions += await asyncio.to_thread(self.fetcher.fetch, registry, own, self.inputs)
        return await asyncio.to_thread(self._pin, omissions)

    async def install(
        self, pin: Pin, packages: Sequence[Package], backend: Backend, archive: Callable[[Pin], Path]
    ) -> Pin:
        """Build the layer that `fetch` gave for these packages, and return the pin of what could be installed."""
        if not pin.layer or archive(pin).exists():
            return pin
        fetched = [package for package in packages if all(one.package != package for one in pin.omissions)]
        self.on_progress(f"installing {named(fetched)} in a sandbox")
        try:
            await build.build(backend, self.inputs, archive(pin))
        except build.InstallFailed as error:
            # The skill's own choices are the likeliest cause, so the rest are tried without them.
            suspects = [package for package in fetched if package in self.fetcher.unlisted] or fetched
            cause, remedy = f"could not be installed: {error}", "Leave out the package at fault."
            omissions = (*pin.omissions, *(Omission(package=one, cause=cause, remedy=remedy) for one in suspects))
            rest = [package for package in fetched if package not in suspects]
            pin = await self.install(await self.fetch(rest), rest, backend, archive)
            return pin.model_copy(update={"omissions": (*omissions, *pin.omissions)})
        return pin

    def _pin(self, omissions: Sequence[Omission]) -> Pin:
        versions = wheel_versions(self.inputs / "pypi") | wheel_versions(self.inputs / "pypi-unlisted")
        return Pin(layer=build.seal_inputs(self.inputs), versions=versions, omissions=tuple(omissions))


def named(packages: Sequence[Package]) -> str:
    names = list(dict.fromkeys(package.name for package in packages))
    return ", ".join(names[:_MOST_NAMED]) + (f" and {len(names) - _MOST_NAMED} more" if names[_MOST_NAMED:] else "")
