"""The backends by name."""

import sys

from skill_oracle.proto.errors import Unavailable
from skill_oracle.sandbox.backends.docker.backend import DockerBackend
from skill_oracle.sandbox.backends.embedded.backend import EmbeddedBackend
from skill_oracle.sandbox.backends.gvisor.backend import GvisorBackend
from skill_oracle.sandbox.world import restrictions

# Each class implements `spec.Backend`, and its constructor takes the address of a Debian mirror.
BACKENDS: dict[str, type] = {backend.name: backend for backend in (EmbeddedBackend, DockerBackend, GvisorBackend)}


def automatic() -> tuple[str, ...]:
    """Return the backends that `auto` tries on this machine, in order.

    Where neither can work, `embedded` stays first, because its error gives both ways out.
    """
    if sys.platform != "linux" or (restrictions.explanation() and _docker_answers()):
        return ("docker",)
    return ("embedded", "docker")


def _docker_answers() -> bool:
    from skill_oracle.sandbox.backends.docker import daemon

    try:
        daemon.connect().close()
    except Unavailable:
        return False
    return True
