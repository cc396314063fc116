"""Makes a layer of packages that were fetched."""

import contextlib
import dataclasses
import hashlib
import os
import shutil
import stat
from pathlib import Path

from skill_oracle.proto.errors import BadInput
from skill_oracle.proto.wire import digest_of
from skill_oracle.sandbox.spec import Backend, Layer, LayerBuild, TrialLimits, TrialSpec
from skill_oracle.sandbox.world import seeds
from skill_oracle.sandbox.world.image import build as image
from skill_oracle.sandbox.world.layers import install
from skill_oracle.sandbox.world.machine import linux_machine

# Increase this number when `install` changes what it makes of the same packages. Every layer is then rebuilt.
_LAYOUT_VERSION = 1
# A layer may take this many times the size of its packages, and a gibibyte more.
_MOST_GROWTH = 8
_TIMEOUT_SECONDS = 3600
# These say where the packages came from, which differs from machine to machine.
_NPM_LOCKS = ("package.json", "package-lock.json", "node_modules/.package-lock.json")


class InstallFailed(BadInput):
    """The packages were fetched, but could not be installed."""


def folder(parent: Path | None) -> Path:
    """Return the folder for layers. Each image has its own, since a rebuilt image may need other Debian packages."""
    base = digest_of(_LAYOUT_VERSION, linux_machine(), image.digest() or image.recipe_digest())
    return (parent or image.cache_folder()).absolute() / "layers" / base[7:23]


def with_layer(spec: TrialSpec, layer: Layer) -> TrialSpec:
    path = f"{spec.env.get('PATH', seeds.PATH)}:{install.PROGRAMS}"
    return dataclasses.replace(spec, layer=layer, env={**spec.env, "PATH": path})


def seal_inputs(inputs: Path) -> str:
    """Make the fetched packages readable in a sandbox, and return their layer's digest: empty if there are none."""
    for name in _NPM_LOCKS:
        (inputs / "npm" / name).unlink(missing_ok=True)
    contents = {}
    for path in (inputs, *inputs.rglob("*")):
        mode, name = path.lstat().st_mode, str(path.relative_to(inputs))
        if stat.S_ISLNK(mode):
            contents[name] = os.readlink(path)
            continue
        path.chmod(0o755 if mode & stat.S_IXUSR else 0o644)
        if stat.S_ISREG(mode):
            with open(path, "rb") as file:
                contents[name] = hashlib.file_digest(file, "sha256").hexdigest()
    return digest_of(_LAYOUT_VERSION, sorted(contents.items())) if contents else ""


async def build(backend: Backend, inputs: Path, archive: Path) -> None:
    """Build a layer's archive from `inputs`, laid out as `install` expects. Raises InstallFailed or Unavailable."""
    shutil.copyfile(install.__file__, script := inputs / "install.py")
    script.chmod(0o644)
    room = 2**30 + _MOST_GROWTH * sum(path.lstat().st_size for path in inputs.rglob("*"))
    limits = TrialLimits(timeout_seconds=_TIMEOUT_SECONDS, written_bytes=room, one_core=False)
    request = LayerBuild(("/usr/bin/python3", "-I", "/mnt/install.py"), inputs, limits)
    with open(draft := inputs.with_name(archive.name), "w+b") as output:
        if not await backend.build_layer(request, output):
            output.seek(max(0, output.seek(0, os.SEEK_END) - 600))
            raise InstallFailed(" ".join(output.read().decode(errors="replace").split()) or "It ran out of time.")
    archive.parent.mkdir(exist_ok=True)
    # If another build finished first, its archive is kept, because trials may have started from it.
    with contextlib.suppress(FileExistsError):
        os.link(draft, archive)
