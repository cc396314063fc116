"""Runs the product's commands as forks of a process that has loaded them, which saves most of the cost of a start."""

import contextlib
import functools
import gc
import importlib
import os
import select
import signal
import sys
import threading
from multiprocessing.connection import Connection, Pipe
from pathlib import Path

from skill_oracle.main import main
from skill_oracle.rules import loading
from skill_oracle.sandbox.backends.embedded import runner
from skill_oracle.sandbox.runner import forkserver

_MODULES = ("clients.cli.check", "oracle.server.app", "oracle.temporal.executor", "oracle.temporal.worker")


class Forked:
    """A process that need not be a child of this one."""

    def __init__(self, pid: int) -> None:
        self.pid, self._handle = pid, os.pidfd_open(pid)

    def poll(self, seconds: float | None = 0) -> bool | None:
        """Return None if the process still runs after that long, as Popen does."""
        return bool(select.select([self._handle], [], [], seconds)[0]) or None

    def end(self, number: int) -> None:
        with contextlib.suppress(ProcessLookupError):
            signal.pidfd_send_signal(self._handle, number)
        self.poll(None)
        os.close(self._handle)


class CommandForker:
    """Starts commands. Make it before this process has a second thread."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._requests, theirs = Pipe()
        with theirs:
            forkserver.fork("forker", functools.partial(_serve, theirs), self._requests)

    def start(self, folder: Path, log: Path, *arguments: str) -> Forked:
        """The last line of `log` gives the command's exit code, if it ends by itself."""
        with self._lock:
            log.write_text("")
            self._requests.send((folder, log, arguments))
            return Forked(self._requests.recv())


def _serve(requests: Connection) -> None:
    for name in _MODULES:
        importlib.import_module(f"skill_oracle.{name}")
    runner.warm_up()
    # Every command here uses the built-in rules alone.
    rules = loading.load((), (), {}, "")
    loading.load = lambda *_: rules
    gc.freeze()
    while True:
        requests.send(forkserver.fork("skill-oracle", functools.partial(_run, *requests.recv()), requests))


def _run(folder: Path, log: Path, arguments: tuple[str, ...]) -> None:
    os.chdir(folder)
    with open(log, "a") as file:
        for descriptor in (1, 2):
            os.dup2(file.fileno(), descriptor)
    if arguments[0] == "worker" or (arguments[0] == "serve" and "--temporal" not in arguments):
        # The runners' fork server is a child in a session of its own, as always, but need not load anything.
        requests, theirs = Pipe()
        with theirs:
            pid = forkserver.fork("fork-server", functools.partial(_serve_runners, theirs), requests)
        forkserver._servers[runner.__name__] = Forked(pid), requests
    sys.argv = ["skill-oracle", *arguments]
    try:
        main()
    except SystemExit as ending:
        print(f"exit code {ending.code}", flush=True)


def _serve_runners(requests: Connection) -> None:
    os.setsid()
    forkserver._serve(runner.__name__, requests)
