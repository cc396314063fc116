"""The Temporal activity in which a worker makes one attempt at a trial."""

import asyncio
import contextlib
import socket
import weakref

import structlog
from google.protobuf.json_format import ParseDict, ParseError
from temporalio import activity
from temporalio.exceptions import ApplicationError

from skill_oracle.oracle.evaluation.context import OracleContext
from skill_oracle.oracle.temporal.rebuilding import Rebuilder
from skill_oracle.oracle.temporal.workflow import ACTIVITY, TrialInput, workflow_id
from skill_oracle.oracle.trials.attempts import NotStored
from skill_oracle.oracle.trials.capacity import Capacity
from skill_oracle.oracle.trials.executors import claim, funded, new_attempt
from skill_oracle.proto.errors import BadInput, Unavailable
from skill_oracle.v1.trace_pb2 import Trace, TrialKey

log = structlog.get_logger()


class TrialActivity:
    """Runs the trials that this worker is given, and stores their traces."""

    def __init__(self, context: OracleContext, capacity: Capacity) -> None:
        self._capacity = capacity
        self._store, self._attempts, self._rebuilder = context.store, context.attempts, Rebuilder(context)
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
        key = ParseDict(trial_input.key, TrialKey())
        name = workflow_id(key)
        # A worker that Temporal has given up on may still be running this trial.
        async with self._locks.setdefault(name, asyncio.Lock()), claim(self._store, name.encode(), stop):
            if activity.info().attempt > 1:
                await asyncio.to_thread(self._attempts.review, key.skill)
            if (stored := await new_attempt(self._store, key, trial_input.known)) or stop.is_set():
                return stored
            backend, spec = await self._rebuilder.rebuild(key, trial_input.versions, trial_input.made_from)
            if stop.is_set():
                return ""
            label = Trace(key=key, caller=trial_input.caller, charge=trial_input.funds.reservation())
            log.debug("trial started", trial=name)
            try:
                with self._capacity.following(bool(spec.model)):
                    return await self._attempts.run(label, backend, funded(spec, trial_input.funds), stop)
            except NotStored:
                if not await self._outlast_outage(key, stop):
                    raise
            return await new_attempt(self._store, key, trial_input.known)

    async def _outlast_outage(self, key: TrialKey, stop: asyncio.Event) -> bool:
        """Try to store the spooled trace until that succeeds, so that the request goes on once the store is back."""
        while not stop.is_set():
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(stop.wait(), 5)
            with contextlib.suppress(Unavailable):
                await asyncio.to_thread(self._attempts.review, key.skill)
                return True
        return False
