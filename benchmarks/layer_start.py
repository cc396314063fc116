"""Times an empty trial with a cached dependency layer against one without, alternating between them.

    layer_start.py [BACKEND...]

The layer has Node, numpy, openpyxl and Pillow, and is built first if it is not cached. Each round includes what the
oracle does to find the layer. Exits 1 if a ratio misses its target.
"""

import asyncio
import sys

from figures import medians, quiet, report, skill
from skill_oracle.oracle.config import Config
from skill_oracle.oracle.dependencies.installer import DependencyInstaller
from skill_oracle.oracle.skills.skill import parse
from skill_oracle.sandbox.backends.docker.backend import DockerBackend
from skill_oracle.sandbox.backends.embedded.backend import EmbeddedBackend
from skill_oracle.sandbox.backends.gvisor.backend import GvisorBackend
from skill_oracle.sandbox.spec import Backend, Environment, TrialSpec
from skill_oracle.sandbox.world.layers.build import with_layer

ROUNDS = 20
TARGET = 1.5
BACKENDS = {kind.name: kind for kind in (EmbeddedBackend, DockerBackend, GvisorBackend)}
NEEDY = parse(skill("node -v; python3 -c 'import numpy, openpyxl, PIL'"), "skill")


def measure(backend: Backend, runner: asyncio.Runner) -> bool:
    installer, empty = DependencyInstaller(Config()), TrialSpec(("true",))

    async def trial(layered: bool) -> None:
        spec = empty
        if layered:
            await installer.prepare(NEEDY, backend)
            if not (layer := installer.layer(NEEDY)) or installer.report(NEEDY).shortfalls:
                sys.exit(installer.report(NEEDY).shortfalls[0].message)
            spec = with_layer(empty, layer)
        if gaps := (await backend.run(spec, asyncio.Event())).gaps:
            sys.exit(f"The trial was not fully instrumented: {gaps[0].cause}")

    try:
        runner.run(backend.prepare(Environment()))
        layered, plain = medians(ROUNDS, lambda: runner.run(trial(True)), lambda: runner.run(trial(False)))
    finally:
        runner.run(backend.close())
    detail = f"{layered * 1000:.0f} ms against {plain * 1000:.0f} ms"
    return report(f"trial with a cached layer / without, on {backend.name}", layered / plain, detail, most=TARGET)


def main(*names: str) -> int:
    quiet()
    with asyncio.Runner() as runner:
        return not all([measure(BACKENDS[name](), runner) for name in names or BACKENDS])  # noqa: C419


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
