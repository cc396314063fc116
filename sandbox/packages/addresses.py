"""Reads which package a request to a public registry asks for. Nothing else of the request is used."""

import re
from typing import NamedTuple
from urllib.parse import unquote

from packaging.utils import canonicalize_name, parse_sdist_filename, parse_wheel_filename

from skill_oracle.sandbox.outbound import Outbound
from skill_oracle.sandbox.packages import debian, npm, pypi

PYPI_FILES, NPM = "files.pythonhosted.org", "registry.npmjs.org"

_PYPI_LIST = re.compile(r"/simple/([^/]+)/?")
_PYPI_FILE = re.compile(r"/packages/(?:[\w.-]+/){1,3}([\w.+!-]{1,250})", re.ASCII)
_NPM = re.compile(r"/((?:@[^/]+/)?([^/]+))(?:/-/\2-(\d[\w.+-]{0,99})\.tgz)?", re.ASCII)
_DEBIAN_LIST = re.compile(r"[\w/.-]*?/(dists/[\w/.-]{1,200})", re.ASCII)
_DEBIAN_FILE = re.compile(r"[\w/.-]*?/(pool/[\w/.+-]*/([^/_]+)_([\w.+~-]+)_\w+\.deb)", re.ASCII)


class PackageAddress(NamedTuple):
    """Names a package's list of versions, or one of its files. With no name, it means a list of Debian's archive."""

    registry: str
    name: str
    version: str = ""
    file: str = ""


def wanted(host: str, port: int, path: str, outbound: Outbound) -> PackageAddress | None:
    """Return the package that a URL names, or None unless the registry is enabled and the name is valid."""
    path, found = unquote(path) if len(path) <= 1000 else "", None
    if port in (80, 443) and host == "pypi.org":
        listing = _PYPI_LIST.fullmatch(path)
        found = PackageAddress("pypi", canonicalize_name(listing[1])) if listing and pypi.is_name(listing[1]) else None
    elif port in (80, 443) and host == PYPI_FILES:
        found = python_file(file[1]) if (file := _PYPI_FILE.fullmatch(path)) else None
    elif port in (80, 443) and host in (NPM, "registry.yarnpkg.com"):
        if (parts := _NPM.fullmatch(path)) and npm.is_name(parts[1]):
            found = PackageAddress("npm", parts[1], parts[3] or "", f"{parts[3]}.tgz" if parts[3] else "")
    elif (host, port) in debian.servers(outbound.debian_mirror):
        if index := _DEBIAN_LIST.fullmatch(path):
            found = PackageAddress("debian", "", file=index[1])
        elif (package := _DEBIAN_FILE.fullmatch(path)) and debian.is_name(package[2]):
            found = PackageAddress("debian", package[2], package[3], package[1])
    return found if found and found.registry in outbound.registries else None


def python_file(filename: str) -> PackageAddress | None:
    try:
        name, version = (parse_wheel_filename if filename.endswith(".whl") else parse_sdist_filename)(filename)[:2]
    except ValueError:
        return None
    return PackageAddress("pypi", name, str(version), filename) if pypi.is_name(name) else None
