"""The process that is gVisor's kernel, as the runner sees it. A runner has one at a time."""

import contextlib
import os
import re
import signal
from pathlib import Path

_HEAP = re.compile(r"^RssAnon:\s+(\d+) kB", re.MULTILINE)


class Kernel:
    """The running gVisor kernel process, which can be measured and killed."""

    def __init__(self, memory_file: Path) -> None:
        self._memory_file, self._process = memory_file, memory_file.parents[1]

    def memory_bytes(self) -> int:
        """gVisor keeps the trial's memory in one file, and the trial's pipes and the like on its own heap."""
        try:
            heap = _HEAP.findall((self._process / "status").read_text())
            return self._memory_file.stat().st_blocks * 512 + sum(map(int, heap)) * 1024
        except OSError:
            return 0  # The process has just ended.

    def kill(self) -> None:
        with contextlib.suppress(ProcessLookupError):
            os.kill(int(self._process.name), signal.SIGKILL)


def find() -> Kernel | None:
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            # gVisor's stub processes, one for each of the trial's processes, are traced and may share its files.
            if "\nTracerPid:\t0\n" not in (process / "status").read_text():
                continue
            for descriptor in (process / "fd").iterdir():
                with contextlib.suppress(OSError):
                    if os.readlink(descriptor).startswith("/memfd:runsc-memory"):
                        return Kernel(descriptor)
    return None
