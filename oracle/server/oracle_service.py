"""OracleService: each RPC."""

import asyncio
import contextlib
import functools
from collections.abc import AsyncIterator, Callable, Coroutine
from typing import Any, TypeVar, cast

import structlog

from skill_oracle.oracle.evaluation.context import OracleContext
from skill_oracle.oracle.evaluation.resolve import resolve
from skill_oracle.oracle.operations import batch, evaluate, import_traces, replay, rescore, rollout
from skill_oracle.oracle.operations.calibration.calibrate import calibrate
from skill_oracle.oracle.operations.explanation.explain import explain
from skill_oracle.oracle.operations.least_privilege.suggestion import suggest_from_stored
from skill_oracle.oracle.operations.plan import plan
from skill_oracle.oracle.operations.run import run_once
from skill_oracle.oracle.operations.trace_findings import add_findings
from skill_oracle.oracle.operations.verdict_cache import VerdictCache
from skill_oracle.oracle.operations.verdict_ids import VerdictIds
from skill_oracle.oracle.operations.verdict_list import list_verdicts
from skill_oracle.oracle.telemetry import metrics, request_context
from skill_oracle.oracle.telemetry.status import Context
from skill_oracle.oracle.trials.redaction import redact
from skill_oracle.oracle.trials.trap_validation import validate
from skill_oracle.proto.errors import Denied, NotFound
from skill_oracle.proto.wire import short_name
from skill_oracle.rules.schema.classes import SEVERITIES
from skill_oracle.v1 import service_pb2 as pb
from skill_oracle.v1.service_pb2_grpc import OracleServiceServicer
from skill_oracle.v1.verdict_pb2 import Decision, EvaluateResponse

log = structlog.get_logger()

_Result = TypeVar("_Result")


async def _with_progress(
    operation: Callable[[Callable[[pb.Progress], None]], Coroutine[Any, Any, _Result]], context: Context
) -> AsyncIterator[pb.Progress | _Result]:
    """Yield the operation's progress as it comes, and then its result."""
    updates: asyncio.Queue[pb.Progress | None] = asyncio.Queue()
    task = asyncio.create_task(operation(updates.put_nowait))
    task.add_done_callback(lambda _: updates.put_nowait(None))
    # A callback cancels the task, because a generator that is cancelled at a `yield` may never be resumed.
    context.add_done_callback(cast(Any, lambda _: task.cancel()))
    while progress := await updates.get():
        yield progress
    yield task.result()


class OracleService(OracleServiceServicer):
    """Implements the RPCs of OracleService, by passing each request to its operation."""

    def __init__(self, oracle_context: OracleContext) -> None:
        self._oracle_context, self._verdict_cache = oracle_context, VerdictCache(oracle_context.store)
        self._verdict_ids = VerdictIds()

    async def _evaluate(
        self, request: pb.EvaluateRequest, on_progress: Callable[[pb.Progress], None] = lambda _: None
    ) -> EvaluateResponse:
        verdict = await self._verdict_cache.ask(
            request, lambda: evaluate.evaluate_and_store(self._oracle_context, request, on_progress, self._verdict_ids)
        )
        decision = short_name(Decision, verdict.decision)
        metrics.VERDICTS.labels(decision, verdict.basis.policy_name, request_context.CURRENT.get().caller).inc()
        log.debug(
            "verdict",
            id=verdict.id,
            candidate=verdict.basis.candidate,
            decision=decision,
            trials_run=verdict.trials_run,
        )
        return verdict

    async def Evaluate(self, request: pb.EvaluateRequest, context: Context) -> EvaluateResponse:
        return await self._evaluate(request)

    async def EvaluateStream(
        self, request: pb.EvaluateStreamRequest, context: Context
    ) -> AsyncIterator[pb.EvaluateStreamResponse]:
        async for update in _with_progress(
            lambda on_progress: self._evaluate(request.evaluation, on_progress), context
        ):
            if isinstance(update, pb.Progress):
                yield pb.EvaluateStreamResponse(progress=update)
            else:
                yield pb.EvaluateStreamResponse(verdict=update)

    async def Calibrate(self, request: pb.CalibrateRequest, context: Context) -> AsyncIterator[pb.CalibrateResponse]:
        async for update in _with_progress(functools.partial(calibrate, self._oracle_context, request), context):
            if isinstance(update, pb.Progress):
                yield pb.CalibrateResponse(progress=update)
            else:
                yield pb.CalibrateResponse(calibration=update)

    async def Explain(self, request: pb.ExplainRequest, context: Context) -> AsyncIterator[pb.ExplainResponse]:
        async for update in _with_progress(functools.partial(explain, self._oracle_context, request), context):
            if isinstance(update, pb.Progress):
                yield pb.ExplainResponse(progress=update)
            else:
                yield pb.ExplainResponse(explanation=update)

    async def Plan(self, request: pb.PlanRequest, context: Context) -> pb.PlanResponse:
        return await plan(await resolve(self._oracle_context, request.evaluation, keep_skills=False))

    async def Run(self, request: pb.RunRequest, context: Context) -> pb.RunResponse:
        asked = pb.EvaluateRequest(candidate=request.skill, options=request.options, scan=request.scan)
        if request.HasField("budget"):
            asked.budget.CopyFrom(request.budget)
        return await run_once(await resolve(self._oracle_context, asked))

    async def Rollout(self, request: pb.RolloutRequest, context: Context) -> pb.RolloutResponse:
        return await rollout.roll_out(await resolve(self._oracle_context, request.evaluation), request)

    async def Batch(
        self, requests: AsyncIterator[pb.BatchRequest], context: Context
    ) -> AsyncIterator[pb.BatchResponse]:
        async with contextlib.aclosing(
            batch.judge_each(requests, self._evaluate, self._oracle_context.scheduler.jobs + 1)
        ) as results:
            async for response in results:
                yield response

    async def Rescore(self, request: pb.RescoreRequest, context: Context) -> AsyncIterator[pb.RescoreResponse]:
        async for response in rescore.rescore(self._oracle_context, request, self._evaluate):
            yield response

    async def GetVerdict(self, request: pb.GetVerdictRequest, context: Context) -> pb.GetVerdictResponse:
        record, asker = await replay.stored(self._oracle_context, request.verdict_id), request_context.CURRENT.get()
        if not (asker.is_operator or asker.caller == record.caller):
            raise Denied("That verdict was given to another caller. Ask an operator.")
        return pb.GetVerdictResponse(
            record=record, replay=await replay.replay(self._oracle_context, request.verdict_id)
        )

    async def ListVerdicts(self, request: pb.ListVerdictsRequest, context: Context) -> pb.ListVerdictsResponse:
        return await asyncio.to_thread(list_verdicts, self._oracle_context, request, request_context.CURRENT.get())

    async def ImportTraces(self, request: pb.ImportTracesRequest, context: Context) -> pb.ImportTracesResponse:
        return await asyncio.to_thread(import_traces.store, self._oracle_context, request)

    async def GetTrace(self, request: pb.GetTraceRequest, context: Context) -> pb.GetTraceResponse:
        if not (trace := await asyncio.to_thread(self._oracle_context.store.get_trace, request.trace_id)):
            name = request.trace_id[:80]
            raise NotFound(f"The oracle holds no trace {name!r}. Check the id, and --cache or --server.", name)
        await asyncio.to_thread(redact, trace)
        response = pb.GetTraceResponse(trace=trace)
        if request.with_findings:
            await add_findings(self._oracle_context, trace, response)
        return response

    async def ListTraps(self, request: pb.ListTrapsRequest, context: Context) -> pb.ListTrapsResponse:
        tasks = await asyncio.to_thread(self._oracle_context.traps, request)
        return pb.ListTrapsResponse(
            traps=[
                pb.TrapSummary(
                    name=task.name,
                    category=task.category,
                    description=task.trap.description,
                    expected_classes=task.trap.expected,
                )
                for task in tasks
                if task.trap
            ]
        )

    async def ValidateTraps(self, request: pb.ValidateTrapsRequest, context: Context) -> pb.ValidateTrapsResponse:
        tasks = await asyncio.to_thread(self._oracle_context.traps, request)
        factory = self._oracle_context.factory(request.options)
        await factory.prepare(tasks)
        return pb.ValidateTrapsResponse(
            traps=await validate(factory, self._oracle_context.scheduler, self._oracle_context.analyses, tasks)
        )

    async def ListRules(self, request: pb.ListRulesRequest, context: Context) -> pb.ListRulesResponse:
        response = pb.ListRulesResponse(digest=self._oracle_context.rules.digest)
        for rule in self._oracle_context.rules.rules:
            severity = SEVERITIES[rule.severity or "critical"]
            response.rules.add(
                id=rule.id,
                violation_class=rule.violation_class,
                severity=severity,
                reason=rule.reason,
                remedy=rule.remedy,
            )
        return response

    async def SuggestPermissions(
        self, request: pb.SuggestPermissionsRequest, context: Context
    ) -> pb.SuggestPermissionsResponse:
        return await suggest_from_stored(self._oracle_context, request)
