"""Runs the trials that Temporal hands to this machine."""

from datetime import timedelta

import structlog
from temporalio.worker import Worker

from skill_oracle.oracle.config import Config
from skill_oracle.oracle.evaluation.context import OracleContext
from skill_oracle.oracle.telemetry.signals import stop_on_signal
from skill_oracle.oracle.temporal import connection
from skill_oracle.oracle.temporal.activity import TrialActivity
from skill_oracle.oracle.temporal.slots import TrialSlots
from skill_oracle.oracle.temporal.workflow import TrialWorkflow
from skill_oracle.oracle.trials.capacity import Capacity
from skill_oracle.sandbox.spec import Environment
from skill_oracle.v1.service_pb2 import TrialOptions

log = structlog.get_logger()


async def work(config: Config, address: str) -> None:
    context, settings = OracleContext(config), config.temporal
    try:
        client = await connection.connect(address, config)
        # A machine that cannot run or store a trial must find out before it takes one.
        await context.factory(TrialOptions()).backends[0].prepare(Environment())
        context.store.attempts("", "", "", 0)
        capacity = Capacity.of(config)
        async with context.attempts.recovering():
            worker = Worker(
                client,
                task_queue=settings.task_queue,
                workflows=[TrialWorkflow],
                activities=[TrialActivity(context, capacity).run],
                tuner=TrialSlots(capacity).tuner(),
                # Temporal would keep sending a cached workflow to its worker after that worker died. Replaying these
                # workflows costs almost nothing, so none is cached.
                max_cached_workflows=0,
                # A cancellation arrives only as the answer to a heartbeat.
                max_heartbeat_throttle_interval=timedelta(seconds=settings.heartbeat_seconds / 6),
                graceful_shutdown_timeout=timedelta(seconds=config.server.shutdown_seconds),
            )
            stop = stop_on_signal()
            async with worker:
                log.info("working", temporal=address, task_queue=settings.task_queue, jobs=capacity.jobs)
                await stop.wait()
                log.info("stopping", grace_seconds=config.server.shutdown_seconds)
    finally:
        await context.close()
