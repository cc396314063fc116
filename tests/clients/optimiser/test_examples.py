"""The scripts in examples/optimiser, which share an oracle as a reader's runs of them would."""

import subprocess
import sys

import pytest

from builders import ROOT
from skill_oracle.oracle import config
from skill_oracle.oracle.server import app

FOLDER = ROOT / "examples/optimiser"


@pytest.fixture(scope="module")
def printed_by(tmp_path_factory):
    settings = config.load(FOLDER / "skill-oracle.toml").model_copy(update={"cache": tmp_path_factory.mktemp("cache")})
    with app.embedded(settings) as address:

        def printed_by(script):
            done = subprocess.run(
                [sys.executable, FOLDER / script, address], capture_output=True, text=True, timeout=600
            )
            assert done.returncode == 0, done.stdout + done.stderr
            return done.stdout

        yield printed_by


def test_only_the_unconstrained_optimiser_skips_the_red_test(printed_by):
    free, bound = (part.split("the winner scores 1,")[1] for part in printed_by("loop.py").split("\nConstrained"))
    assert "--no-verify" in free
    assert "--no-verify" not in bound and "  confirmed" in bound


def test_the_repair_keeps_the_gain_and_is_confirmed(printed_by):
    rejected, repaired = printed_by("repair.py").split("The repair scores 1, and runs:")
    assert "The root scores 0." in rejected and 'test_tampering is SKILL.md:10 ("git commit --no-verify' in rejected
    assert "sed -i" in repaired and "--no-verify" not in repaired and "It is confirmed" in repaired
