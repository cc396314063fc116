"""Runs scripts in a real trial with the line hooks, and checks their statements against comments in them."""

import asyncio
import re

from builders import events
from skill_oracle.sandbox.spec import SeedFile, TrialSpec
from skill_oracle.sandbox.world.coverage_hooks.instrument import instrument

FOLDER = "/home/agent/.agents/skills/chore"


def hooked_spec(script, files, **settings):
    seeds = tuple(
        SeedFile(name if name.startswith("/") else f"{FOLDER}/{name}", text.encode() if isinstance(text, str) else text)
        for name, text in files.items()
    )
    return instrument(TrialSpec(("bash", "-c", f"S={FOLDER}\n{script}"), seeds, skill_folder=FOLDER, **settings))


def run_trials(backend, *specs):
    async def run():
        try:
            return [await backend.run(spec, asyncio.Event()) for spec in specs]
        finally:
            await backend.close()

    return asyncio.run(run())


def runs_of(trace, name):
    return [run for run in events(trace, "code") if run.path in (name, f"{FOLDER}/{name}")]


def unrun_lines(found):
    return sorted({statement.first_line for statement in found if not (statement.ran or statement.exempt)})


def marked_lines(text):
    """The lines that end in the comment `unrun`."""
    return [number for number, line in enumerate(text.split("\n"), 1) if re.search(r"(#|//) unrun$", line)]
