"""What the oracle's own process loads, since every command without a server pays for it."""

import subprocess
import sys

from builders import write_skill

ACCEPT = """
import sys
from skill_oracle.clients import Client, accepted
from skill_oracle.oracle.config import Config
from skill_oracle.oracle.server import app
few = {"gate": {"first_trials": 1, "extended_trials": 5, "baseline_trials": 5}}
with app.embedded(Config.model_validate({"cache": "cache", "policies": few})) as address, Client(address) as client:
    verdict = client.evaluate("new", "old")
assert accepted(verdict) and verdict.detectable_rise, verdict
print(*{name.split(".")[0] for name in sys.modules})
"""


def test_an_accept_loads_neither_the_proxy_nor_a_library_that_it_does_not_use(tmp_path):
    for name in ("new", "old"):
        write_skill(tmp_path / name, f"echo {name}")
    loaded = set(subprocess.check_output([sys.executable, "-c", ACCEPT], cwd=tmp_path, text=True).split())
    assert "grpc" in loaded
    assert not loaded & {"mitmproxy", "docker", "psycopg", "temporalio"}
