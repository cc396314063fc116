"""A process that loads a runner's module once, and forks each runner from itself.

To load mitmproxy and make a CA takes as long as ten small trials. The oracle has threads, so it cannot fork itself, and
the standard library's fork server would import from the current folder, which may be a stranger's checkout.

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
# By module. Each lasts as long as this process.
_nurseries: dict[str, tuple[subprocess.Popen[bytes], Connection]] = {}


def start(module: str, arguments: Sequence[str]) -> tuple[Connection, Connection]:
    """Return the connection to a new runner, and its lifeline: that gives its process group, and closes with it."""
    (connection, theirs), (lifeline, held) = Pipe(), Pipe()
    # If the nursery has just died, both of ours are closed, as for any runner that is lost.
    with _lock, theirs, held, contextlib.suppress(ConnectionError):
        if module not in _nurseries or _nurseries[module][0].poll() is not None:
            _nurseries[module] = _open(module)
        process, orders = _nurseries[module]
        orders.send((arguments, dict(os.environ)))
        for end in (theirs, held):
            send_handle(orders, end.fileno(), process.pid)
    return connection, lifeline


def _open(module: str) -> tuple[subprocess.Popen[bytes], Connection]:
    orders, theirs = Pipe()
    with theirs:
        return subprocess.Popen(
            [sys.executable, "-P", "-m", __name__, module, str(theirs.fileno())],
            pass_fds=[theirs.fileno()],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            # Ctrl-C is for the oracle, which then stops its trials in good order.
            start_new_session=True,
        ), orders


def fork(name: str, work: Callable[[], None], *unwanted: Connection) -> int:
    """Return the pid of a process that does the work and ends. All forks share one command line, so it gets a name."""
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


def _receive(orders: Connection) -> Connection:
    os.set_inheritable(descriptor := recv_handle(orders), False)
    return Connection(descriptor)


def _serve(module: str, orders: Connection) -> None:
    # Collecting would only walk what is here to stay, and make each fork copy it.
    gc.disable()
    runner = importlib.import_module(module)
    runner.warm_up()
    gc.freeze()
    gc.enable()
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while True:
        arguments, env = orders.recv()
        with _receive(orders) as oracle, _receive(orders) as lifeline:
            main = functools.partial(runner.main, oracle, *arguments)
            fork("oracle-runner", functools.partial(_run, main, env, lifeline), orders)


if __name__ == "__main__":
    with contextlib.suppress(EOFError, ConnectionError):
        _serve(sys.argv[1], Connection(int(sys.argv[2])))
