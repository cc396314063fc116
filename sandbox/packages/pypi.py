"""Fetches Python packages with pip."""

import json
import re
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from packaging.requirements import InvalidRequirement, Requirement

from skill_oracle.sandbox.outbound import Outbound
from skill_oracle.sandbox.packages import pip_main
from skill_oracle.sandbox.packages.client import client_folder, summary, unreachable
from skill_oracle.sandbox.packages.errors import PackageRefused, PackageUnavailable
from skill_oracle.sandbox.world.machine import linux_machine, linux_markers

_GLIBC_MINOR = 41
_NAME = re.compile(r"[A-Za-z0-9]([A-Za-z0-9._-]{0,98}[A-Za-z0-9])?")
# pip takes a name with one of these extensions for a file name.
_ARCHIVE = re.compile(r"\.(whl|zip|tar|t[bgxl]z|tar\.\w+)$", re.IGNORECASE)
_NOTHING_FITS = re.compile(r"No matching distribution|ResolutionImpossible|different Python|would have to be built")


def is_name(name: str) -> bool:
    return bool(_NAME.fullmatch(name)) and not _ARCHIVE.search(name)


def requirement(text: str) -> Requirement:
    """Raises PackageUnavailable for anything but a name with extras, versions and markers."""
    try:
        parsed = Requirement(text)
    except InvalidRequirement:
        parsed = None
    # `===` takes any text for a version, a path too.
    if (
        not parsed
        or parsed.url
        or not is_name(parsed.name)
        or not re.fullmatch(r"[\w.*+!<>=~,-]*", str(parsed.specifier))
    ):
        raise PackageUnavailable(f"{text[:120]!r} is not a Python package from an index. Write it as name==version.")
    return parsed


def download(
    requirements: Sequence[str],
    folder: Path,
    outbound: Outbound,
    refuse: Sequence[str] = (),
    prefer: Mapping[str, str] = {},
) -> None:
    """Leave in `folder` the wheels of these requirements and their dependencies, for the sandbox's Python.

    A needed package whose normalised name matches a pattern in `refuse` raises PackageRefused before it is fetched.
    `prefer` gives, by normalised name, the versions to take where the requirements allow them.
    """
    wanted = [str(requirement(text)) for text in requirements]
    folder.mkdir(parents=True, exist_ok=True)
    if not wanted:
        return
    tags = ["linux", "manylinux2014", *(f"manylinux_2_{minor}" for minor in range(5, _GLIBC_MINOR + 1))]
    options = ["--quiet", "--only-binary=:all:", f"--python-version={pip_main.PYTHON}", f"--dest={folder.absolute()}"]
    options += [f"--platform={tag}_{linux_machine()}" for tag in reversed(tags)]
    wishes = json.dumps({"refuse": list(refuse), "prefer": dict(prefer), "system": linux_markers()})
    done = _pip(outbound, "download", wishes, *options, "--", *wanted)
    if done.returncode == pip_main.REFUSED:
        raise PackageRefused(done.stdout.split()[-1])
    if done.returncode not in (0, pip_main.NO_ANSWER) and _NOTHING_FITS.search(done.stderr):
        said = summary(re.sub(r"\(from versions: .*", "", done.stderr))
        raise PackageUnavailable(f"pip found no wheels for Python {pip_main.PYTHON} that fit: {said}")
    _check(done)


def files(name: str, outbound: Outbound) -> list[dict[str, Any]]:
    """The files that the index lists for a package, for every Python and platform."""
    done = _check(_pip(outbound, "files", requirement(name).name))
    listed: list[dict[str, Any]] = json.loads(done.stdout)
    if not listed:
        raise PackageUnavailable(f"The Python package index has no package {name}.")
    return listed


def save(name: str, filename: str, target: Path, outbound: Outbound) -> None:
    """Save one of the files that `files` listed, without opening it."""
    _check(_pip(outbound, "files", requirement(name).name, filename, str(target.absolute())))
    if not target.exists():
        raise PackageUnavailable(f"The Python package index no longer has {filename}.")


def _pip(outbound: Outbound, *arguments: str) -> subprocess.CompletedProcess[str]:
    env = {"PIP_DISABLE_PIP_VERSION_CHECK": "1", "PIP_NO_INPUT": "1", "PIP_REQUIRE_VIRTUALENV": "0"}
    env |= {"PIP_INDEX_URL": outbound.pypi_index} if outbound.pypi_index else {}
    with client_folder(outbound) as client:
        return client.run([sys.executable, "-P", pip_main.__file__, *arguments], TMPDIR=str(client.path), **env)


def _check(done: subprocess.CompletedProcess[str]) -> subprocess.CompletedProcess[str]:
    if done.returncode:
        raise unreachable("pip", done.stderr.strip().rpartition("\n")[2])
    return done
