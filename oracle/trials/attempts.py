"""Takes each attempt at a trial from before its start until its trace is stored, whichever process dies meanwhile.

An attempt is put on record in the store, and its evidence goes to a spool on this machine as it comes. The spool is
locked while any process may write to it, so one that can be locked is recovered by whichever oracle finds it. To other
machines, a claim in the store shows that a process still answers for the attempt.
"""

import asyncio
import contextlib
import fcntl
import os
import secrets
import socket
import threading
import time
from collections.abc import AsyncIterator
from dataclasses import dataclass, field
from pathlib import Path

import structlog

from skill_oracle.cache.store import OpenAttempt, Store
from skill_oracle.proto.errors import OracleError, Unavailable
from skill_oracle.proto.wire import digest_of
from skill_oracle.sandbox.capture.recovery import Recovery, recover
from skill_oracle.sandbox.capture.spool import Spool
from skill_oracle.sandbox.money import settle
from skill_oracle.sandbox.runner import ipc
from skill_oracle.sandbox.spec import Backend, TrialSpec
from skill_oracle.v1.trace_pb2 import LAYER_NETWORK, Trace

_POLL_SECONDS, _SWEEP_SECONDS = 0.1, 5
# A spool of this age belongs to a store that is no longer used.
_STALE_SECONDS = 90 * 86_400

log = structlog.get_logger()


class NotStored(Unavailable):
    """A trial ran, and its trace waits in the spool because the store cannot be written."""


@dataclass
class Unsettled:
    """The attempts whose traces are not in the store."""

    # A process still answers for each of these.
    running: list[OpenAttempt] = field(default_factory=list)
    # No process does, but their machine may come back.
    away: list[OpenAttempt] = field(default_factory=list)
    lost: list[OpenAttempt] = field(default_factory=list)


class Attempts:
    """Runs attempts on this machine, and recovers those that a dead process left here."""

    def __init__(self, store: Store, folder: Path, recovery_seconds: float) -> None:
        self._store, self._folder, self._recovery_seconds = store, folder, recovery_seconds
        # These are the attempts that this process holds a claim on. Testing such a claim would end it.
        self._own: set[str] = set()
        # Two reviews at once would each take the other's lock on a spool for a sign of life.
        self._reviewing = threading.Lock()

    async def run(self, label: Trace, backend: Backend, spec: TrialSpec, stop: asyncio.Event) -> str:
        """Run an attempt, store its trace and return its id. `label` has the key, caller and reserved money.

        A stopped trial is stored too, or cancelling would be a way to lose evidence.
        """
        label.id, label.started_unix_us = secrets.token_hex(10), time.time_ns() // 1000
        with contextlib.closing(await asyncio.to_thread(self._open, label)) as spool:
            token, trace = ipc.SPOOL.set(spool), None
            try:
                trace = await backend.run(spec, stop)
            finally:
                ipc.SPOOL.reset(token)
                # Even a backend that raises may have seen something.
                trace_id = await asyncio.to_thread(self._finish, label, spool, trace)
        return trace_id

    def review(self, skill: str | None = None, recovering: bool = True) -> Unsettled:
        """Recover this machine's attempts at the skill, or at any skill, and return those that are left.

        Without `recovering`, nothing is written. Raises NotStored.
        """
        unsettled = Unsettled()
        with self._reviewing:
            for attempt in self._store.open_attempts(skill):
                try:
                    spool = Spool(os.open(self._folder / attempt.label.id, os.O_RDONLY))
                except OSError:
                    self._review_elsewhere(attempt, unsettled, recovering)
                    continue
                with contextlib.closing(spool):
                    self._review_here(attempt, spool, unsettled, recovering)
        return unsettled

    async def wait_for(self, skill: str, since_unix_us: int, seconds: float) -> Unsettled:
        """Wait for the skill's running attempts, and for those that began since that time and then went away."""
        deadline = time.monotonic() + seconds + self._recovery_seconds
        while True:
            left = await asyncio.to_thread(self.review, skill)
            recent = any(attempt.label.started_unix_us >= since_unix_us for attempt in left.away)
            if not (left.running or recent) or time.monotonic() > deadline:
                return left
            await asyncio.sleep(_POLL_SECONDS if left.running else 5 * _POLL_SECONDS)

    @contextlib.asynccontextmanager
    async def recovering(self) -> AsyncIterator[None]:
        """Recover what can be recovered now, and again every few seconds until the block ends."""

        async def sweep() -> None:
            while True:
                await asyncio.sleep(_SWEEP_SECONDS)
                await asyncio.to_thread(self._sweep)

        await asyncio.to_thread(self._sweep)
        sweeping = asyncio.create_task(sweep())
        try:
            yield
        finally:
            sweeping.cancel()

    def _sweep(self) -> None:
        # A store that cannot be used says so to each request.
        with contextlib.suppress(OracleError):
            self.review()
        for path in self._folder.glob("*"):
            with contextlib.suppress(OSError):
                if path.stat().st_mtime < time.time() - _STALE_SECONDS:
                    path.unlink()

    def _open(self, label: Trace) -> Spool:
        """The spool and the claim come before the record, so that a recorded attempt never looks abandoned."""
        path = self._folder / label.id
        with contextlib.ExitStack() as undo:
            try:
                self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
                spool = Spool(os.open(path, os.O_RDWR | os.O_APPEND | os.O_CREAT | os.O_EXCL, 0o600))
                undo.callback(spool.close)
                undo.callback(path.unlink)
                fcntl.flock(spool.descriptor, fcntl.LOCK_EX)
                spool.begin()
            except OSError as error:
                raise Unavailable(
                    f"{self._folder} cannot hold a trial's evidence: {error.strerror}. "
                    "Make room there, or set XDG_CACHE_HOME to another folder."
                ) from None
            self._own.add(label.id)
            undo.callback(self._release, label.id)
            self._store.claim(label.id.encode())
            self._store.open_attempt(label, socket.gethostname())
            undo.pop_all()
        return spool

    def _finish(self, label: Trace, spool: Spool, trace: Trace | None) -> str:
        # A runner that was lost gives a trace with no world.
        finished = trace if trace and trace.HasField("world") else None
        found = Recovery(trace, False) if trace and LAYER_NETWORK in trace.layers else recover(spool, finished)
        self._save(label, spool, found := found._replace(trace=found.trace or trace))
        return found.trace.id if found.trace else ""

    def _save(self, label: Trace, spool: Spool, found: Recovery) -> None:
        try:
            if trace := found.trace:
                # The part has an id of its own, because the attempt stays on record under the label's.
                trace.id = digest_of(label.id)[7:27] if found.is_partial else label.id
                trace.caller, trace.started_unix_us = label.caller, trace.started_unix_us or label.started_unix_us
                trace.key.CopyFrom(label.key)
                settle(trace, label.charge)
                self._store.put_trace(trace)
                log.debug("trial stored", trace=trace.id, events=len(trace.events), gaps=len(trace.gaps))
            if found.is_partial:
                self._store.set_lost_time(label.id, label.started_unix_us)
            else:
                self._store.close_attempt(label.id)
        except Unavailable as error:
            with contextlib.suppress(OSError):
                os.fsync(spool.descriptor)
            log.warning("trace not stored yet", trace=label.id, spool=str(self._folder / label.id), cause=str(error))
            raise NotStored(f"{error} The trial's evidence is kept in {self._folder} until then.") from None
        (self._folder / label.id).unlink(missing_ok=True)
        self._release(label.id)

    def _release(self, trace_id: str) -> None:
        if trace_id in self._own:
            self._store.release(trace_id.encode())
            self._own.discard(trace_id)

    def _review_here(self, attempt: OpenAttempt, spool: Spool, unsettled: Unsettled, recovering: bool) -> None:
        try:
            fcntl.flock(spool.descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            unsettled.running.append(attempt)
            return
        if not recovering:
            unsettled.away.append(attempt)
        # Its owner may have stored the trace, and removed the file, since the file was opened here.
        elif os.fstat(spool.descriptor).st_nlink:
            self._save(attempt.label, spool, found := recover(spool))
            log.info("attempt recovered", trace=attempt.label.id, partial=found.is_partial)
            unsettled.lost += [attempt] * found.is_partial

    def _review_elsewhere(self, attempt: OpenAttempt, unsettled: Unsettled, recovering: bool) -> None:
        name, now = attempt.label.id, time.time_ns() // 1000
        if name in self._own or not self._store.claim(name.encode()):
            unsettled.running.append(attempt)
            # Its claim lapsed while the database was down, and was taken again.
            if recovering and attempt.lost_unix_us > now:
                self._store.set_lost_time(name, 0)
            return
        self._store.release(name.encode())
        if self._store.is_intact(name):
            if recovering:
                self._store.close_attempt(name)
        elif attempt.lost_unix_us:
            (unsettled.away if attempt.lost_unix_us > now else unsettled.lost).append(attempt)
        # An attempt at which nothing ran leaves no trace when it is closed.
        elif any(one.label.id == name for one in self._store.open_attempts(attempt.label.key.skill)):
            attempt = attempt._replace(lost_unix_us=now + int(self._recovery_seconds * 1e6))
            unsettled.away.append(attempt)
            if recovering:
                self._store.set_lost_time(name, attempt.lost_unix_us)
                log.warning("attempt abandoned", trace=name, machine=attempt.machine)
