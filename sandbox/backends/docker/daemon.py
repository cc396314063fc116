"""The connection to Docker, and the label by which our containers and volumes are found and removed."""

import contextlib
import time
from collections.abc import Iterator
from typing import Any

import docker
import requests

from skill_oracle.proto.errors import Unavailable

# On containers and volumes its value is the name of the runner's sidecar, which ends when the runner does.
LABEL = "skill-oracle.owner"
_PATIENCE_SECONDS = 600
# A sidecar that has waited this long to be started never will be.
_STARTING_SECONDS = 120

Api = Any


def connect() -> Api:
    try:
        return docker.from_env(timeout=_PATIENCE_SECONDS).api
    except docker.errors.DockerException as error:
        cause = "permission denied" if "PermissionError" in str(error) else "no daemon answers"
        raise Unavailable(
            f"Docker cannot be reached: {cause}. Start Docker and join its group, or set DOCKER_HOST."
        ) from None


@contextlib.contextmanager
def errors(doing: str) -> Iterator[None]:
    try:
        yield
    except (docker.errors.DockerException, requests.RequestException, OSError) as error:
        cause = getattr(error, "explanation", None) or error
        raise Unavailable(f"Docker could not {doing}: {cause}. Run `skill-oracle doctor --backend docker`.") from None


def remove(api: Api, container: str) -> None:
    # Another oracle may have removed it already, or be removing it now.
    with contextlib.suppress(docker.errors.APIError):
        api.remove_container(container, v=True, force=True)


def sweep(api: Api, owner: str = "") -> None:
    """Remove what this owner made or, with none named, what runners that have ended left behind."""
    wanted = {"label": f"{LABEL}={owner}" if owner else LABEL}
    # Volumes are listed first. A volume is made with its sidecar, so that sidecar is then in the list of containers.
    volumes = api.volumes(filters=wanted)["Volumes"] or []
    containers = api.containers(all=True, filters=wanted)
    alive = {one["Labels"][LABEL] for one in containers if not owner and _is_live_sidecar(one)}
    for container in containers:
        if container["Labels"][LABEL] not in alive:
            remove(api, container["Id"])
    for volume in volumes:
        if volume["Labels"][LABEL] not in alive and (owner or not _is_wanted(api, volume["Labels"][LABEL])):
            with contextlib.suppress(docker.errors.APIError):
                api.remove_volume(volume["Name"])


def _is_live_sidecar(container: dict[str, Any]) -> bool:
    starting = container["State"] == "created" and time.time() - container["Created"] < _STARTING_SECONDS
    return f"/{container['Labels'][LABEL]}" in container["Names"] and (starting or container["State"] == "running")


def _is_wanted(api: Api, owner: str) -> bool:
    """Return whether this sidecar exists. While it is being made, its volume is listed but it is not."""
    try:
        return bool(api.inspect_container(owner))
    except docker.errors.NotFound:
        return False
