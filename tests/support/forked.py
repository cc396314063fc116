"""Runs `skill-oracle` as a fork of a process that has loaded the product, since loading is most of a short command.

The fork runs the installed program with its own arguments, folder, variables and streams. The tests of installation,
of the Action, of locales and streams, and of the first release's script start new interpreters.
"""

import atexit
import contextlib
import functools
import gc
import importlib
import os
import pkgutil
import runpy
import select
import signal
import subprocess
import sys
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.connection import Connection, Pipe
from multiprocessing.reduction import recv_handle, send_handle
from pathlib import Path

PROGRAM = str(Path(sys.executable).with_name("skill-oracle"))
_LOADED = (
    *("oracle.server.app", "oracle.importers.reading", "oracle.importers.shell.script", "cache.postgres"),
    *("clients.reports.html", "clients.reports.markdown", "clients.reports.sarif", "init", "generate"),
    *("oracle.temporal.executor", "oracle.temporal.worker"),
)
_LIBRARIES = ("bs4.dammit", "httpcore", "anyio._backends._asyncio", "scipy.special")
_lock = threading.RLock()


def _read_at_start(env):
    return {name: value for name, value in env.items() if name.startswith(("PYTHON", "LC_", "LANG", "LD_"))}


_ENVIRONMENT = dict(os.environ)


def suits(env):
    """Whether a new interpreter would start in the same way with these variables."""
    return _read_at_start(env) == _read_at_start(_ENVIRONMENT)


@functools.cache
def parent():
    """Starts the process that makes the forks, and returns it with its connection. It ends when this process does."""
    requests, theirs = Pipe()
    with theirs:
        arguments = [sys.executable, "-P", __file__, str(theirs.fileno())]
        streams = dict.fromkeys(("stdin", "stdout"), subprocess.DEVNULL)
        return subprocess.Popen(arguments, pass_fds=[theirs.fileno()], env=_ENVIRONMENT, cwd="/", **streams), requests


def _ask(request, *descriptors):
    with _lock:
        requests = parent()[1]
        requests.send(request)
        for descriptor in descriptors:
            send_handle(requests, descriptor, 0)
        return requests.recv()


class _Process:
    """Follows a process that need not be a child of this one."""

    def __init__(self, pid):
        self.pid, self._handle = pid, open(os.pidfd_open(pid), "rb", 0)  # noqa: SIM115

    def has_ended(self, seconds=0):
        ending = select.poll()
        ending.register(self._handle, select.POLLIN)
        return bool(ending.poll(seconds and seconds * 1000))


class Command(_Process):
    """Stands in for `subprocess.Popen`. `stdout` and `stderr` are files."""

    def __init__(self, args, cwd=None, env=None, stdout=None, stderr=None):
        self.args, self.returncode = args, None
        request = args, os.path.abspath(cwd or "."), dict(os.environ if env is None else env)
        super().__init__(_ask(request, stdout.fileno() if stdout else 1, stderr.fileno() if stderr else 2))

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.wait()

    def poll(self):
        return self.wait() if self.has_ended() else None

    def wait(self, timeout=None):
        if not self.has_ended(timeout):
            raise subprocess.TimeoutExpired(self.args, timeout)
        with _lock:
            if self.returncode is None:
                self.returncode = _ask(self.pid)
        return self.returncode

    def send_signal(self, number):
        with contextlib.suppress(ProcessLookupError):
            signal.pidfd_send_signal(self._handle.fileno(), number)

    def terminate(self):
        self.send_signal(signal.SIGTERM)

    def kill(self):
        self.send_signal(signal.SIGKILL)


def run(args, **settings):
    """As `subprocess.run` with its output captured as text, through pipes that every descendant must close."""
    (out, their_out), (err, their_err) = os.pipe(), os.pipe()
    with open(out) as stdout, open(err) as stderr, ThreadPoolExecutor(2) as pool:
        with open(their_out, "wb") as one, open(their_err, "wb") as other:
            process = Command(args, stdout=one, stderr=other, **settings)
        said = [pool.submit(stream.read) for stream in (stdout, stderr)]
        try:
            return subprocess.CompletedProcess(args, process.wait(600), *(text.result() for text in said))
        finally:
            process.kill()


def _load():
    # The entry point comes first, as it sets variables that gRPC reads when it loads. Each fork imports it anew.
    importlib.import_module("skill_oracle.main")
    del sys.modules["skill_oracle.main"]
    commands = pkgutil.iter_modules(importlib.import_module("skill_oracle.clients.cli").__path__, "clients.cli.")
    for name in (*(f"skill_oracle.{name}" for name in (*_LOADED, *(one.name for one in commands))), *_LIBRARIES):
        importlib.import_module(name)
    from genai_prices.data_snapshot import get_snapshot

    from skill_oracle.rules import loading
    from skill_oracle.sandbox.backends.embedded import runner

    get_snapshot()
    loading.load()
    runner.warm_up()
    tempfile.tempdir = None


def _serve(requests):
    """Answers a command with its pid, and a pid with its exit code. It returns only in a fork, with the arguments."""
    while True:
        try:
            request = requests.recv()
        except (EOFError, ConnectionError):
            os._exit(0)
        if isinstance(request, int):
            requests.send(os.waitstatus_to_exitcode(os.waitpid(request, 0)[1]))
            continue
        (args, cwd, env), streams = request, {number: recv_handle(requests) for number in (1, 2)}
        pid = os.fork()
        for number, descriptor in streams.items():
            if not pid:
                os.dup2(descriptor, number)
            os.close(descriptor)
        if not pid:
            requests.close()
            os.chdir(cwd)
            os.environ.clear()
            os.environ.update(env)
            return args
        requests.send(pid)


class _ForkServer(_Process):
    """The embedded runners' fork server. It is the command's child, in a session of its own, as the product's is."""

    def __init__(self):
        from skill_oracle.sandbox.backends.embedded import runner
        from skill_oracle.sandbox.runner import forkserver

        def serve():
            os.setsid()
            os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
            forkserver._serve(runner.__name__, theirs)

        requests, theirs = Pipe()
        with theirs:
            super().__init__(forkserver.fork("python", serve, requests))
        forkserver._servers[runner.__name__] = self, requests

    def poll(self):
        return self.has_ended() or None


def _exit(code):
    """Ends as the interpreter does, but frees no object, which would copy every page that the fork shares."""
    threading._shutdown()
    atexit._run_exitfuncs()
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(code)


if __name__ == "__main__":
    gc.disable()
    _load()
    gc.freeze()
    gc.enable()
    sys.argv = _serve(Connection(int(sys.argv[1])))
    if "--server" not in sys.argv:
        _ForkServer()
    try:
        runpy.run_path(PROGRAM, run_name="__main__")
    except SystemExit as ending:
        _exit(ending.code or 0)
