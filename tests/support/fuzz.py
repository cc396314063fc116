"""Needs atheris: python tests/support/fuzz.py strace|front_matter|decoders -max_total_time=60"""

import sys
import tempfile
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["skill_oracle", "yaml", "shlex"], enable_loader_override=False):
    import fuzz_targets

target = getattr(fuzz_targets, sys.argv[1])
with tempfile.TemporaryDirectory() as corpus:
    for number, seed in enumerate(fuzz_targets.SEEDS[target]):
        Path(corpus, str(number)).write_bytes(seed)
    atheris.Setup([sys.argv[0], corpus, *sys.argv[2:]], target)
    atheris.Fuzz()
