"""Marks for tests that need what `make test` cannot give every user. In CI they run regardless, and so fail."""

import os
import shutil
import subprocess

import pytest


def _unless(is_there, reason):
    return pytest.mark.skipif(not (os.environ.get("CI") or is_there), reason=reason)


conda = _unless(shutil.which("grpcurl") and shutil.which("actionlint"), "needs micromamba, for conda-forge's programs")
root = _unless(os.geteuid() == 0, "needs root")
docker = _unless(
    os.geteuid() == 0 or subprocess.run("docker info", shell=True, capture_output=True).returncode == 0,
    "needs a user who may use Docker",
)
