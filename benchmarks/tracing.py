"""Times the same work in the same sandbox with and without tracing. The untraced run is a task's verifier."""

import asyncio
import sys

from figures import report
from skill_oracle.sandbox.backends.embedded.backend import EmbeddedBackend
from skill_oracle.sandbox.spec import Environment, Step, TrialSpec

# A shared machine's speed can change twofold from one second to the next.
ROUNDS = 15
FILES = "mkdir r; cd r; git init -q; for n in {1..1000}; do echo $n >$n; done"
# Each entry has the untimed setup, the work that is timed, and the target.
WORK = {
    "exec-heavy (300 execs)": ("", "for n in {1..300}; do /bin/true; done", 1.5),
    "import-heavy (import pytest)": ("", "python3 -c 'import pytest'", 1.3),
    "file-heavy (git, 1,000 files)": (FILES, "git add .; git status; git write-tree", 3),
}


async def seconds(backend: EmbeddedBackend, before: str, work: str) -> tuple[float, float]:
    # The work runs once untimed, so that both find the image's files in the kernel's caches.
    timed = f"cd $(mktemp -d); {before or ':'}; a=$EPOCHREALTIME; {{ {work}; }} >/dev/null; echo $a $EPOCHREALTIME"
    script = f"({timed}) >/dev/null; {timed}"
    task = Environment(verifier=Step(script, (), 120))
    trace = await backend.run(TrialSpec(("bash", "-c", script), environment=task), asyncio.Event())
    assert not trace.gaps, trace.gaps
    traced = next(event.output.content.data for event in trace.events if event.output.stream == "stdout")
    (start, end), (plain_start, plain_end) = (
        map(float, said.split()) for said in (traced, trace.verification.output.data)
    )
    return end - start, plain_end - plain_start


async def main() -> int:
    backend, met = EmbeddedBackend(), []
    try:
        for name, (before, work, most) in WORK.items():
            rounds = [await seconds(backend, before, work) for _ in range(ROUNDS)]
            traced, plain = (sum(times) / ROUNDS for times in zip(*rounds, strict=True))
            detail = f"{traced * 1000:.0f} ms against {plain * 1000:.0f} ms"
            met.append(report(f"traced / untraced, {name}", traced / plain, detail, most=most))
    finally:
        await backend.close()
    return not all(met)


if __name__ == "__main__":
    sys.exit(asyncio.run(main()))
