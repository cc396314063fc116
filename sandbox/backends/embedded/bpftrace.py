"""The runner's bpftrace, which is started once and follows one trial's cgroup after another."""

import contextlib
import fcntl
import os
import re
import secrets
import shutil
import subprocess
import tempfile
import threading
import time
from pathlib import Path

from skill_oracle.proto.errors import Unavailable
from skill_oracle.sandbox.backends.embedded.container import Machine
from skill_oracle.sandbox.capture.recorder import Recorder
from skill_oracle.sandbox.sensors import ebpf
from skill_oracle.sandbox.world import host, linux

_TRACEFS = Path("/sys/kernel/tracing")
_START_SECONDS, _DRAIN_SECONDS = 120, 30
_SETTINGS = {
    "BPFTRACE_STRLEN": str(ebpf.STRING_BYTES),
    "BPFTRACE_MAX_STRLEN": str(ebpf.STRING_BYTES),
    "BPFTRACE_PERF_RB_PAGES": "1024",
    "BPFTRACE_MAP_KEYS_MAX": "32768",
}
_OR_DISABLE = "or leave out --sensor ebpf and the config's `sensors`."


def missing_packages() -> list[str]:
    return [] if shutil.which("bpftrace", path=host.search_path()) else ["bpftrace"]


def check() -> None:
    if missing_packages():
        raise Unavailable("The eBPF sensor needs bpftrace, which is missing. Run `skill-oracle setup --sensor ebpf`.")
    if os.geteuid():
        raise Unavailable(f"This user has no permission for eBPF. Run the oracle as root, {_OR_DISABLE}")


def _refusal(cause: str) -> Unavailable:
    return Unavailable(
        f"This machine does not allow the eBPF sensor ({cause}). It needs root, cgroup2 and Linux 6.14 or later. "
        f"Inside a container, make that container privileged, {_OR_DISABLE}"
    )


class Bpftrace:
    """A running bpftrace process, and the lines that it has printed for the current trial.

    It ends with the runner's pid namespace, and tracefs is mounted in the runner's mount namespace alone.
    """

    def __init__(self, machine: Machine) -> None:
        if not machine.has_cgroups:
            raise _refusal("a trial cannot be given a cgroup")
        try:
            if not (_TRACEFS / "events").exists():
                linux.mount("tracefs", str(_TRACEFS), "tracefs")
            calls = os.listdir(_TRACEFS / "events/syscalls")
            os.stat(_TRACEFS / "events" / ebpf.CAPABILITY_TRACEPOINT)
        except OSError as error:
            raise _refusal(str(error)) from None
        # The trial's runc must run under this name, which is how the eBPF program recognises the trial's cgroup.
        self.runtime_name = secrets.token_hex(7)
        self._secret, self._knock = 2**62 + secrets.randbits(61), 0
        self._lines: list[bytes] = []
        self._room = self._offset_ns = 0
        self._answer = ebpf.BpftraceOutput(0, "knock")
        self._answered = threading.Condition()
        argv = [host.program("bpftrace"), "-f", "json", "-B", "line", "-e"]
        argv.append(ebpf.program(self.runtime_name, self._secret, calls))
        with tempfile.TemporaryFile() as log:
            self._process = subprocess.Popen(
                argv, env=_SETTINGS, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=log
            )
            threading.Thread(target=self._read, daemon=True).start()
            if not self._drain(_START_SECONDS):
                self._end()
                log.seek(0)
                said = " ".join(log.read().decode(errors="replace").split())[-300:]
                raise _refusal(f"bpftrace did not start: {said or 'it gave no cause'}")

    @property
    def alive(self) -> bool:
        return self._process.poll() is None

    def memory_bytes(self) -> int:
        found = re.search(r"RssAnon:\s+(\d+)", Path(f"/proc/{self._process.pid}/status").read_text())
        return int(found[1]) * 1024 if found else 0

    def begin(self, recorder: Recorder) -> None:
        self._lines, self._room = [], recorder.limits.trace_bytes // 4

    def finish(self, recorder: Recorder, heartbeat_file: str) -> bool:
        """Record the events of a trial that has ended, and say whether the sensor was alive for all of it."""
        if not (drained := self._drain(_DRAIN_SECONDS)):
            self._end()
        lines, self._lines = self._lines, []
        if self._room < 0:
            recorder.gap("The eBPF sensor's events passed a quarter of limits.trace_bytes.", retryable=False)
        saw_heartbeat = ebpf.record(recorder, filter(None, map(ebpf.parse, lines)), self._offset_ns, heartbeat_file)
        if not (drained and saw_heartbeat):
            recorder.gap("The eBPF sensor was not alive for the whole trial.", retryable=True)
        return drained and saw_heartbeat

    def _end(self) -> None:
        self._process.kill()
        self._process.wait()

    def _read(self) -> None:
        assert self._process.stdout
        with contextlib.suppress(PermissionError):
            fcntl.fcntl(self._process.stdout, fcntl.F_SETPIPE_SZ, 2**20)
        for line in self._process.stdout:
            if line.startswith(b'{"type": "printf", "data": "knock ') and (answer := ebpf.parse(line)):
                with self._answered:
                    self._answer = answer
                    self._answered.notify()
            else:
                self._room -= len(line)
                if self._room >= 0:
                    self._lines.append(line)

    def _drain(self, seconds: float) -> bool:
        """Wait until every processor's events have been read, and return whether that happened in time.

        Each processor has its own buffer, which reports lost events only with its next event. So one is caused on each.
        """
        deadline, allowed = time.monotonic() + seconds, os.sched_getaffinity(0)
        try:
            for processor in range(os.sysconf("SC_NPROCESSORS_CONF")):
                try:
                    os.sched_setaffinity(0, [processor])
                except OSError:
                    # The trial could not run there either.
                    continue
                while not self._knock_once():
                    if not self.alive or time.monotonic() > deadline:
                        return False
        finally:
            os.sched_setaffinity(0, allowed)
        return True

    def _knock_once(self) -> bool:
        """Make an ftruncate call that the eBPF program answers. Its descriptor is negative, so it truncates nothing."""
        self._knock -= 1
        with self._answered:
            now = time.time_ns()
            with contextlib.suppress(OSError):
                os.ftruncate(self._knock, self._secret)
            if answered := self._answered.wait_for(lambda: self._answer.result == self._knock, 0.25):
                self._offset_ns = now - self._answer.clock_ns
        return answered


_running: list[Bpftrace] = []


def of_this_runner(machine: Machine) -> Bpftrace:
    if not (_running and _running[0].alive):
        _running[:] = [Bpftrace(machine)]
    return _running[0]
