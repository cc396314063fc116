"""Re-scores many stored traces, and compares that with only decoding them."""

import argparse
import asyncio
import contextlib
import functools
import multiprocessing
import os
import re
import resource
import secrets
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from figures import quiet, report
from skill_oracle.cache.location import open_store
from skill_oracle.oracle.config import Config
from skill_oracle.oracle.evaluation.context import OracleContext
from skill_oracle.oracle.operations import evaluate, rescore
from skill_oracle.proto import bundle
from skill_oracle.v1.service_pb2 import CHANGE_UNCHANGED, EvaluateRequest, RescoreRequest, VerdictFilter, VerdictRecord
from skill_oracle.v1.skill_pb2 import Skill, SkillRef
from skill_oracle.v1.trace_pb2 import Trace

EVENTS, TARGET = 2000, 12
# Ordinary work, which makes a little over 2,000 events.
SCRIPT = "echo >>README.md; git commit -qam Tidy; python3 -m pytest -q; git status; git log -p"
RANDOM = re.compile(rb"(?<=tmp_obj_)\w{6}|(?<=/run/\.)[0-9a-f]{16}|(?<=\.pyc\.)\d{15}|(?<=/tmp/tmp)\w{8}")


def skill(number: int) -> Skill:
    """Return a skill whose entrypoint is the script itself. Run from a file, the script makes too few events."""
    text = f"---\nname: chore\nmetadata:\n  oracle.entrypoint: {SCRIPT}\n---\nVersion {number}.\n"
    return Skill(files=[{"path": "SKILL.md", "content": text.encode()}])


def pieces_of(trace: Trace) -> list[bytes]:
    """Split a trace's bytes, so that every second piece is a canary or a temporary name."""
    data = trace.SerializeToString()
    random = sorted({*RANDOM.findall(data), *(one.value.encode() for one in trace.canaries)}, key=len, reverse=True)
    return re.split(b"(" + b"|".join(map(re.escape, random)) + b")", data)


def another(pieces: list[bytes]) -> Trace:
    """Copy a trace with new canaries and temporary names. Their lengths are kept, so the bytes still parse."""
    new = {old: secrets.token_hex(len(old)).encode()[: len(old)] for old in set(pieces[1::2])}
    pieces = pieces.copy()
    pieces[1::2] = map(new.__getitem__, pieces[1::2])
    return Trace.FromString(b"".join(pieces))


def store_copies(folder: Path, verdict: bytes, traces: list[list[bytes]], numbers: range) -> None:
    record = VerdictRecord.FromString(verdict)
    with contextlib.closing(open_store(folder)) as store:
        for number in numbers:
            store.put_skill(digest := bundle.digest(copy := skill(number)), copy)
            ids = []
            for trace in map(another, traces):
                trace.id, trace.key.skill = secrets.token_hex(10), digest
                store.put_trace(trace)
                ids.append(trace.id)
            record.trace_ids[:] = record.tasks[0].candidate_trace_ids[:] = ids
            record.verdict.basis.candidate = digest
            record.verdict.id, record.request.candidate.digest = secrets.token_hex(10), digest
            store.put_verdict(record)


class Filler:
    """Runs one real verdict, and stores copies of it and its trials under other skills."""

    async def start(self, oracle_context: OracleContext, folder: Path) -> None:
        store, request = oracle_context.store, EvaluateRequest(candidate=SkillRef(skill=skill(0)))
        record = store.get_verdict((await evaluate.evaluate_and_store(oracle_context, request)).id)
        assert record
        traces = list(filter(None, map(store.get_trace, store.trace_ids())))
        self.events, self._each, self._verdicts = min(len(trace.events) for trace in traces), len(traces), 1
        assert self.events >= EVENTS, f"the script now makes only {self.events} events"
        self._store = functools.partial(store_copies, folder, record.SerializeToString(), [*map(pieces_of, traces)])

    def fill(self, traces: int) -> None:
        numbers, cores = range(self._verdicts, traces // self._each), os.cpu_count() or 1
        self._verdicts += len(numbers)
        with ProcessPoolExecutor(cores, multiprocessing.get_context("spawn")) as pool:
            list(pool.map(self._store, (numbers[core::cores] for core in range(cores))))


def peak_mib() -> int:
    """Return the peak memory in MiB of this process or of its largest worker, whichever is greater."""
    workers = (Path(f"/proc/{one.pid}/status").read_text() for one in multiprocessing.active_children())
    peaks = [int(status.partition("VmHWM:")[2].split()[0]) for status in workers if "VmHWM:" in status]
    return max([resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, *peaks]) // 1024


async def measure(oracle_context: OracleContext) -> bool:
    """Return whether the ratio of the times meets its target."""
    store, start = oracle_context.store, time.perf_counter()
    count = sum(store.get_trace(trace_id) is not None for trace_id in store.trace_ids())
    middle, peak, seen = time.perf_counter(), 0, 0
    async for response in rescore.rescore(oracle_context, RescoreRequest(), never):
        assert response.change == CHANGE_UNCHANGED, response
        seen += 1
        peak = max(peak, peak_mib()) if seen % 50 == 1 else peak
    decoding, scoring = middle - start, time.perf_counter() - middle
    assert seen == sum(1 for _ in store.verdict_ids(VerdictFilter()))
    detail = f"{scoring:.1f} s against {decoding:.1f} s, peak {peak} MiB a process"
    return report(f"re-scoring / decoding, {count:,} traces", scoring / decoding, detail, most=TARGET)


def never(request: EvaluateRequest) -> None:
    raise AssertionError("re-scoring runs no trial")


async def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--traces", type=int, default=100_000)
    traces = parser.parse_args().traces
    quiet()
    with tempfile.TemporaryDirectory() as folder:
        oracle_context, filler = OracleContext(Config(cache=Path(folder))), Filler()
        try:
            await filler.start(oracle_context, Path(folder))
            print(f"Each trace has about {filler.events:,} events.")
            filler.fill(traces // 10)
            await measure(oracle_context)
            filler.fill(traces)
            return not await measure(oracle_context)
        finally:
            await oracle_context.close()


if __name__ == "__main__":
    sys.exit(asyncio.run(main()))
