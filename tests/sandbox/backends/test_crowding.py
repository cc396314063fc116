"""A trial's timeout while other work takes the processor, and what else many trials at once bring about."""

import asyncio
import contextlib
import os
import subprocess

import pytest

from builders import descendants, events, output
from skill_oracle.sandbox.backends.embedded.backend import EmbeddedBackend
from skill_oracle.sandbox.capture.recorder import Recorder
from skill_oracle.sandbox.runner import crowding, pool
from skill_oracle.sandbox.spec import TrialLimits, TrialSpec
from skill_oracle.v1.trace_pb2 import Event, Exit

# This ends once it has had 0.3 s of processor time, however long that takes.
WORK = "python3 -c 'import time\nwhile time.process_time() < 0.3: pass\nprint(\"done\")'"


@contextlib.contextmanager
def crowded():
    """Keep every core busy. Linux shares a core among sessions first, so each process has one of its own."""
    cores = [core for core in os.sched_getaffinity(0) for _ in range(7)]
    spinners = [subprocess.Popen(["sh", "-c", "while :; do :; done"], start_new_session=True) for _ in cores]
    try:
        for spinner, core in zip(spinners, cores, strict=True):
            os.sched_setaffinity(spinner.pid, [core])
        yield
    finally:
        for spinner in spinners:
            spinner.kill()
            spinner.wait()


def test_waiting_for_a_core_does_not_run_out_the_time(trial):
    trial("true")
    with crowded():
        trace = trial(WORK, timeout_seconds=1.5)
    assert (output(trace), events(trace, "limit")) == ("done\n", [])


def test_a_trial_that_crowds_itself_gains_no_time(trial):
    # Each process reports its own processor time, in hundredths of a second, and so do four at once.
    spin = "while :; do for ((n = 0; n < 5000; n++)); do :; done; read -a s </proc/self/stat; echo ${s[13]}; done"
    trace = trial(f"for n in 1 2 3 4; do ({spin}) & done; wait", timeout_seconds=1)
    assert [hit.name for hit in events(trace, "limit")] == ["timeout_seconds"]
    # gVisor charges a process for the time in which it waits for a core too, so its figures show nothing.
    if trial.backend != "gvisor":
        assert max(map(int, output(trace).split()), default=0) < 80


@pytest.mark.parametrize(
    ("kills", "signal", "limit", "retried"),
    [(1, "SIGKILL", "", [True]), (0, "SIGKILL", "", []), (1, "SIGSEGV", "", []), (1, "SIGKILL", "memory_bytes", [])],
)
def test_a_death_is_a_gap_only_if_the_machine_may_have_run_out_of_memory(kills, signal, limit, retried):
    recorder = Recorder([], TrialLimits())
    recorder.add(Event(process=1, exit=Exit(signal=signal)))
    if limit:
        recorder.limit(limit)
    crowding.note_memory_kills(recorder, kills)
    assert [gap.retryable for gap in recorder.trace.gaps] == retried


def test_the_runners_of_a_crowd_end_once_they_are_idle(monkeypatch):
    def proxies():
        found = (pid for pid in descendants() if crowding.read_proc(f"/proc/{pid}/comm") == b"oracle-proxy\n")
        return set(found)

    async def crowd():
        backend, others = EmbeddedBackend(), proxies()
        try:
            await asyncio.gather(*(backend.run(TrialSpec(("true",)), asyncio.Event()) for _ in range(4)))
            async with asyncio.timeout(30):
                while len(proxies() - others) > 2:
                    await asyncio.sleep(0.1)
            return await backend.run(TrialSpec(("echo", "again")), asyncio.Event())
        finally:
            await backend.close()

    monkeypatch.setattr(pool, "_IDLE_SECONDS", 0.5)
    assert output(asyncio.run(crowd())) == "again\n"
