"""Runs trials on other machines. Temporal carries only digests and ids, and skills and traces go through the store."""

import importlib.util

from skill_oracle.proto.errors import Unavailable

if not importlib.util.find_spec("temporalio"):
    raise Unavailable("--temporal needs the package temporalio. Install skill-oracle with its extra, [temporal].")
