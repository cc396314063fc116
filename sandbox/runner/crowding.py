"""Keeps a crowded machine from counting against a trial: its waits for a core, and its death for want of memory."""

import contextlib
import os
import re
import time
from collections.abc import Callable, Iterable

from skill_oracle.sandbox.capture.recorder import Recorder

# The clock never runs more than this many times too slowly, so every trial ends.
MOST_SLOWDOWN = 16

_SAMPLE_SECONDS = 0.2
# Processes that ran, or waited to run, for less than this share of a sample were asleep.
_IDLE_SHARE = 0.05
_TICKS_PER_SECOND = os.sysconf("SC_CLK_TCK")


def read_proc(path: str) -> bytes:
    """Return a small file of /proc, or nothing if its process has ended."""
    # A file object would cost more than the reading does.
    with contextlib.suppress(OSError):
        descriptor = os.open(path, os.O_RDONLY)
        try:
            return os.read(descriptor, 2**14)
        finally:
            os.close(descriptor)
    return b""


def _threads(pid: int) -> list[str]:
    with contextlib.suppress(OSError):
        return [f"/proc/{pid}/task/{thread}" for thread in os.listdir(f"/proc/{pid}/task")]
    return []


def others_in_namespace() -> list[int]:
    """Return the processes of an embedded runner's pid namespace, but for the runner. They are all the trial's."""
    return [int(entry) for entry in os.listdir("/proc") if entry.isdigit() and entry != "1"]


def family(pid: int) -> list[int]:
    """Return a process and its descendants."""
    found = [pid]
    for one in found:
        found.extend(int(child) for thread in _threads(one) for child in read_proc(f"{thread}/children").split())
    return found


def processor_seconds(pids: Iterable[int]) -> float:
    """Return the processor time of these processes, and of the children that they have waited for."""
    fields = (read_proc(f"/proc/{pid}/stat").rpartition(b")")[2].split()[11:15] for pid in pids)
    return sum(int(ticks) for own in fields for ticks in own) / _TICKS_PER_SECOND


def memory_kills() -> int:
    """Return how many processes the kernel has killed for want of memory, since it started."""
    return sum(map(int, re.findall(rb"^oom_kill (\d+)", read_proc("/proc/vmstat"), re.MULTILINE)))


def note_memory_kills(recorder: Recorder, kills: int) -> None:
    """Record a gap if one of the `kills` that the kernel made during a trial may have hit it, within its own limit."""
    if kills and not recorder.limits_hit and any(event.exit.signal == "SIGKILL" for event in recorder.trace.events):
        recorder.gap("The machine ran out of memory, and killed a process. Set `jobs` to run fewer.", retryable=True)


class UncrowdedClock:
    """Tells the time as some processes would find it with a core to themselves.

    The kernel counts how long each thread was ready to run and did not. That time is left out, except while another of
    the same processes was running. So sleeping counts in full, and so does spinning, in however many processes.
    """

    def __init__(self, pids: Callable[[], list[int] | None]) -> None:
        """`pids` returns None while the processes have yet to be started, which is not their time either."""
        # Whether the processes were asleep for the last sample.
        self.was_idle = False
        self._pids = pids
        self._sampled_at = time.monotonic()
        self._ran = self._left_out = 0.0
        self._delays: dict[str, int] = {}

    def now(self) -> float:
        return time.monotonic() - self._left_out

    def sample(self) -> None:
        """Look at the processes, unless that was done a moment ago."""
        if (elapsed := time.monotonic() - self._sampled_at) < _SAMPLE_SECONDS:
            return
        self._sampled_at += elapsed
        if (pids := self._pids()) is None:
            self._left_out += elapsed - elapsed / MOST_SLOWDOWN
            return
        counts = ((thread, read_proc(f"{thread}/schedstat").split()) for pid in pids for thread in _threads(pid))
        delays = {thread: int(fields[1]) for thread, fields in counts if fields}
        delayed = sum(max(0, delay - self._delays.get(thread, 0)) for thread, delay in delays.items()) / 1e9
        total = processor_seconds(pids)
        ran = max(0.0, total - self._ran)
        self._delays, self._ran = delays, total
        self._left_out += max(0.0, min(delayed, elapsed - max(ran, elapsed / MOST_SLOWDOWN)))
        self.was_idle = bool(pids) and ran + delayed < _IDLE_SHARE * elapsed
