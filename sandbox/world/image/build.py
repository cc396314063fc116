"""Builds the image with mmdebstrap, once for each recipe, in the user's cache folder."""

import fcntl
import functools
import os
import shlex
import subprocess
import sys
from pathlib import Path

import structlog

from skill_oracle.proto.errors import Unavailable
from skill_oracle.proto.wire import digest_of
from skill_oracle.sandbox.world import host

_RECIPE = Path(__file__).parent
SUITE = "trixie"
# Manuals and translations are a third of the files, and Docker may read them all to list a trial's changes. Some
# packages' scripts need the manuals' folders.
_DPKG_OPTIONS = (
    *(f"path-exclude=/usr/share/{folder}/*" for folder in ("doc", "info", "locale", "man")),
    *("path-include=/usr/share/doc/*/copyright", "path-include=/usr/share/man/man[1-8]"),
)

log = structlog.get_logger()


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache").absolute() / "skill-oracle"


def packages() -> list[str]:
    return (_RECIPE / "packages.txt").read_text().split()


def scripts() -> list[str]:
    """Return the scripts that turn Debian and its packages into the image. Each runs as root inside the image."""
    docker = shlex.quote((_RECIPE / "docker.sh").read_text())
    stand_in = f"printf %s {docker} >/usr/bin/docker; chmod 755 /usr/bin/docker"
    return [stand_in, *((_RECIPE / name).read_text() for name in ("kit.sh", "world.sh"))]


@functools.cache
def recipe_digest() -> str:
    return digest_of(SUITE, _DPKG_OPTIONS, packages(), scripts())


def _folder() -> Path:
    # The unpacked files belong to ids that differ from user to user.
    return cache_folder() / "images" / f"{recipe_digest()[7:23]}-{os.geteuid()}"


def root() -> Path:
    return _folder() / "root"


def archive() -> Path:
    """The image as a tar file, as `docker import` takes it."""
    return _folder() / "image.tar"


def digest() -> str | None:
    """Return the image's digest, or None if the image is not built.

    The digest covers the recipe and each package's version, so equal builds share their stored trials.
    """
    try:
        return (_folder() / "digest").read_text() or None
    except OSError:
        return None


def ensure(mirror: str = "") -> str:
    if built := digest():
        return built
    try:
        _folder().mkdir(mode=0o700, parents=True, exist_ok=True)
        with open(_folder() / "lock", "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            return digest() or _build(mirror)
    except OSError as error:
        raise Unavailable(
            f"The sandbox image cannot be built in {_folder()}: {error.strerror}. "
            "Set XDG_CACHE_HOME to a folder with 1 GiB free that you can write."
        ) from None


def _build(mirror: str) -> str:
    log.info("building the sandbox image, which takes about a minute")
    unpack = [sys.executable, "-P", "-m", "skill_oracle.sandbox.world.image.unpack", str(root())]
    _run(unpack, "Run `skill-oracle doctor`.")
    command = [host.program("mmdebstrap"), "--variant=apt", "--format=tar", f"--include={','.join(packages())}"]
    command += [f"--mode={'unshare' if os.geteuid() else 'root'}", '--aptopt=Acquire::Retries "3"']
    command += [f"--dpkgopt={option}" for option in _DPKG_OPTIONS]
    # The scripts' text goes into the hooks, because they run as a user who may not be able to read this folder.
    command += [f'--customize-hook=chroot "$1" /usr/bin/dash -ec {shlex.quote(script)}' for script in scripts()]
    # Remove the old archive instead of overwriting it, because the Docker backend may have a link to it.
    archive().unlink(missing_ok=True)
    with open(archive(), "wb") as tar:
        remedy = "Check that this machine reaches a Debian mirror, or name one as debian_mirror in the config."
        _run([*command, SUITE, "-", *filter(None, [mirror])], remedy, tar.fileno())
    versions = _run([*unpack, str(archive())], "Check that the cache folder has 1 GiB free.")
    built = digest_of(recipe_digest(), versions)
    (_folder() / "digest.new").write_text(built)
    (_folder() / "digest.new").replace(_folder() / "digest")
    return built


def _run(command: list[str], remedy: str, stdout: int = subprocess.PIPE) -> str:
    # mmdebstrap works in TMPDIR as another user, who could not enter a private one.
    env = os.environ | {"PATH": host.search_path(), "TMPDIR": "/tmp"}
    done = subprocess.run(
        command, stdin=subprocess.DEVNULL, stdout=stdout, stderr=subprocess.PIPE, errors="replace", env=env, cwd="/"
    )
    if done.returncode:
        last_lines = "\n".join(done.stderr.strip().splitlines()[-8:])
        raise Unavailable(f"The sandbox image could not be built:\n{last_lines}\n{remedy}")
    return done.stdout or ""
