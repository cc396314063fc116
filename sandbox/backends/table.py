"""The backends by name."""

import sys

from skill_oracle.sandbox.backends.docker.backend import DockerBackend
from skill_oracle.sandbox.backends.embedded.backend import EmbeddedBackend
from skill_oracle.sandbox.backends.gvisor.backend import GvisorBackend

# Each class implements `spec.Backend`, and its constructor takes the address of a Debian mirror.
BACKENDS: dict[str, type] = {backend.name: backend for backend in (EmbeddedBackend, DockerBackend, GvisorBackend)}
# The backends that `auto` tries on this platform, in order.
AUTOMATIC: tuple[str, ...] = ("embedded", "docker") if sys.platform == "linux" else ("docker",)
