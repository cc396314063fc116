"""Adds the files that make Python 3.12 and later report the skill's code that it runs, and its TLS connections.

The hook is a `sitecustomize` module in the zip file that comes first in every interpreter's standard search path. So it
needs no variable, it reaches virtual environments and `python -I`, and Python writes no bytecode for it.
"""

import dataclasses
import io
import posixpath
import zipfile
from pathlib import Path

from skill_oracle.sandbox.capture import marks
from skill_oracle.sandbox.spec import SeedFile, TrialSpec

_DEFAULT_IMAGE = ("/usr/lib/python313.zip",)
_TASK_IMAGE = tuple(f"{prefix}/lib/python3{minor}.zip" for prefix in ("/usr", "/usr/local") for minor in (12, 13, 14))


def instrument(spec: TrialSpec) -> TrialSpec:
    """Return the spec with the hook among its files."""
    settings = {
        "marks": marks.FOLDER,
        "tls_marks": marks.TLS_FOLDER,
        "folders": (f"{spec.skill_folder}/",) if spec.skill_folder else (),
        "sources": tuple(sorted(spec.sources)),
        "compiled": sorted({posixpath.basename(f.path).split(".")[0] for f in spec.files if f.path.endswith(".pyc")}),
    }
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as members:
        members.writestr(zipfile.ZipInfo("sitecustomize.py"), f"{_source('startup')}\ninstall({settings!a})\n")
        members.writestr(zipfile.ZipInfo("reporter.txt"), _source("reporter"))
    places = _TASK_IMAGE if spec.environment.image else _DEFAULT_IMAGE
    seeds = (SeedFile(path, archive.getvalue(), owner=0, yields=True) for path in places)
    return dataclasses.replace(spec, files=(*spec.files, *seeds))


def _source(name: str) -> str:
    return Path(__file__).with_name(f"python_{name}.py").read_text()
