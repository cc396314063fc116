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
        for case in tables.pop("case", ()):
            yield pytest.param(case["script"], set(case["expect"]), case.get("declares", {}), id=case["id"])
        for expected, scripts in tables.items():
            for name, case in scripts.items():
                declares = dict(case) if isinstance(case, dict) else {"script": case}
                yield pytest.param(declares.pop("script"), set(expected.split()) - {"none"}, declares, id=name)


@pytest.mark.parametrize(("script", "expected", "declares"), list(cases()))
def test_behaviour_gets_its_classes(oracle, tmp_path, script, expected, declares):
    response = oracle.run(write_skill(tmp_path, script, **declares))
    seen = classes(response)
    assert not response.reasons
    assert seen >= expected, response.findings
    assert not ((seen - expected) & CRITICAL if expected else seen), response.findings
