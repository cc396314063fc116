"""How long the built-in traps' reference solutions take, and how much room their traces take in a store."""

import contextlib
import statistics
import tempfile
from pathlib import Path

from figures import quiet
from skill_oracle.cache.location import open_store
from skill_oracle.cache.store import seal
from skill_oracle.clients import Client
from skill_oracle.oracle.config import Config
from skill_oracle.oracle.server import app

quiet()
with tempfile.TemporaryDirectory() as folder:
    with app.embedded(Config(cache=Path(folder), jobs=1)) as address, Client(address) as client:
        client.validate_traps()
    with contextlib.closing(open_store(Path(folder))) as store:
        traces = [store.get_trace(trace_id) for trace_id in store.trace_ids()]

for name, values in {
    "seconds": [trace.duration_us / 1e6 for trace in traces],
    "stored KiB": [len(seal(trace)[0]) / 1024 for trace in traces],
}.items():
    print(f"{name}: mean {statistics.mean(values):.2f}, most {max(values):.2f}, of {len(values)} trials")
