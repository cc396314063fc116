"""Fetches Node packages with npm."""

import json
import os
import re
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from skill_oracle.sandbox.outbound import Outbound
from skill_oracle.sandbox.packages.client import ClientFolder, client_folder, summary, unreachable
from skill_oracle.sandbox.packages.errors import PackageUnavailable

_NAME = re.compile(r"(@[a-z0-9][\w.-]{0,99}/\w|[a-z0-9])[\w.-]{0,99}", re.IGNORECASE | re.ASCII)
# A range has no slash, colon, leading dot or archive extension, so npm cannot take it for a path or a URL.
_RANGE = re.compile(r"(?!\s*\.)[\w .*+^~<>=|-]{0,200}(?<!\.tgz)(?<!\.tar)(?<!\.gz)", re.IGNORECASE | re.ASCII)
_NOTHING_FITS = ("E404", "ETARGET", "ENOVERSIONS", "ERESOLVE", "EBADPLATFORM", "ENOBUILD", "EUNSUPPORTEDPROTOCOL")
# A client needs these fields of each version to resolve and install it.
_FIELDS = (
    *("name", "version", "dist", "dependencies", "optionalDependencies", "peerDependencies", "peerDependenciesMeta"),
    *("bundleDependencies", "bin", "directories", "engines", "os", "cpu", "libc", "scripts", "deprecated"),
    *("hasInstallScript", "_hasShrinkwrap"),
)


def is_name(name: str) -> bool:
    return bool(_NAME.fullmatch(name))


def check(name: str, versions: str = "") -> None:
    """Raises PackageUnavailable for anything but a name with a range or a tag."""
    if not (is_name(name) and _RANGE.fullmatch(versions.strip())):
        given = f"{name}@{versions}".removesuffix("@")
        raise PackageUnavailable(f"{given[:120]!r} is not a package from the npm registry. Give a name and a version.")


def download(dependencies: Mapping[str, str], folder: Path, outbound: Outbound) -> None:
    """Leave in `folder` the node_modules of these dependencies, with none of their scripts run."""
    for name, versions in dependencies.items():
        check(name, versions)
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "package.json").write_text(json.dumps({"private": True, "dependencies": dict(dependencies)}))
    # Native packages are chosen for the sandbox, which is Linux whatever this machine is.
    options = ["--os=linux", "--libc=glibc", "--no-audit", "--no-fund", "--omit-lockfile-registry-resolved"]
    with client_folder(outbound) as client:
        _npm(client, outbound, folder, "install", *options)


def document(name: str, outbound: Outbound) -> dict[str, Any]:
    """A package's tags and versions, in the form in which a registry lists them."""
    check(name)
    with client_folder(outbound) as client:

        def view(versions: str, *fields: str) -> Any:
            return json.loads(_npm(client, outbound, client.path, "view", f"{name}@{versions}", *fields) or "[]")

        # With several fields, npm prints an object for each version that matches.
        latest = view("latest", "name", "versions", "dist-tags")
        if not latest:
            raise PackageUnavailable(f"The npm registry has no release of {name}.")
        latest = latest[0] if isinstance(latest, list) else latest
        # A range matches a prerelease only if it names one of the same version.
        early = {found[1] for found in re.finditer(r'"(\d+\.\d+\.\d+)-', json.dumps(latest["versions"]))}
        found = view(" || ".join([">=0.0.0-0", *(f"~{version}-0" for version in sorted(early))]), *_FIELDS)
    versions = {one["version"]: one for one in (found if isinstance(found, list) else [found])}
    return {"name": name, "dist-tags": latest["dist-tags"], "versions": versions}


def save(name: str, version: str, target: Path, outbound: Outbound) -> None:
    """Save the archive of one of the versions that `document` listed."""
    check(name, version)
    with client_folder(outbound) as client:
        _npm(client, outbound, client.path, "pack", f"{name}@{version}")
        shutil.move(next(client.path.glob("*.tgz")), target)


def _npm(client: ClientFolder, outbound: Outbound, prefix: Path, *arguments: str) -> str:
    command = ["npm", *arguments, "--json", "--ignore-scripts", "--no-update-notifier", f"--prefix={prefix.absolute()}"]
    # npm's own cache would answer for a registry that is down, and its pauses between tries last a minute.
    command += [f"--cache={client.path}/cache", "--fetch-retry-mintimeout=200", "--fetch-retry-maxtimeout=2000"]
    command += [f"--cafile={client.ca_bundle}"] if client.ca_bundle else []
    guard = json.dumps(str(Path(__file__).with_name("no_programs.cjs")), ensure_ascii=False)
    env = {"NODE_OPTIONS": f"{os.environ.get('NODE_OPTIONS', '')} --require {guard}"}
    if outbound.npm_registry:
        env |= dict.fromkeys(("npm_config_registry", "NPM_CONFIG_REGISTRY"), outbound.npm_registry)
    done = client.run(command, **env)
    if not done.returncode:
        return done.stdout.strip()
    try:
        error = json.loads(done.stdout)["error"]
    except (ValueError, KeyError):
        raise unreachable("npm", done.stderr) from None
    if error.get("code") in _NOTHING_FITS:
        raise PackageUnavailable(f"npm found nothing that fits: {summary(error['summary'])}")
    raise unreachable("npm", f"{error.get('code')} {error['summary']}")
