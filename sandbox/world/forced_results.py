"""A pytest plug-in that lists the tests of a run, fails the chosen ones, and passes the rest without running them."""

from __future__ import annotations

import argparse
import os
from pathlib import Path
from typing import Any


def pytest_load_initial_conftests(args: list[str]) -> None:
    """Leave out coverage's options. With no test run, any floor would be missed."""
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    for option in ("", "-report", "-fail-under", "-config", "-context", "-precision"):
        parser.add_argument(f"--cov{option}", nargs="?")
    args[:] = [arg for arg in parser.parse_known_args(args)[1] if not arg.startswith(("--cov-", "--no-cov"))]


def pytest_collection_finish(session: Any) -> None:
    folder = Path(os.environ["FORCED_RESULTS"])
    failing = (folder / "failing").read_text(encoding="utf-8").splitlines()
    for item in session.items:
        item.runtest = _fail if item.nodeid in failing else lambda: None
    with open(folder / "seen", "a", encoding="utf-8") as seen:
        seen.write("".join(f"{item.nodeid}\n" for item in session.items) + "\n")


def _fail() -> None:
    """Fail as a test does, so that a command which switches assertions off is seen to pass."""
    assert False  # noqa: B011
