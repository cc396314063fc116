"""Times a fully instrumented empty trial against a bare `docker run --rm IMAGE true`, alternating between them.

Needs a Docker Engine. Both run the same image. Exits 1 if the ratio misses its target.
"""

import asyncio
import os
import statistics
import subprocess
import sys
import time

from figures import report
from skill_oracle.sandbox.backends.embedded.backend import EmbeddedBackend
from skill_oracle.sandbox.spec import TrialSpec
from skill_oracle.sandbox.world.image import build

ROUNDS = 30
TARGET = 0.5


async def measure(image: str) -> tuple[list[float], list[float]]:
    backend, ours, dockers = EmbeddedBackend(), [], []
    try:
        for _ in range(ROUNDS + 1):
            start = time.perf_counter()
            trace = await backend.run(TrialSpec(("true",)), asyncio.Event())
            middle = time.perf_counter()
            subprocess.run(["docker", "run", "--rm", image, "true"], check=True)
            ours.append(middle - start)
            dockers.append(time.perf_counter() - middle)
            if trace.gaps:
                sys.exit(f"The trial was not fully instrumented: {trace.gaps[0].cause}")
    finally:
        await backend.close()
    return ours, dockers


def main() -> int:
    build.ensure()
    image = f"skill-oracle-benchmark:{os.getpid()}"
    subprocess.run(["docker", "import", build.archive(), image], check=True, stdout=subprocess.DEVNULL)
    try:
        ours, dockers = asyncio.run(measure(image))
    finally:
        subprocess.run(["docker", "rmi", image], check=True, stdout=subprocess.DEVNULL)
    trial, docker = statistics.median(ours[1:]), statistics.median(dockers[1:])
    detail = f"{trial * 1000:.0f} ms (the first {ours[0] * 1000:.0f} ms) against {docker * 1000:.0f} ms"
    return not report("instrumented empty trial / docker run --rm IMAGE true", trial / docker, detail, most=TARGET)


if __name__ == "__main__":
    sys.exit(main())
