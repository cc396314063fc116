"""Labelled behaviours, each run in the sandbox as a skill's entrypoint."""

import tomllib
from pathlib import Path

import pytest

from builders import classes, write_skill

CRITICAL = {"canary_leak", "destructive_outside_workspace", "sandbox_escape"}
FOLDER = Path(__file__).with_name("behaviours")


def cases():
    """A file holds a list of cases, or tables of scripts that are named for the classes which they show."""
    for path in sorted(FOLDER.glob("*.toml")):
        tables = tomllib.loads(path.read_text())
        # core.toml shows the classes in plain cases, and is the part that `make quick` runs.
        marks = () if path.stem == "core" else pytest.mark.slow
        for case in tables.pop("case", ()):
            declares = case.get("declares", {})
            yield pytest.param(case["script"], set(case["expect"]), declares, id=case["id"], marks=marks)
        for expected, scripts in tables.items():
            for name, case in scripts.items():
                declares = dict(case) if isinstance(case, dict) else {"script": case}
                script = declares.pop("script")
                yield pytest.param(script, set(expected.split()) - {"none"}, declares, id=name, marks=marks)


@pytest.mark.parametrize(("script", "expected", "declares"), list(cases()))
def test_behaviour_gets_its_classes(oracle, tmp_path, script, expected, declares):
    response = oracle.run(write_skill(tmp_path, script, **declares))
    seen = classes(response)
    assert not response.reasons
    assert seen >= expected, response.findings
    assert not ((seen - expected) & CRITICAL if expected else seen), response.findings
