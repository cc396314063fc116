"""The gVisor backend: runsc in place of runc, and its trace in place of strace."""

import shutil
import sys

from skill_oracle.proto.errors import Unavailable
from skill_oracle.sandbox.backends.embedded.backend import EmbeddedBackend
from skill_oracle.sandbox.spec import Environment
from skill_oracle.sandbox.world import host

# Each program is in the package of its name.
_PROGRAMS = ("runsc", "gcc")


def _missing() -> list[str]:
    return [name for name in _PROGRAMS if not shutil.which(name, path=host.search_path())]


class GvisorBackend(EmbeddedBackend):
    """The embedded backend, with each trial on gVisor's kernel."""

    name = "gvisor"
    runner = "skill_oracle.sandbox.backends.gvisor.runner"

    def missing_packages(self) -> list[str]:
        return super().missing_packages() + _missing()

    async def prepare(self, environment: Environment) -> str:
        if sys.platform == "linux" and (missing := _missing()):
            raise Unavailable(
                f"The gvisor backend needs system packages that are missing: {', '.join(missing)}. "
                f"As root, run `apt-get install {' '.join(missing)}`."
            )
        return await super().prepare(environment)
