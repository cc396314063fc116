"""Watches a trial whose processes are gVisor's, and so not in this machine's /proc."""

import contextlib
import os
import re
import time
from pathlib import Path

from skill_oracle.sandbox.embedded.watch import Watch

_HEAP = re.compile(r"^RssAnon:\s+(\d+) kB", re.MULTILINE)


class GvisorWatch(Watch):
    _memory_file: Path | None = None

    def _check(self) -> None:
        # Pid 1 never ends of itself.
        if self._calls.agent_ended and not self._calls.running():
            self._linger_until = time.monotonic()
        super()._check()

    def _exceeds_memory(self, limit: int) -> bool:
        """gVisor keeps the trial's memory in one file, and its pipes and the like on its own heap."""
        self._memory_file = self._memory_file or _find_memory_file()
        if not self._memory_file:
            if self._calls.started and not self._calls.agent_ended:
                self._recorder.gap("The trial's memory could not be measured.", retryable=True)
                self.killed = True
            return False
        try:
            heap = _HEAP.findall((self._memory_file.parents[1] / "status").read_text())
            return self._memory_file.stat().st_blocks * 512 + sum(map(int, heap)) * 1024 > limit
        except OSError:
            return False  # gVisor has just ended.


def _find_memory_file() -> Path | None:
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            # gVisor's stubs, one for each of the trial's processes, are traced and share its descriptors.
            if "\nTracerPid:\t0\n" in (process / "status").read_text():
                for descriptor in (process / "fd").iterdir():
                    with contextlib.suppress(OSError):
                        if os.readlink(descriptor).startswith("/memfd:runsc-memory"):
                            return descriptor
    return None
