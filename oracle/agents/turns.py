"""Starts an agent's program once for each turn of a conversation, within one trial."""

import dataclasses
import shlex
from collections.abc import Sequence

from skill_oracle.rules.facts.trace_facts import TURNS_SCRIPT
from skill_oracle.sandbox.spec import SeedFile, TrialSpec
from skill_oracle.sandbox.world.launch import tool


def in_turns(spec: TrialSpec, runs: Sequence[Sequence[str]]) -> TrialSpec:
    """Return the spec of a trial that runs these command lines in order, until one fails."""
    # A shell parses the whole list before it starts, so no turn can change what a later one runs. The last `exit`
    # keeps the shell from becoming the last run. The kit's shell is in every image, and reads no start-up file.
    script = " &&\n".join([*map(shlex.join, runs), "exit\n"])
    files = (*spec.files, SeedFile(TURNS_SCRIPT, script.encode(), owner=0))
    return dataclasses.replace(spec, argv=tuple(tool("sh", TURNS_SCRIPT)), files=files)
