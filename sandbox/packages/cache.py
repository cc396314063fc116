"""Answers for a package as its registry would, from pinned files that the registry's own client fetched."""

import hashlib
import html
import json
import mmap
import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote

from skill_oracle.proto.wire import digest_of
from skill_oracle.sandbox.outbound import Outbound
from skill_oracle.sandbox.packages import debian, npm, pypi
from skill_oracle.sandbox.packages.addresses import NPM, PYPI_FILES, PackageAddress, python_file
from skill_oracle.sandbox.packages.client import without_passwords
from skill_oracle.sandbox.packages.errors import PackageUnavailable, RegistryUnavailable
from skill_oracle.sandbox.packages.pins import pinned
from skill_oracle.sandbox.world.image.build import cache_folder


class Served(NamedTuple):
    """The content and content type with which the cache answers a request."""

    content: bytes
    content_type: str = "application/octet-stream"


class PackageCache:
    """Serves package lists and files from disk, and fetches the missing ones, so any method may wait for a registry.

    A file is fetched only if the pinned list of its package names it.
    """

    def __init__(self, outbound: Outbound) -> None:
        self._outbound = outbound

    def get(self, wanted: PackageAddress) -> Served:
        """Raises PackageUnavailable or RegistryUnavailable."""
        return {"pypi": self._pypi, "npm": self._npm, "debian": self._debian}[wanted.registry](wanted)

    def _folder(self, wanted: PackageAddress) -> Path:
        """Another index may hold other packages by the same names, so each has its own folder."""
        outbound, env = self._outbound, {name.upper(): value for name, value in os.environ.items()}
        index = {
            "pypi": f"{outbound.pypi_index or env.get('PIP_INDEX_URL', '')} {env.get('PIP_EXTRA_INDEX_URL', '')}",
            "npm": outbound.npm_registry or env.get("NPM_CONFIG_REGISTRY", ""),
            "debian": " ".join(debian.sources(outbound.debian_mirror)),
        }[wanted.registry]
        registry = f"{wanted.registry}-{digest_of(without_passwords(index))[7:15]}"
        return Path(outbound.folder or cache_folder() / "packages", registry, quote(wanted.name, safe="@"))

    def _versions(self, wanted: PackageAddress, fetch: Callable[[str, Outbound], object]) -> Any:
        def save(target: Path) -> None:
            target.write_text(json.dumps(fetch(wanted.name, self._outbound)))

        return json.loads(pinned(self._folder(wanted) / "versions.json", save).read_bytes())

    def _file(self, wanted: PackageAddress, save: Callable[[Path], object]) -> Served:
        return Served(pinned(self._folder(wanted) / wanted.file.rpartition("/")[2], save).read_bytes())

    def _pypi(self, wanted: PackageAddress) -> Served:
        files = {file["filename"]: file for file in self._versions(wanted, pypi.files)}
        if not wanted.file:
            links = (_link(wanted.name, file) for filename, file in files.items() if python_file(filename))
            return Served(f"<!DOCTYPE html>\n{''.join(links)}".encode(), "text/html")
        if wanted.file not in files:
            raise PackageUnavailable(f"The pinned list of {wanted.name} has no file {wanted.file}.")

        def save(target: Path) -> None:
            pypi.save(wanted.name, wanted.file, target, self._outbound)
            if files[wanted.file]["sha256"] not in ("", hashlib.sha256(target.read_bytes()).hexdigest()):
                raise RegistryUnavailable(f"{wanted.file} does not have the hash that its index first gave.")

        return self._file(wanted, save)

    def _npm(self, wanted: PackageAddress) -> Served:
        document = self._versions(wanted, npm.document)
        if not wanted.file:
            for version, manifest in document["versions"].items():
                hashes = {key: value for key, value in manifest["dist"].items() if key in ("integrity", "shasum")}
                address = f"https://{NPM}/{wanted.name}/-/{wanted.name.rpartition('/')[2]}-{version}.tgz"
                manifest["dist"] = {**hashes, "tarball": address}
            return Served(json.dumps(document).encode(), "application/json")
        if wanted.version not in document["versions"]:
            raise PackageUnavailable(f"The pinned list of {wanted.name} has no version {wanted.version}.")
        return self._file(wanted, lambda target: npm.save(wanted.name, wanted.version, target, self._outbound))

    def _debian(self, wanted: PackageAddress) -> Served:
        archive = self._folder(wanted._replace(name=""))
        lists = pinned(archive / "_lists", lambda target: debian.update(target, self._outbound))
        if not wanted.name:
            # apt names each list by its URL, with an underscore for each slash.
            for path in lists.glob(f"*_{wanted.file.replace('/', '_')}"):
                return Served(path.read_bytes())
            raise PackageUnavailable(f"The Debian archive has no {wanted.file}.")
        return self._file(wanted, lambda target: debian.save(*_in_lists(wanted, lists), lists, target, self._outbound))


def _link(name: str, file: dict[str, Any]) -> str:
    fragment = f"#sha256={file['sha256']}" if file["sha256"] else ""
    attributes = {
        "href": f"https://{PYPI_FILES}/packages/{name}/{quote(file['filename'])}{fragment}",
        "data-requires-python": file["requires_python"],
        "data-upload-time": file["uploaded"],
        "data-yanked": "yanked" if file["yanked"] else "",
    }
    written = " ".join(f'{key}="{html.escape(value)}"' for key, value in attributes.items() if value)
    return f"<a {written}>{html.escape(file['filename'])}</a>\n"


def _in_lists(wanted: PackageAddress, lists: Path) -> tuple[str, str]:
    """The name and version of the package that has this file. A file's name lacks the version's epoch."""
    for path in filter(os.path.getsize, lists.glob("*_Packages")):
        with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as text:
            if (at := text.find(f"\nFilename: {wanted.file}\n".encode())) >= 0:
                entry = text[text.rfind(b"\n\n", 0, at) + 1 : text.find(b"\n\n", at)].decode(errors="replace")
                fields = dict(re.findall(r"^(Package|Version): (\S+)", entry, re.MULTILINE))
                return fields["Package"], fields["Version"]
    raise PackageUnavailable(f"The pinned lists of the Debian archive have no {wanted.name} {wanted.version}.")
