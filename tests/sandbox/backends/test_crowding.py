"""A trial's timeout, while other work takes the processor."""

import contextlib
import os
import subprocess

from builders import events, output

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
    assert max(map(int, output(trace).split()), default=0) < 80
