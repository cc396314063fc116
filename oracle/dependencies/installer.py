"""Gives each skill a layer with the packages that it needs, and reports those that are missing."""

import asyncio
import re
import tempfile
import threading
from collections.abc import Callable, Hashable, Mapping
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import structlog
from cachetools import LRUCache, cached

from skill_oracle.oracle.config import Config
from skill_oracle.oracle.dependencies.fetching import Fetcher
from skill_oracle.oracle.dependencies.needs import Needs, work_out
from skill_oracle.oracle.dependencies.pins import Omission, Pin, Pins
from skill_oracle.oracle.dependencies.report import DependencyReport, Shortfall
from skill_oracle.oracle.dependencies.resolution import Resolution, named
from skill_oracle.oracle.skills.dependency_table import Package
from skill_oracle.oracle.skills.skill import ParsedSkill
from skill_oracle.proto.errors import Unavailable
from skill_oracle.proto.wire import digest_of
from skill_oracle.sandbox.spec import Backend, Layer
from skill_oracle.sandbox.world.layers import build

_HOLDS_BACK = re.compile(r"<|[!~=]=")

log = structlog.get_logger()


class ServerLayer(NamedTuple):
    """The server's dependency layer, which a worker must reproduce."""

    digest: str
    # The versions of the layer's PyPI packages.
    versions: Mapping[str, str]


class _Wanted(NamedTuple):
    needs: Needs
    # The config's packages come first and the unlisted ones last, since the earlier wins a conflict.
    ordered: list[Package]
    # The digest is equal for skills with the same needs, and empty for a skill that needs nothing.
    digest: str


def _cache_key(skill: ParsedSkill, config: Config) -> Hashable:
    return skill.digest, config.dependencies, config.packages, config.debian_mirror


# Reading a skill's code is the only costly part of a trial's key. The cache belongs to the module, because an
# installer lasts for one request at most.
@cached(LRUCache(1024), key=_cache_key, lock=threading.Lock())
def _wanted_by(skill: ParsedSkill, config: Config) -> _Wanted:
    settings, packages = config.dependencies, config.packages
    needs = work_out(skill, settings, packages.registries)
    ordered = sorted(needs.packages, key=lambda p: ("" not in needs.packages[p], p in needs.unlisted, p))
    sources = {"pypi": packages.pypi_index, "npm": packages.npm_registry, "debian": config.debian_mirror}
    terms = [(str(one), one.detail, one in needs.unlisted, sources[one.registry]) for one in ordered]
    return _Wanted(needs, ordered, digest_of(terms, sorted(settings.allowed_stacks())) if terms else "")


class DependencyInstaller:
    """Provides skills' dependency layers. Only `prepare` fetches or builds, and the other methods read its pins."""

    def __init__(self, config: Config) -> None:
        self._config = config

    @cached_property
    def _pins(self) -> Pins:
        return Pins(build.folder(self._config.packages.folder))

    def digest(self, skill: ParsedSkill) -> str:
        """Return the layer's digest for a trial's key.

        Packages that were never resolved get a digest that no stored trial has.
        """
        wanted = _wanted_by(skill, self._config)
        return pin.layer if (pin := self._pin(wanted)) else wanted.digest

    def layer(self, skill: ParsedSkill) -> Layer | None:
        pin = self._pin(_wanted_by(skill, self._config))
        return Layer(pin.layer, self._pins.archive(pin), pin.versions) if pin and pin.layer else None

    def report(self, skill: ParsedSkill) -> DependencyReport:
        wanted = _wanted_by(skill, self._config)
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
        server: ServerLayer | None = None,
    ) -> None:
        """Build the skill's layer unless it is cached. Raises Unavailable if this machine cannot."""
        wanted = await asyncio.to_thread(_wanted_by, skill, self._config)
        if not wanted.digest or self._is_settled(self._pin(wanted), server):
            return
        try:
            async with self._pins.lock(wanted.digest):
                if not self._is_settled(self._pin(wanted), server):
                    await self._renew(wanted, backend, on_progress, server)
        except OSError as error:
            raise Unavailable(
                f"A skill's packages cannot be kept in {self._pins.folder}: {error.strerror}. "
                "Name a folder with room that you can write as `[packages] folder` in the config."
            ) from None

    def _is_settled(self, pin: Pin | None, server: ServerLayer | None) -> bool:
        return bool(pin and self._pins.is_built(pin) and (pin.layer == server.digest if server else not pin.failures()))

    async def _renew(
        self, wanted: _Wanted, backend: Backend, on_progress: Callable[[str], None], server: ServerLayer | None
    ) -> None:
        log.info("preparing a skill's packages", packages=named(wanted.ordered))
        pins, old = self._pins, self._pin(wanted)
        preferred = {**pins.first_versions(), **(old.versions if old else {}), **(server.versions if server else {})}
        stacks = self._config.dependencies.allowed_stacks()
        fetcher = Fetcher(self._config.outbound(), stacks, wanted.needs.unlisted, preferred)
        # Trials may have run on a layer that is built, so it is replaced only by a layer that lacks fewer packages or
        # that matches the server's.
        old = old if old and pins.is_built(old) else None
        with tempfile.TemporaryDirectory(dir=pins.folder, ignore_cleanup_errors=True) as scratch:
            resolution = Resolution(fetcher, Path(scratch, "inputs"), on_progress)
            if old and not server and (await resolution.fetch(sorted(old.failures()))).failures() == old.failures():
                return
            pin = await resolution.fetch(wanted.ordered)
            if old and not _may_replace(pin, old, server):
                return
            pin = await resolution.install(pin, wanted.ordered, backend, pins.archive)
        if not old or _may_replace(pin, old, server):
            pins.write(wanted.digest, pin)
        # A skill that holds a version back must not choose it for other skills.
        if not (wanted.needs.unlisted or any(_HOLDS_BACK.search(one.detail) for one in wanted.ordered)):
            pins.note_versions(pin.versions)

    def _pin(self, wanted: _Wanted) -> Pin | None:
        return self._pins.read(wanted.digest) if wanted.digest else None


def _may_replace(new: Pin, old: Pin, server: ServerLayer | None) -> bool:
    return new.layer == server.digest if server else new.failures() < old.failures()


def _shortfall(path: str, omission: Omission) -> Shortfall:
    package = omission.package
    asked = package.name + ("@" if package.registry == "npm" and package.detail else "") + package.detail
    message = f"The package {asked}, which {path or 'the config'} needs, {omission.cause.rstrip('.')}."
    return Shortfall(path, package.name, message, omission.remedy, omission.failed)
