"""The server's side: hands a trial to the workers, and waits until its trace is in the store."""

import asyncio
import contextlib
from datetime import timedelta
from typing import Any, Self

from temporalio.client import Client, WorkflowFailureError, WorkflowHandle, WorkflowQueryFailedError
from temporalio.common import WorkflowIDConflictPolicy
from temporalio.exceptions import ApplicationError, CancelledError, FailureError, TerminatedError
from temporalio.service import RPCError

from skill_oracle.cache.store import Store
from skill_oracle.oracle.config import Config, Temporal
from skill_oracle.oracle.temporal import connection
from skill_oracle.oracle.temporal.workflow import TrialInput, TrialWorkflow, workflow_id
from skill_oracle.oracle.trials.executors import TrialJob, new_attempt
from skill_oracle.proto.errors import Unavailable
from skill_oracle.sandbox.spec import SetupFailed

_Handle = WorkflowHandle[TrialWorkflow, str]
_MOST_STARTS = 3


class TemporalExecutor:
    """An executor that runs each trial as a Temporal workflow."""

    def __init__(self, client: Client, address: str, settings: Temporal, store: Store) -> None:
        self._client, self._address, self._settings, self._store = client, address, settings, store
        # Half of `wait_seconds` passes before the server asks whether a worker is alive, and the other half is allowed
        # for the answer.
        self._half_wait = timedelta(seconds=settings.wait_seconds / 2)

    @classmethod
    async def connect(cls, address: str, config: Config, store: Store) -> Self:
        return cls(await connection.connect(address, config), address, config.temporal, store)

    async def run(self, job: TrialJob, stop: asyncio.Event) -> None:
        # A workflow with this id may already be running for an earlier server. It may have been cancelled, or may be
        # for an attempt that is already stored, so the workflow may have to be started again.
        for _ in range(_MOST_STARTS):
            trace_id = ""
            try:
                trace_id = await self._once(job, stop)
            except Unavailable:
                if not await new_attempt(self._store, job.key, job.known):
                    raise
            if stop.is_set() or await new_attempt(self._store, job.key, job.known):
                return
            if trace_id and trace_id not in job.known:
                raise Unavailable(
                    f"A worker stored the trace {trace_id}, but not in this oracle's cache. "
                    "Give every worker the server's --cache."
                )
        raise Unavailable(f"The workflow {workflow_id(job.key)} keeps being stopped. Temporal's history says by what.")

    async def _once(self, job: TrialJob, stop: asyncio.Event) -> str:
        key = {field.name: list(value) if field.is_repeated else value for field, value in job.key.ListFields()}
        versions = dict(job.spec.layer.versions) if job.spec.layer else {}
        heartbeat, made_from = self._settings.heartbeat_seconds, job.spec.environment.made_from
        try:
            handle = await self._client.start_workflow(
                TrialWorkflow.run,
                TrialInput(key, sorted(job.known), job.caller, heartbeat, versions, job.funds, made_from),
                id=workflow_id(job.key),
                task_queue=self._settings.task_queue,
                id_conflict_policy=WorkflowIDConflictPolicy.USE_EXISTING,
                rpc_timeout=self._half_wait,
            )
            return await self._follow(handle, stop)
        except RPCError as error:
            raise connection.unusable(self._address, error) from None
        except WorkflowFailureError as error:
            cause = error.cause
            while isinstance(cause, FailureError) and cause.cause:
                cause = cause.cause
            if isinstance(cause, CancelledError | TerminatedError):
                return ""
            is_ours = isinstance(cause, ApplicationError)
            kind = SetupFailed if is_ours and getattr(cause, "type", "") == SetupFailed.__name__ else Unavailable
            detail = getattr(cause, "message", "") if is_ours else "Its workers were lost. Read their logs."
            raise kind(f"A trial of the task {job.spec.environment.name} did not run. {detail}") from None

    async def _follow(self, handle: _Handle, stop: asyncio.Event) -> str:
        result = asyncio.create_task(handle.result())
        others = [asyncio.create_task(self._watch(handle)), asyncio.create_task(self._cancel_on(handle, stop))]
        tasks: list[asyncio.Task[Any]] = [result, *others]
        try:
            await asyncio.wait(tasks[:2], return_when=asyncio.FIRST_COMPLETED)
            if not result.done():
                # End the workflow, or a worker that starts later would run a trial that nobody is waiting for.
                with contextlib.suppress(RPCError):
                    await handle.terminate(reason="no worker", rpc_timeout=self._half_wait)
                await others[0]
            return await result
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)

    async def _cancel_on(self, handle: _Handle, stop: asyncio.Event) -> None:
        await stop.wait()
        await handle.cancel(rpc_timeout=self._half_wait)

    async def _watch(self, handle: _Handle) -> None:
        """Poll the workflow, and raise once no worker answers or Temporal itself does not."""
        with contextlib.suppress(RPCError, WorkflowQueryFailedError):
            while True:
                await asyncio.sleep(self._half_wait.total_seconds())
                await handle.query(TrialWorkflow.has_worker, rpc_timeout=self._half_wait)
        await handle.describe(rpc_timeout=self._half_wait)
        raise Unavailable(
            f"No worker answered on the task queue {self._settings.task_queue} in {self._settings.wait_seconds:g} s. "
            f"Start one with `skill-oracle worker --temporal {self._address}`."
        )

    async def close(self) -> None:
        """Temporal's client has nothing to close."""
