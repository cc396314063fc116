"""Runs one part of the step that follows a trial in a child process, as the trial's user."""

from __future__ import annotations

import contextlib
import os
import signal
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path


def new_folder(uid: int) -> Path:
    folder = tempfile.mkdtemp()
    os.chown(folder, uid, uid)
    return Path(folder)


def status_of(action: Callable[[], int], uid: int, env: Mapping[str, str], seconds: int) -> int:
    """Return the action's exit status, or minus SIGALRM if its time ran out. What it leaves running is killed."""
    if not (child := os.fork()):
        try:
            os.setsid()
            os.setgid(uid)
            os.setuid(uid)
            for descriptor in (0, 1, 2):
                os.dup2(os.open(os.devnull, os.O_RDWR), descriptor)
            os.environ.update(env, PYTHONDONTWRITEBYTECODE="1")
            signal.alarm(seconds)
            os._exit(action())
        finally:
            os._exit(3)
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    with contextlib.suppress(OSError):
        os.killpg(child, signal.SIGKILL)
    return status
