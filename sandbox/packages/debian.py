"""Fetches Debian packages for the image's suite with apt, which keeps its state in a folder of ours."""

import os
import re
import shutil
from collections.abc import Sequence
from pathlib import Path
from urllib.parse import urlsplit

from skill_oracle.sandbox.outbound import Outbound
from skill_oracle.sandbox.packages.client import ClientFolder, client_folder, summary, unreachable
from skill_oracle.sandbox.packages.errors import PackageUnavailable
from skill_oracle.sandbox.world.image.build import SUITE, root

# apt reads a trailing `-` as a request to remove the package.
_NAME = re.compile(r"[a-z0-9][a-z0-9.+-]{0,98}[a-z0-9+]")
_KEYRING = Path("/usr/share/keyrings/debian-archive-keyring.gpg")
_NOTHING_FITS = re.compile(r"Unable to locate|no installation candidate|broken packages|Unable to satisfy|404  ")


def is_name(name: str) -> bool:
    return bool(_NAME.fullmatch(name))


def check(name: str) -> None:
    if not is_name(name):
        raise PackageUnavailable(f"{name[:120]!r} is not the name of a Debian package.")


def sources(mirror: str) -> list[str]:
    """The lines of the image's sources.list, as mmdebstrap makes them from `debian_mirror`."""
    if mirror:
        return [mirror if mirror.startswith("deb ") else f"deb {mirror} {SUITE} main"]
    return [
        f"deb http://deb.debian.org/debian {SUITE} main",
        f"deb http://deb.debian.org/debian {SUITE}-updates main",
        f"deb http://security.debian.org/debian-security {SUITE}-security main",
    ]


def servers(mirror: str) -> set[tuple[str | None, int]]:
    """Return the mirrors that a trial's apt may ask. The image may have been built before the mirror was set."""
    urls = map(urlsplit, re.findall(r"https?://\S+", " ".join([*sources(""), *sources(mirror)])))
    return {(url.hostname, port) for url in urls for port in ([url.port] if url.port else [80, 443])}


def download(names: Sequence[str], folder: Path, outbound: Outbound, status: Path | None = None) -> None:
    """Leave in `folder` these packages and those of their dependencies that the dpkg `status` file does not list."""
    for name in names:
        check(name)
    folder.mkdir(parents=True, exist_ok=True)
    if not names:
        return
    status = status or root() / "var/lib/dpkg/status"
    with client_folder(outbound) as client:
        lists = client.path / "lists"
        _apt(client, outbound, lists, "update")
        if status.exists():
            shutil.copyfile(status, client.path / "status")
        _apt(client, outbound, lists, "install", "--download-only", "--no-install-recommends", "--", *names)
        for package in (client.path / "archives").glob("*.deb"):
            shutil.move(package, folder / package.name)


def update(lists: Path, outbound: Outbound) -> None:
    """Leave the archive's signed lists of packages in the folder `lists`."""
    with client_folder(outbound) as client:
        _apt(client, outbound, lists, "update")


def save(name: str, version: str, lists: Path, target: Path, outbound: Outbound) -> None:
    """Save one package that `lists` names. apt verifies the download against those lists."""
    check(name)
    with client_folder(outbound) as client:
        _apt(client, outbound, lists, "download", "--", f"{name}={version}")
        shutil.move(next(client.path.glob("*.deb")), target)


def _apt(client: ClientFolder, outbound: Outbound, lists: Path, *arguments: str) -> None:
    for folder in (lists / "partial", client.path / "archives/partial", client.path / "empty"):
        folder.mkdir(parents=True, exist_ok=True)
    (client.path / "status").touch()
    (client.path / "sources.list").write_text("\n".join(sources(outbound.debian_mirror)) + "\n")
    # Of this machine's settings only those for the network are kept. The rest hold hooks, which would run.
    own = client.run(["apt-config", "dump", "--no-empty", "Acquire::http", "Acquire::https"]).stdout
    empty = client.path / "empty"
    settings = {
        **dict.fromkeys(("Dir::Etc::Parts", "Dir::Etc::SourceParts", "Dir::Etc::PreferencesParts"), empty),
        **dict.fromkeys(("Dir::Etc::Main", "Dir::Etc::Preferences"), os.devnull),
        **dict.fromkeys(("Dir::State", "Dir::Cache", "Dir::Log"), client.path),
        **dict.fromkeys(("Dir::Cache::pkgcache", "Dir::Cache::srcpkgcache"), ""),
        "Dir::Etc::SourceList": client.path / "sources.list",
        "Dir::State::Lists": lists.absolute(),
        "Dir::State::status": client.path / "status",
        "Acquire::Languages": "none",
        "Acquire::GzipIndexes": "false",
        "Acquire::Retries": "2",
        "APT::Get::Assume-Yes": "true",
        "APT::Update::Error-Mode": "any",
        # Otherwise a name that no package has is tried as a regular expression.
        "APT::Cmd::Pattern-Only": "true",
        "Debug::NoLocking": "true",
        **({"Dir::Etc::Trusted": _KEYRING} if _KEYRING.exists() else {}),
        **({"Acquire::https::CaInfo": client.ca_bundle} if client.ca_bundle else {}),
    }
    (client.path / "apt.conf").write_text(own + "".join(f'{key} "{value}";\n' for key, value in settings.items()))
    done = client.run(["apt-get", "-qq", *arguments], APT_CONFIG=str(client.path / "apt.conf"), LC_ALL="C")
    said = "\n".join(line for line in done.stderr.splitlines() if "unsandboxed" not in line)
    if done.returncode and arguments[0] != "update" and _NOTHING_FITS.search(said):
        raise PackageUnavailable(f"apt found nothing in Debian {SUITE} that fits: {summary(said)}")
    if done.returncode:
        raise unreachable("apt", said)
