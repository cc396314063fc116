"""Adds the preloaded module that makes Node report the skill's code that it runs, and its TLS connections."""

import dataclasses
import json
from pathlib import Path

from skill_oracle.sandbox.capture import marks
from skill_oracle.sandbox.spec import SeedFile, TrialSpec

_PRELOAD = "/usr/local/lib/node-startup.cjs"


def instrument(spec: TrialSpec) -> TrialSpec:
    """Return the spec with the hook among its files, and named in NODE_OPTIONS."""
    settings = {
        "marks": marks.FOLDER,
        "folders": [f"{spec.skill_folder}/"] if spec.skill_folder else [],
        "sources": sorted(spec.sources),
    }
    hook = f"{_source('tls')}\nreportTls({json.dumps(marks.TLS_FOLDER)});\n"
    if spec.skill_folder or spec.sources:
        hook = f"{_source('reporter')}\n{_source('sequences')}\n{hook}install({json.dumps(settings)});\n"
    options = f"--require {_PRELOAD} {spec.env.get('NODE_OPTIONS', '')}".strip()
    return dataclasses.replace(
        spec, files=(*spec.files, SeedFile(_PRELOAD, hook.encode(), owner=0)), env={**spec.env, "NODE_OPTIONS": options}
    )


def _source(name: str) -> str:
    return Path(__file__).with_name(f"javascript_{name}.cjs").read_text()
