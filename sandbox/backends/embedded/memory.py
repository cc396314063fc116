"""Measures a trial's memory from /proc, which works without cgroups and so for any user."""

import mmap
import os
import re

from skill_oracle.sandbox.runner.crowding import others_in_namespace, read_proc

_RESIDENT = re.compile(r"^Rss(?:Anon|Shmem):\s+(\d+) kB", re.MULTILINE)
_PROPORTIONAL = re.compile(r"^Pss_(?:Anon|Shmem):\s+(\d+) kB", re.MULTILINE)


def exceeds(limit: int) -> bool:
    """Each sum is slower than the one before, and counts less: first mapped files go, then pages counted twice."""
    pages = [int((read_proc(f"/proc/{pid}/statm") or b"0 0").split()[1]) for pid in others_in_namespace()]
    # A process that shows nothing may have other threads that do.
    if all(pages) and sum(pages) * mmap.PAGESIZE <= limit:
        return False
    return _total("status", _RESIDENT) > limit and _total("smaps_rollup", _PROPORTIONAL) > limit


def _total(name: str, pattern: re.Pattern[str]) -> int:
    total = 0
    for pid in others_in_namespace():
        try:
            # A leader that has exited shows no memory, though its other threads still hold it.
            for thread in os.listdir(f"/proc/{pid}/task"):
                with open(f"/proc/{pid}/task/{thread}/{name}", errors="replace") as file:
                    if sizes := pattern.findall(file.read()):
                        total += sum(map(int, sizes)) * 1024
                        break
        except OSError:
            continue
    return total
