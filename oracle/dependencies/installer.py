"""Gives each skill a layer with the packages that it needs, and says what it goes without."""

import asyncio
import itertools
import re
import tempfile
import threading
from collections import OrderedDict
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import structlog

from skill_oracle.oracle.config import Config
from skill_oracle.oracle.dependencies import pins
from skill_oracle.oracle.dependencies.fetching import Fetcher, wheel_versions
from skill_oracle.oracle.dependencies.needs import Needs, work_out
from skill_oracle.oracle.dependencies.pins import Omission, Pin
from skill_oracle.oracle.dependencies.report import DependencyReport, Shortfall
from skill_oracle.oracle.dependencies.table import Package
from skill_oracle.oracle.skills import ParsedSkill
from skill_oracle.proto.errors import Unavailable
from skill_oracle.proto.wire import digest_of
from skill_oracle.sandbox.layers import build
from skill_oracle.sandbox.spec import Backend, Layer

_MOST_REMEMBERED = 1024
_MOST_NAMED = 6

log = structlog.get_logger()


class _Wanted(NamedTuple):
    needs: Needs
    # The config's packages come first and the unlisted ones last, since the earlier wins a conflict.
    ordered: list[Package]
    # Equal for skills with the same needs. Empty for one that has none.
    digest: str


# Reading a skill's code is the only costly part of a key, and an installer lasts for one request.
_remembered: OrderedDict[object, _Wanted] = OrderedDict()
_remembering = threading.Lock()


class DependencyInstaller:
    """Only `prepare` fetches or builds. The rest reads what it pinned."""

    def __init__(self, config: Config) -> None:
        self._config = config

    def digest(self, skill: ParsedSkill) -> str:
        """For a trial's key. Packages that were never resolved get a digest that no trial has."""
        wanted = self._wanted(skill)
        return pin.layer if (pin := self._pin(wanted)) else wanted.digest

    def layer(self, skill: ParsedSkill) -> Layer | None:
        pin = self._pin(self._wanted(skill))
        return Layer(pin.layer, build.archive(pin.layer), pin.versions) if pin and pin.layer else None

    def report(self, skill: ParsedSkill) -> DependencyReport:
        wanted = self._wanted(skill)
        pin, needs = self._pin(wanted), wanted.needs
        omitted = {one.package: one for one in pin.omissions} if pin else {}
        installed = (str(one) for one, paths in needs.packages.items() if pin and one not in omitted and any(paths))
        shortfalls = (_shortfall(path, one) for one in omitted.values() for path in sorted(needs.packages[one.package]))
        return DependencyReport(needs.manifests, frozenset(installed), (*dict.fromkeys(needs.shortfalls), *shortfalls))

    async def prepare(
        self,
        skill: ParsedSkill,
        backend: Backend,
        on_progress: Callable[[str], None] = lambda _: None,
        like: tuple[str, Mapping[str, str]] | None = None,
    ) -> None:
        """Build the skill's layer unless it is cached. Raises Unavailable if this machine cannot.

        `like` is the digest and the PyPI versions of another machine's layer, which this one then tries to match.
        """
        wanted = await asyncio.to_thread(self._wanted, skill)
        if not wanted.digest or _is_settled(self._pin(wanted), like):
            return
        try:
            async with pins.lock(wanted.digest):
                if not _is_settled(old := self._pin(wanted), like):
                    await self._renew(wanted, old, backend, on_progress, like)
        except OSError as error:
            raise Unavailable(
                f"A skill's packages cannot be kept in {build.folder()}: {error.strerror}. "
                "Set XDG_CACHE_HOME to a folder with room that you can write."
            ) from None

    async def _renew(
        self,
        wanted: _Wanted,
        old: Pin | None,
        backend: Backend,
        on_progress: Callable[[str], None],
        like: tuple[str, Mapping[str, str]] | None,
    ) -> None:
        log.info("preparing a skill's packages, which are then cached", packages=_named(wanted.ordered))
        preferred = {**pins.first_versions(), **(old.versions if old else {}), **(like[1] if like else {})}
        stacks = self._config.dependencies.allowed_stacks()
        fetcher = Fetcher(self._config.outbound(), stacks, wanted.needs.unlisted, preferred)
        with tempfile.TemporaryDirectory(dir=build.folder(), ignore_cleanup_errors=True) as scratch:
            (inputs := Path(scratch, "inputs")).mkdir()
            pin = await _resolve(fetcher, wanted.ordered, inputs, on_progress)
            # Trials have run on the old layer, so only one that has more, or is the server's, takes its place.
            if old and _has_archive(old) and not (pin.layer == like[0] if like else pin.failures() < old.failures()):
                return
            if not _has_archive(pin):
                pin = await _install(pin, wanted.ordered, inputs, backend, on_progress)
        pins.write(wanted.digest, pin)
        # A skill that holds a version back must not choose it for other skills.
        if not (wanted.needs.unlisted or any(re.search("[<!~=]=|<", one.detail) for one in wanted.ordered)):
            pins.note_versions(pin.versions)

    def _wanted(self, skill: ParsedSkill) -> _Wanted:
        settings, registries = self._config.dependencies, self._config.packages.registries
        key = skill.digest, settings, registries
        if not (wanted := _remembered.get(key)):
            needs = work_out(skill, settings, registries)
            ordered = sorted(needs.packages, key=lambda p: ("" not in needs.packages[p], p in needs.unlisted, p))
            terms = [(str(package), package.detail, package in needs.unlisted) for package in ordered]
            wanted = _Wanted(needs, ordered, digest_of(terms, sorted(settings.allowed_stacks())) if terms else "")
            with _remembering:
                _remembered[key] = wanted
                if len(_remembered) > _MOST_REMEMBERED:
                    _remembered.popitem(last=False)
        return wanted

    def _pin(self, wanted: _Wanted) -> Pin | None:
        return pins.read(wanted.digest) if wanted.digest else None


def _has_archive(pin: Pin) -> bool:
    return not pin.layer or build.archive(pin.layer).exists()


def _is_settled(pin: Pin | None, like: tuple[str, Mapping[str, str]] | None) -> bool:
    return bool(pin and _has_archive(pin) and (pin.layer == like[0] if like else not pin.failures()))


async def _resolve(
    fetcher: Fetcher, packages: Sequence[Package], inputs: Path, on_progress: Callable[[str], None]
) -> Pin:
    omissions = []
    for registry in dict.fromkeys(package.registry for package in packages):
        own = [package for package in packages if package.registry == registry]
        on_progress(f"fetching {_named(own)} from {registry}")
        omissions += await asyncio.to_thread(fetcher.fetch, registry, own, inputs)
    versions = wheel_versions(inputs / "pypi") | wheel_versions(inputs / "pypi-unlisted")
    return Pin(layer=await asyncio.to_thread(build.seal_inputs, inputs), versions=versions, omissions=tuple(omissions))


async def _install(
    pin: Pin, packages: Sequence[Package], inputs: Path, backend: Backend, on_progress: Callable[[str], None]
) -> Pin:
    """Return the pin to keep: this one, or one without a layer if the packages could not be installed."""
    omitted = {one.package for one in pin.omissions}
    fetched = [package for package in packages if package not in omitted]
    on_progress(f"installing {_named(fetched)} in a sandbox")
    try:
        await build.build(backend, inputs, pin.layer)
    except build.InstallFailed as error:
        cause, remedy = f"could not be installed with the others: {error}", "Leave out the package at fault."
        return Pin(omissions=(*pin.omissions, *(Omission(package=p, cause=cause, remedy=remedy) for p in fetched)))
    return pin


def _named(packages: Sequence[Package]) -> str:
    names = list(dict.fromkeys(package.name for package in packages))
    more = f" and {len(names) - _MOST_NAMED} more" if len(names) > _MOST_NAMED else ""
    return ", ".join(itertools.islice(names, _MOST_NAMED)) + more


def _shortfall(path: str, omission: Omission) -> Shortfall:
    package = omission.package
    asked = package.name + ("@" if package.registry == "npm" and package.detail else "") + package.detail
    message = f"The package {asked}, which {path or 'the config'} needs, {omission.cause.rstrip('.')}."
    return Shortfall(path, package.name, message, omission.remedy, omission.failed)
