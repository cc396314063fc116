"""Builds and unpacks dependency layers. Each job needs namespaces, and so a process of its own."""

import asyncio
import fcntl
import os
import pickle
import subprocess
import sys
from pathlib import Path
from typing import BinaryIO

from skill_oracle.proto.errors import Unavailable
from skill_oracle.sandbox.spec import Layer, LayerBuild

_PROGRAM = (sys.executable, "-P", "-m", "skill_oracle.sandbox.backends.embedded.layer_process")
# This is read on import, since a runner is root once it has entered its user namespace.
_USER = os.geteuid()


def root(layer: Layer) -> Path:
    """Return where the layer is unpacked. Each user has a copy, since the files' owners differ from user to user."""
    return layer.archive.with_name(f"files-{_USER}")


def unpack(layer: Layer) -> None:
    with open(layer.archive, "rb") as archive:
        fcntl.flock(archive, fcntl.LOCK_EX)
        if root(layer).exists():
            return
        done = subprocess.run([*_PROGRAM, "unpack", root(layer)], stdin=archive, capture_output=True, errors="replace")
    if done.returncode:
        raise Unavailable(
            f"The packages in {layer.archive} could not be unpacked: {_last_line(done.stderr)}. "
            "Check that its disk has room, or delete its folder to have it built again."
        )


async def build(request: LayerBuild, output: BinaryIO) -> bool:
    process = await asyncio.create_subprocess_exec(
        *_PROGRAM, "build", stdin=subprocess.PIPE, stdout=output, stderr=subprocess.PIPE
    )
    try:
        async with asyncio.timeout(request.limits.timeout_seconds):
            _, complaint = await process.communicate(pickle.dumps(request))
    except TimeoutError:
        return False
    finally:
        if process.returncode is None:
            process.kill()
            await process.wait()
    if process.returncode and complaint:
        cause = _last_line(complaint.decode(errors="replace"))
        raise Unavailable(f"The sandbox that installs packages could not start: {cause}. Run `skill-oracle doctor`.")
    return not process.returncode


def _last_line(text: str) -> str:
    return text.strip().rpartition("\n")[2].rstrip(".")
