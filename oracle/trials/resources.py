"""Reads how many cores and how much memory this process may use, within the limits of its cgroups."""

import contextlib
import math
import os
import re
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

# Each version of cgroups has its own names for the limit, the use, and the cached files that are part of that use.
_MEMORY_FILES = (
    ("memory.max", "memory.current", r"^(?:in)?active_file (\d+)"),
    ("memory.limit_in_bytes", "memory.usage_in_bytes", r"^total_(?:in)?active_file (\d+)"),
)
_QUOTA_FILES = (("cpu.max",), ("cpu.cfs_quota_us", "cpu.cfs_period_us"))


class Resources:
    """The cores and memory of the machine whose /proc and /sys are in `root`."""

    def __init__(self, root: Path = Path("/")) -> None:
        self._root = root

    def cores(self) -> int:
        counts = [len(os.sched_getaffinity(0))] if hasattr(os, "sched_getaffinity") else [os.cpu_count() or 1]
        for folder in self._cgroups("cpu"):
            for names in _QUOTA_FILES:
                # A cgroup with no quota says `max` or -1.
                with contextlib.suppress(OSError, ValueError):
                    quota, period = (int(word) for name in names for word in (folder / name).read_text().split())
                    counts += [math.ceil(quota / period)] if quota > 0 else []
        return min(counts)

    def free_bytes(self) -> float:
        """Return the memory that can still be taken without swapping. It is infinite if the system does not say."""
        amounts = [math.inf]
        with contextlib.suppress(OSError):
            found = re.findall(r"^MemAvailable: +(\d+) kB", (self._root / "proc/meminfo").read_text(), re.MULTILINE)
            amounts += [int(size) * 1024 for size in found]
        for folder in self._cgroups("memory"):
            for limit, use, cached in _MEMORY_FILES:
                with contextlib.suppress(OSError, ValueError):
                    unused = int((folder / limit).read_text()) - int((folder / use).read_text())
                    if unused < min(amounts):
                        sizes = re.findall(cached, (folder / "memory.stat").read_text(), re.MULTILINE)
                        amounts.append(unused + sum(map(int, sizes)))
        return min(amounts)

    def _cgroups(self, controller: str) -> Iterator[Path]:
        """Yield the folders of this process's cgroup and of those above it. A container may show only some of them."""
        with contextlib.suppress(OSError):
            for line in (self._root / "proc/self/cgroup").read_text().splitlines():
                _, controllers, path = line.split(":", 2)
                if not controllers or controller in controllers.split(","):
                    mount, own = self._root / "sys/fs/cgroup" / (controllers and controller), PurePosixPath(path[1:])
                    yield from (mount / folder for folder in (own, *own.parents))
