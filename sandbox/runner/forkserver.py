"""The fork server: a process that loads a runner's module once, and forks each runner from itself.

Loading mitmproxy and making a CA takes as long as ten small trials. The oracle has threads, so it cannot fork itself,
and the standard library's fork server would import from the current folder, which may be an untrusted checkout.

A runner's module has `warm_up()` and `main(oracle, *arguments)`.
"""

import contextlib
import functools
import gc
import importlib
import os
import signal
import subprocess
import sys
import threading
import traceback
from collections.abc import Callable, Sequence
from multiprocessing.connection import Connection, Pipe
from multiprocessing.reduction import recv_handle, send_handle
from pathlib import Path

_lock = threading.Lock()
# The fork server of each runner module. Each lasts as long as this process.
_servers: dict[str, tuple[subprocess.Popen[bytes], Connection]] = {}


def start(module: str, arguments: Sequence[str]) -> tuple[Connection, Connection]:
    """Start a runner, and return the connection to it and its lifeline.

    The lifeline is a second connection. The runner sends its process group on it, and it closes when the runner ends.
    """
    (connection, theirs), (lifeline, held) = Pipe(), Pipe()
    # If the fork server has just died, the caller finds both connections closed, as it does for any lost runner.
    with _lock, theirs, held, contextlib.suppress(ConnectionError):
        if module not in _servers or _servers[module][0].poll() is not None:
            _servers[module] = _open(module)
        process, requests = _servers[module]
        requests.send((arguments, dict(os.environ)))
        for end in (theirs, held):
            send_handle(requests, end.fileno(), process.pid)
    return connection, lifeline


def _open(module: str) -> tuple[subprocess.Popen[bytes], Connection]:
    requests, theirs = Pipe()
    with theirs:
        return subprocess.Popen(
            [sys.executable, "-P", "-m", __name__, module, str(theirs.fileno())],
            pass_fds=[theirs.fileno()],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            # Ctrl-C is for the oracle, which then stops its trials in good order.
            start_new_session=True,
        ), requests


def fork(name: str, work: Callable[[], None], *unwanted: Connection) -> int:
    """Fork a process that runs `work`, and return its pid. Forks share a command line, so `name` tells them apart."""
    if pid := os.fork():
        return pid
    status = 1
    try:
        for connection in unwanted:
            connection.close()
        with contextlib.suppress(OSError):
            Path("/proc/self/comm").write_text(name)
        with contextlib.suppress(EOFError, ConnectionError):
            work()
        status = 0
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(status)


def _run(main: Callable[[], None], env: dict[str, str], lifeline: Connection) -> None:
    os.setsid()
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    os.environ.clear()
    os.environ.update(env)
    lifeline.send(os.getpid())
    main()


def _receive(requests: Connection) -> Connection:
    os.set_inheritable(descriptor := recv_handle(requests), False)
    return Connection(descriptor)


def _serve(module: str, requests: Connection) -> None:
    # Garbage collection would only walk objects that stay for good, and make each fork copy their pages.
    gc.disable()
    runner = importlib.import_module(module)
    runner.warm_up()
    gc.freeze()
    gc.enable()
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while True:
        arguments, env = requests.recv()
        with _receive(requests) as oracle, _receive(requests) as lifeline:
            main = functools.partial(runner.main, oracle, *arguments)
            fork("oracle-runner", functools.partial(_run, main, env, lifeline), requests)


if __name__ == "__main__":
    with contextlib.suppress(EOFError, ConnectionError):
        _serve(sys.argv[1], Connection(int(sys.argv[2])))
