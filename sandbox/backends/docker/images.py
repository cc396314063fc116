"""Finds, builds and keeps the images that trials start from."""

import contextlib
import io
import json
import re
import shutil
import sys
from collections.abc import Iterable
from pathlib import Path

import docker
import structlog
from docker.utils.build import PatternMatcher

from skill_oracle.proto.errors import Unavailable
from skill_oracle.sandbox.backends.docker import daemon
from skill_oracle.sandbox.backends.docker.daemon import Api
from skill_oracle.sandbox.backends.docker.files import Files, packed
from skill_oracle.sandbox.spec import Environment, SeedFile
from skill_oracle.sandbox.world.image import build

# The built-in traps' Dockerfiles start from this name too.
WORLD = "skill-oracle-world"
_LABEL = "skill-oracle.image"

log = structlog.get_logger()


def tag(environment: Environment) -> str:
    if not environment.image:
        return f"{WORLD}:{build.recipe_digest()[7:23]}"
    return environment.image.name or f"skill-oracle-task:{environment.digest[7:23]}"


def identity(api: Api, environment: Environment) -> str | None:
    """Return the digest that identifies the task's image, or None if the daemon does not have the image."""
    try:
        found = api.inspect_image(tag(environment))
    except docker.errors.NotFound:
        return None
    # The label lets equal builds of the sandbox image share stored trials. A task's image may only have inherited it.
    built = "" if environment.image else (found["Config"]["Labels"] or {}).get(_LABEL, "")
    return str(built if built.startswith("sha256:") else found["Id"])


def archive(image_id: str) -> Path:
    """Return where an image's files are kept. Equal builds differ in some bytes, so the name is the image's id."""
    (folder := build.cache_folder() / "docker").mkdir(parents=True, exist_ok=True)
    return folder / f"{image_id.removeprefix('sha256:')}.tar"


def ensure(api: Api, environment: Environment, mirror: str) -> str:
    if not identity(api, environment):
        if not environment.image:
            _make_world(api, tag(environment), mirror)
            api.tag(tag(environment), WORLD, "latest")
        elif environment.image.name:
            _pull(api, environment)
        else:
            what = f"The image of the task {environment.name}"
            _build(api, tag(environment), environment.image.files, what, environment.image.timeout_seconds)
    return identity(api, environment) or ""


def _pull(api: Api, environment: Environment) -> None:
    log.info("pulling an image", image=tag(environment))
    try:
        steps = api.pull(tag(environment), stream=True, decode=True)
        cause = next((step["error"] for step in steps if "error" in step), "")
    except docker.errors.APIError as error:
        cause = error.explanation
    if cause:
        raise Unavailable(
            f"The image {tag(environment)} of the task {environment.name} could not be pulled: {cause}. "
            "Pull or load it with docker yourself, or exclude the task."
        )


def _make_world(api: Api, name: str, mirror: str) -> None:
    """Import the embedded backend's image where that can be built, or else build on Debian's image from a registry."""
    if sys.platform == "linux" and (build.digest() or shutil.which("mmdebstrap")):
        with contextlib.suppress(Unavailable):
            digest = build.ensure(mirror)
            log.info("importing the sandbox image into Docker")
            repository, _, version = name.partition(":")
            answer = api.import_image(str(build.archive()), repository, version, changes=[f"LABEL {_LABEL}={digest}"])
            if '"error"' not in answer:
                # The link saves exporting what was just imported.
                with contextlib.suppress(OSError):
                    archive(json.loads(answer.splitlines()[-1])["status"]).hardlink_to(build.archive())
                return
    install = f"apt-get update && apt-get install --yes --no-install-recommends {' '.join(build.packages())}"
    # While it builds, Docker holds the files that the world's script removes.
    scripts = (re.sub(r"/etc/(resolv\.conf|hostname) ", "", script) for script in build.scripts())
    steps = [f"export DEBIAN_FRONTEND=noninteractive; {install}; rm -rf /var/lib/apt/lists/*", *scripts]
    lines = [f"FROM debian:{build.SUITE}-slim", *(f"RUN {json.dumps(['/bin/dash', '-ec', step])}" for step in steps)]
    _build(api, name, [SeedFile("Dockerfile", "\n".join(lines).encode())], "The sandbox image", 1800)


def _not_ignored(files: list[SeedFile]) -> list[SeedFile]:
    """It is the client that leaves out what .dockerignore names."""
    text = next((file.content for file in files if file.path == ".dockerignore"), b"").decode("utf-8-sig", "replace")
    patterns = [line for line in map(str.strip, text.splitlines()) if line and not line.startswith("#")]
    ignored = PatternMatcher([*patterns, "!Dockerfile"])
    # The stub of `matches` asks for a path, but the method works only on a string.
    return [file for file in files if not ignored.matches(file.path)]  # type: ignore[arg-type]


def _build(api: Api, name: str, files: Iterable[SeedFile], what: str, seconds: float) -> None:
    log.info("building an image", image=name)
    context = io.BytesIO(packed(Files().with_seeds(_not_ignored(list(files))).top()))
    # BuildKit defines these for every build. The classic builder gives them to a Dockerfile that declares them.
    machine = api.version()["Arch"]
    platform = {"PLATFORM": f"linux/{machine}", "OS": "linux", "ARCH": machine}
    steps = api.build(
        fileobj=context,
        custom_context=True,
        tag=name,
        labels={_LABEL: "built"},
        buildargs={side + name: value for side in ("BUILD", "TARGET") for name, value in platform.items()},
        rm=True,
        forcerm=True,
        decode=True,
        timeout=seconds,
    )
    said = ""
    with daemon.errors(f"finish building {name}"):
        for step in steps:
            said = (said + step.get("stream", "") + step.get("error", ""))[-10_000:]
            if "error" in step:
                last_lines = "\n".join(re.sub(r"\x1b\[\d*m", "", said).strip().splitlines()[-8:])
                raise Unavailable(f"{what} could not be built:\n{last_lines[-1000:]}\nMend that, then ask again.")
