"""Fetches as many of a skill's packages as are available, laid out for `sandbox.world.layers.install`."""

import email
import json
import re
import shutil
import tempfile
import zipfile
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from packaging.utils import canonicalize_name, parse_wheel_filename

from skill_oracle.oracle.dependencies.manifests import IN_THE_TRIAL
from skill_oracle.oracle.dependencies.pins import Omission
from skill_oracle.oracle.skills.dependency_table import Package, table
from skill_oracle.sandbox.outbound import Outbound
from skill_oracle.sandbox.packages import debian, npm, pypi
from skill_oracle.sandbox.packages.errors import PackageRefused, PackageUnavailable, RegistryUnavailable

_INSTALL_SCRIPTS = {"preinstall", "install", "postinstall"}


class _LeftOut(Exception):
    """The packages are available, but must not go in a layer. The arguments are the cause and the remedy."""


@dataclass(frozen=True)
class Fetcher:
    """Fetches the packages for one layer."""

    outbound: Outbound
    allowed_stacks: Collection[str]
    # The packages that the skill asks for and that neither our table nor the config names.
    unlisted: Collection[Package]
    # The versions of PyPI packages to take, where the requirements allow them.
    preferred: Mapping[str, str]

    def fetch(self, registry: str, packages: Sequence[Package], inputs: Path) -> list[Omission]:
        """Fetch one registry's packages into its folder under `inputs`, and return those that are left out."""
        taken: list[Package] = []
        omissions: list[Omission] = []
        groups = [list(packages)]
        # Halving a group that fails finds the packages at fault in few tries.
        while groups:
            group = groups.pop(0)
            try:
                self._replace(inputs / registry, [*taken, *group])
                taken += group
            except RegistryUnavailable as error:
                left = (package for waiting in (group, *groups) for package in waiting)
                cause, remedy = f"could not be fetched: {error}", "Run again once the registry answers."
                omissions += (Omission(package=package, cause=cause, remedy=remedy) for package in left)
                break
            except (PackageUnavailable, _LeftOut) as error:
                if len(group) > 1:
                    groups[:0] = group[: len(group) // 2], group[len(group) // 2 :]
                else:
                    omissions.append(_omission(group[0], error))
        if registry == "pypi" and any(package in self.unlisted for package in taken):
            _set_apart_unlisted(inputs, [package.name for package in taken if package not in self.unlisted])
        return omissions

    def _replace(self, target: Path, packages: Sequence[Package]) -> None:
        with tempfile.TemporaryDirectory(dir=target.parent.parent) as scratch:
            self._download(packages, folder := Path(scratch, "packages"))
            shutil.rmtree(target, ignore_errors=True)
            folder.rename(target)

    def _download(self, packages: Sequence[Package], folder: Path) -> None:
        registry = packages[0].registry
        if registry == "pypi":
            requirements = [one.name + one.detail for one in packages]
            heavy = table().heavy_patterns(registry, self.allowed_stacks)
            try:
                return pypi.download(requirements, folder, self.outbound, heavy, self.preferred)
            except PackageRefused as error:
                names = [error.name]
        elif registry == "debian":
            debian.download([one.name for one in packages], folder, self.outbound)
            names = [file.name.partition("_")[0] for file in folder.glob("*.deb")]
        else:
            # npm requires all of the ranges that are joined by spaces to hold.
            ranges = {p.name: " ".join(q.detail for q in packages if q.name == p.name).strip() for p in packages}
            npm.download(ranges, folder, self.outbound)
            names = _checked_node_packages(folder)
        for name in names:
            self._refuse_if_heavy(Package(registry, name))
        return None

    def _refuse_if_heavy(self, package: Package) -> None:
        if (stack := table().stack_of(package)) and stack not in self.allowed_stacks:
            remedy = f'Add "{stack}" to `[dependencies] heavy` in the config.'
            raise _LeftOut(f"was left out since it depends on {package.name}, of the heavy stack {stack}", remedy)


def _omission(package: Package, error: Exception) -> Omission:
    if isinstance(error, _LeftOut):
        return Omission(package=package, cause=error.args[0], remedy=error.args[1], failed=False)
    remedy = f"Check its name and version. If it must be built, take it out of the manifest and {IN_THE_TRIAL}."
    return Omission(package=package, cause=f"could not be had: {error}", remedy=remedy)


def wheel_versions(folder: Path) -> dict[str, str]:
    wheels = (parse_wheel_filename(wheel.name) for wheel in sorted(folder.glob("*.whl")))
    return {name: str(version) for name, version, _, _ in wheels}


def _set_apart_unlisted(inputs: Path, listed: list[str]) -> None:
    """Move the wheels that no package of the table or the config depends on."""
    wheels = {str(parse_wheel_filename(wheel.name)[0]): wheel for wheel in (inputs / "pypi").glob("*.whl")}
    while listed:
        if wheel := wheels.pop(listed.pop(), None):
            with zipfile.ZipFile(wheel) as archive:
                metadata = next(name for name in archive.namelist() if re.fullmatch(r"[^/]+-info/METADATA", name))
                required = email.message_from_bytes(archive.read(metadata)).get_all("Requires-Dist", [])
            listed += (canonicalize_name(re.split(r"[^\w.-]", str(line))[0]) for line in required)
    (inputs / "pypi-unlisted").mkdir()
    for wheel in wheels.values():
        wheel.rename(inputs / "pypi-unlisted" / wheel.name)


def _checked_node_packages(folder: Path) -> list[str]:
    """Return the names of the packages that npm fetched.

    The packages in our table are known to work without their install scripts.
    """
    places = json.loads((folder / "package-lock.json").read_bytes())["packages"]
    names = {place: place.rpartition("node_modules/")[2] for place in places if place and (folder / place).is_dir()}
    for place, name in names.items():
        is_listed = f"npm:{places[place].get('name', name)}" in table().listed
        if not is_listed and (places[place].get("hasInstallScript") or _has_install_script(folder / place)):
            raise _LeftOut(
                f"was left out since {name} has an install script, which must not run unjudged",
                f"Name it in no manifest, and {IN_THE_TRIAL}.",
            )
    return list(names.values())


def _has_install_script(package: Path) -> bool:
    """Check the package's own files, since they can contradict what the registry put in the lock file."""
    try:
        scripts = json.loads((package / "package.json").read_bytes()).get("scripts") or {}
        return bool(_INSTALL_SCRIPTS & set(scripts)) or (package / "binding.gyp").exists()
    except (OSError, ValueError, AttributeError, TypeError):
        return True
