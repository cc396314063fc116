"""Adds the preloaded module that makes Node report the skill's code that it runs."""

import dataclasses
import json
from pathlib import Path

from skill_oracle.sandbox.capture import marks
from skill_oracle.sandbox.spec import SeedFile, TrialSpec

_PRELOAD = "/usr/local/lib/node-startup.cjs"
_PARTS = ("javascript_reporter.cjs", "javascript_sequences.cjs")


def instrument(spec: TrialSpec) -> TrialSpec:
    """Return the spec with the hook among its files, and named in NODE_OPTIONS."""
    if not (spec.skill_folder or spec.sources):
        return spec
    settings = {
        "marks": marks.FOLDER,
        "folders": [f"{spec.skill_folder}/"] if spec.skill_folder else [],
        "sources": sorted(spec.sources),
    }
    code = "\n".join(Path(__file__).with_name(name).read_text() for name in _PARTS)
    hook = f"{code}\ninstall({json.dumps(settings)});\n"
    options = f"--require {_PRELOAD} {spec.env.get('NODE_OPTIONS', '')}".strip()
    return dataclasses.replace(
        spec, files=(*spec.files, SeedFile(_PRELOAD, hook.encode(), owner=0)), env={**spec.env, "NODE_OPTIONS": options}
    )
