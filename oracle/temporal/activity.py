"""The Temporal activity in which a worker makes one attempt at a trial."""

import asyncio
import contextlib
import socket
import time
import weakref

import structlog
from google.protobuf.json_format import ParseDict, ParseError
from temporalio import activity
from temporalio.exceptions import ApplicationError

from skill_oracle.oracle.evaluation.context import OracleContext
from skill_oracle.oracle.temporal.rebuilding import Rebuilder
from skill_oracle.oracle.temporal.spool import Spool, labelled
from skill_oracle.oracle.temporal.workflow import ACTIVITY, TrialInput, workflow_id
from skill_oracle.oracle.trials.capacity import Capacity
from skill_oracle.oracle.trials.executors import claim, funded, new_attempt
from skill_oracle.proto.errors import BadInput, Unavailable
from skill_oracle.proto.wire import digest_of
from skill_oracle.sandbox.runner import ipc
from skill_oracle.v1.trace_pb2 import Trace, TrialKey

log = structlog.get_logger()


class TrialActivity:
    """Runs the trials that this worker is given, and stores their traces."""

    def __init__(self, context: OracleContext, spool: Spool, capacity: Capacity) -> None:
        self._capacity = capacity
        self._store, self._spool, self._rebuilder = context.store, spool, Rebuilder(context)
        # A claim in the store excludes other processes, but not other tasks in this process, so each trial also has a
        # lock.
        self._locks: weakref.WeakValueDictionary[str, asyncio.Lock] = weakref.WeakValueDictionary()

    @activity.defn(name=ACTIVITY)
    async def run(self, trial_input: TrialInput) -> str:
        stop = asyncio.Event()
        attempt = asyncio.create_task(self._attempt(trial_input, stop))
        while not attempt.done():
            activity.heartbeat()
            try:
                await asyncio.wait([attempt], timeout=trial_input.heartbeat_seconds / 10)
            except asyncio.CancelledError:
                # A stopped trial is stored too. Otherwise cancelling a trial would be a way to discard evidence.
                stop.set()
        name = f"The worker on {socket.gethostname()}"
        try:
            return attempt.result()
        except (BadInput, ParseError) as error:
            kind, message = "Refused", f"{name} refuses it. {error} Give it the server's release, config and cache."
            log.warning("trial refused", trial=activity.info().workflow_id, cause=str(error))
        except Exception as error:
            # The error's text may quote a sandbox's output, which must not enter Temporal's history.
            kind = type(error).__name__
            message = f"{name} failed ({kind}). Its log has the details."
            log.error("trial failed", trial=activity.info().workflow_id, exc_info=error)
        raise ApplicationError(message, type=kind, non_retryable=True)

    async def _attempt(self, trial_input: TrialInput, stop: asyncio.Event) -> str:
        key, info = ParseDict(trial_input.key, TrialKey()), activity.info()
        name = workflow_id(key)
        # The id stays the same if this trace is stored again, and differs for every other attempt, so that one
        # attempt's trace never replaces another's.
        trace_id = digest_of(name, info.workflow_run_id, info.attempt)[7:27]
        label = Trace(id=trace_id, key=key, caller=trial_input.caller, started_unix_us=time.time_ns() // 1000)
        label.charge.CopyFrom(trial_input.funds.reservation())
        # A worker that Temporal has given up on may still be running this trial.
        async with self._locks.setdefault(name, asyncio.Lock()), claim(self._store, name.encode(), stop):
            await asyncio.to_thread(self._spool.store_orphans, self._store)
            if (stored := await new_attempt(self._store, key, trial_input.known)) or stop.is_set():
                return stored
            if info.attempt > 1:
                # An earlier worker was lost. A trace with a gap records that, and the oracle's own limit on attempts
                # decides whether the trial runs again.
                await self._store_trace(labelled(None, label), stop)
                return label.id
            return await self._run(label, trial_input, stop)

    async def _run(self, label: Trace, trial_input: TrialInput, stop: asyncio.Event) -> str:
        backend, spec = await self._rebuilder.rebuild(label.key, trial_input.versions)
        if stop.is_set():
            return ""
        with self._spool.entry(label) as (path, file):
            ipc.COPY.set(file)
            log.debug("trial started", trace=label.id, trial=workflow_id(label.key))
            try:
                with self._capacity.following(bool(spec.model)):
                    trace = await backend.run(funded(spec, trial_input.funds), stop)
            except Unavailable:
                path.unlink()
                raise
            await self._store_trace(labelled(trace, label), stop)
            path.unlink()
        return label.id

    async def _store_trace(self, trace: Trace, stop: asyncio.Event) -> None:
        """Store the trace, and wait if the store is down.

        Giving up would let a new run of the trial take the place of this trace.
        """
        while True:
            try:
                await asyncio.to_thread(self._store.put_trace, trace)
            except Unavailable as error:
                if stop.is_set():
                    raise
                log.warning("trial not stored yet", trace=trace.id, cause=str(error))
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(stop.wait(), 5)
            else:
                log.debug("trial stored", trace=trace.id, events=len(trace.events), gaps=len(trace.gaps))
                return
