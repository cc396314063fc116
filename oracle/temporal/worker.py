"""Runs the trials that Temporal hands to this machine."""

import asyncio
import signal
from datetime import timedelta

import structlog
from temporalio.worker import Worker

from skill_oracle.cache.store import Store
from skill_oracle.oracle.config import Config
from skill_oracle.oracle.evaluation.context import OracleContext
from skill_oracle.oracle.temporal import connection, rescuer
from skill_oracle.oracle.temporal.activity import TrialActivity
from skill_oracle.oracle.temporal.slots import TrialSlots
from skill_oracle.oracle.temporal.spool import Spool
from skill_oracle.oracle.temporal.workflow import TrialWorkflow
from skill_oracle.oracle.trials.capacity import Capacity
from skill_oracle.proto.errors import Unavailable
from skill_oracle.sandbox.spec import Environment
from skill_oracle.v1.service_pb2 import TrialOptions

_SWEEP_SECONDS = 10

log = structlog.get_logger()


async def work(config: Config, address: str) -> None:
    context, settings = OracleContext(config), config.temporal
    try:
        client, spool = await connection.connect(address, config), Spool.of(config, address)
        # A machine that cannot run or store a trial must find out before it takes one.
        await context.factory(TrialOptions()).backends[0].prepare(Environment())
        context.store.attempts("", "", "", 0)
        spool.store_orphans(context.store)
        capacity = Capacity.of(config)
        with rescuer.running(context.place, spool):
            worker = Worker(
                client,
                task_queue=settings.task_queue,
                workflows=[TrialWorkflow],
                activities=[TrialActivity(context, spool, capacity).run],
                tuner=TrialSlots(capacity).tuner(),
                # Temporal would keep sending a cached workflow to its worker after that worker died. Replaying these
                # workflows costs almost nothing, so none is cached.
                max_cached_workflows=0,
                # A cancellation arrives only as the answer to a heartbeat.
                max_heartbeat_throttle_interval=timedelta(seconds=settings.heartbeat_seconds / 6),
                graceful_shutdown_timeout=timedelta(seconds=config.server.shutdown_seconds),
            )
            stop = asyncio.Event()
            for number in (signal.SIGINT, signal.SIGTERM):
                asyncio.get_running_loop().add_signal_handler(number, stop.set)
            async with worker:
                log.info("working", temporal=address, task_queue=settings.task_queue, jobs=capacity.jobs)
                await _sweep_until(stop, spool, context.store)
                log.info("stopping", grace_seconds=config.server.shutdown_seconds)
    finally:
        await context.close()


async def _sweep_until(stop: asyncio.Event, spool: Spool, store: Store) -> None:
    while not stop.is_set():
        try:
            await asyncio.to_thread(spool.store_orphans, store)
        except Unavailable as error:
            log.warning("traces wait in the spool", cause=str(error))
        await asyncio.wait([waiting := asyncio.create_task(stop.wait())], timeout=_SWEEP_SECONDS)
        waiting.cancel()
