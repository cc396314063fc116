"""A pool of processes that each run one trial at a time, started as they are needed.

The fork server starts each runner. A runner receives a trial and answers with its trace, as ipc.py describes, or with
an Unavailable error. Until then it may send the trial's status. Sending it None asks it to stop the current trial.
"""

import asyncio
import contextlib
import os
import signal
import weakref
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from skill_oracle.proto.errors import Unavailable
from skill_oracle.sandbox.capture.recovery import INTERRUPTED
from skill_oracle.sandbox.capture.spool import Spool
from skill_oracle.sandbox.runner import crowding, forkserver, ipc
from skill_oracle.sandbox.spec import Patience, TrialSpec
from skill_oracle.sandbox.world import stealth_check
from skill_oracle.v1.trace_pb2 import Gap, Trace

# The time allowed beyond a trial's timeout for the diff and the scans. A runner that takes longer counts as lost.
_OVERTIME_SECONDS = 900
# An idle runner holds memory, so after this long it is ended, unless it is one of the last few.
_IDLE_SECONDS, _KEPT_IDLE = 60, 2
# The system call takes no longer time than this.
_LONGEST_POLL_SECONDS = 2**31 // 1000


def _longest(spec: TrialSpec) -> float:
    steps = filter(None, (spec.environment.setup, spec.environment.verifier))
    waits = Patience.of(spec.model, spec.limits).total_seconds if spec.model else 0
    return waits + crowding.MOST_SLOWDOWN * (spec.limits.timeout_seconds + sum(step.timeout_seconds for step in steps))


class _Runner:
    def __init__(self, module: str, arguments: Sequence[str]) -> None:
        self._connection, self._lifeline = forkserver.start(module, arguments)
        self._threads = ThreadPoolExecutor(1)
        self.reusable = False
        self.expiry: asyncio.TimerHandle | None = None

    async def run(self, spec: TrialSpec, stop: asyncio.Event, spool: Spool | None) -> Trace:
        self.reusable = False
        if self.expiry:
            self.expiry.cancel()
        loop = asyncio.get_running_loop()
        await loop.run_in_executor(self._threads, self._send, spec, spool)
        follow = ipc.ON_STATUS.get()
        answer = loop.run_in_executor(
            self._threads, self._receive, _longest(spec), lambda status: loop.call_soon_threadsafe(follow, status)
        )
        stopped: asyncio.Future[Any] = asyncio.ensure_future(stop.wait())
        try:
            await asyncio.wait([answer, stopped], return_when=asyncio.FIRST_COMPLETED)
            if not answer.done():
                self._send(None)
            return await answer
        finally:
            stopped.cancel()

    def _send(self, spec: TrialSpec | None, spool: Spool | None = None) -> None:
        # A runner that has ended may have said why, which reading will show.
        with contextlib.suppress(OSError):
            ipc.send_with_spool(self._connection, spec, spool)

    def _receive(self, timeout: float, on_status: Callable[[ipc.Status], object]) -> Trace:
        while isinstance(answer := self._next_message(timeout + _OVERTIME_SECONDS), ipc.Status):
            on_status(answer)
        if isinstance(answer, Unavailable):
            raise answer
        if answer is None:
            return Trace(gaps=[Gap(cause=INTERRUPTED, retryable=True)])
        self.reusable = answer[1]
        return Trace.FromString(answer[0])

    def _next_message(self, timeout: float) -> Any:
        with contextlib.suppress(EOFError, OSError):
            return self._connection.recv() if self._connection.poll(min(timeout, _LONGEST_POLL_SECONDS)) else None
        return None

    def has_ended(self) -> bool:
        """An idle runner sends nothing, so a readable connection means that it has ended."""
        return self._connection.poll()

    def end(self) -> None:
        self._connection.close()
        with self._lifeline, contextlib.suppress(EOFError, OSError):
            group = self._lifeline.recv()
            if not self._lifeline.poll(30):
                os.killpg(group, signal.SIGKILL)
                self._lifeline.poll(30)
        self._threads.shutdown(wait=False)


class RunnerPool:
    """Runs each trial in an idle runner process, and starts another runner when none is idle."""

    def __init__(self, module: str, *arguments: str) -> None:
        self._module, self._arguments = module, arguments
        self._idle: list[_Runner] = []
        self._stealth_checked: set[object] = set()
        # Each kind has its own lock, so that one task's slow set-up holds up no other task.
        self._checking: weakref.WeakValueDictionary[object, asyncio.Lock] = weakref.WeakValueDictionary()

    async def run(self, spec: TrialSpec, stop: asyncio.Event) -> Trace:
        """Run a trial. The stealth check runs first, once for each kind of sandbox."""
        kind = stealth_check.kind(spec)
        if kind not in self._stealth_checked:
            async with self._checking.setdefault(kind, asyncio.Lock()):
                if kind not in self._stealth_checked:
                    stealth_check.verify(await self._run(stealth_check.probe(spec), asyncio.Event()))
                    self._stealth_checked.add(kind)
        return await self._run(spec, stop, ipc.SPOOL.get())

    async def _run(self, spec: TrialSpec, stop: asyncio.Event, spool: Spool | None = None) -> Trace:
        while self._idle and self._idle[-1].has_ended():
            self._idle.pop().end()
        runner = self._idle.pop() if self._idle else _Runner(self._module, self._arguments)
        try:
            return await runner.run(spec, stop, spool)
        finally:
            if runner.reusable:
                self._idle.append(runner)
                runner.expiry = asyncio.get_running_loop().call_later(_IDLE_SECONDS, self._expire, runner)
            else:
                await asyncio.to_thread(runner.end)

    def _expire(self, runner: _Runner) -> None:
        if runner in self._idle and len(self._idle) > _KEPT_IDLE:
            self._idle.remove(runner)
            asyncio.get_running_loop().run_in_executor(None, runner.end)

    async def close(self) -> None:
        runners, self._idle = self._idle, []
        await asyncio.gather(*(asyncio.to_thread(runner.end) for runner in runners))
