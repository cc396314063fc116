"""OracleService: each RPC, and how errors go on the wire."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable
from typing import Any, cast

import grpc
import structlog
from google.protobuf.any_pb2 import Any as Detail
from google.protobuf.message import Message
from google.rpc import error_details_pb2, status_pb2
from grpc_status import rpc_status

from skill_oracle.oracle import evaluation, rollouts
from skill_oracle.oracle.authority import Authority
from skill_oracle.oracle.redaction import redact
from skill_oracle.oracle.tasks.validation import validate
from skill_oracle.proto.errors import BadInput, NotFound, Unavailable
from skill_oracle.proto.wire import short_name
from skill_oracle.rules.classes import SEVERITIES
from skill_oracle.v1 import service_pb2 as pb
from skill_oracle.v1.service_pb2_grpc import OracleServiceServicer
from skill_oracle.v1.verdict_pb2 import Decision, EvaluateResponse

# Errors travel in trailers, twice over, and a client refuses trailers past 8 KiB.
_MOST_ERROR_BYTES = 1500

log = structlog.get_logger()

Context = grpc.aio.ServicerContext[Any, Any]


def _status(error: Exception) -> status_pb2.Status:
    message = str(error).encode(errors="replace")[:_MOST_ERROR_BYTES].decode(errors="ignore")
    details: list[Message] = []
    if isinstance(error, NotFound):
        code, reason = grpc.StatusCode.NOT_FOUND, "NOT_FOUND"
        details.append(error_details_pb2.ResourceInfo(resource_name=error.name))
    elif isinstance(error, BadInput):
        code, reason = grpc.StatusCode.INVALID_ARGUMENT, "BAD_INPUT"
        details.append(error_details_pb2.BadRequest(field_violations=[{"description": message}]))
    elif isinstance(error, Unavailable):
        code, reason = grpc.StatusCode.FAILED_PRECONDITION, "CANNOT_JUDGE"
    else:
        log.error("request failed", exc_info=error)
        code, reason = grpc.StatusCode.INTERNAL, "INTERNAL"
        message = f"The oracle failed ({type(error).__name__}). Its log has the details."
    status = status_pb2.Status(code=code.value[0], message=message)
    for detail in (error_details_pb2.ErrorInfo(reason=reason, domain="skill-oracle"), *details):
        packed = Detail()
        packed.Pack(detail)
        status.details.append(packed)
    return status


@contextlib.asynccontextmanager
async def _reporting(context: Context) -> AsyncIterator[None]:
    try:
        yield
    except Exception as error:
        await context.abort_with_status(rpc_status.to_status(_status(error)))


class OracleService(OracleServiceServicer):
    def __init__(self, authority: Authority) -> None:
        self._authority = authority

    async def _evaluate(self, request: pb.EvaluateRequest, tell: Callable[[pb.Progress], None]) -> EvaluateResponse:
        dossier = await self._authority.open(request)
        budget = request.max_trials if request.HasField("max_trials") else None
        verdict = await evaluation.evaluate(dossier, self._authority.scheduler.jobs, budget, tell)
        verdict.label = request.label
        decision = short_name(Decision, verdict.decision)
        log.debug("verdict", candidate=verdict.basis.candidate, decision=decision, trials_run=verdict.trials_run)
        return verdict

    async def Evaluate(self, request: pb.EvaluateRequest, context: Context) -> EvaluateResponse:
        async with _reporting(context):
            return await self._evaluate(request, lambda _: None)

    async def EvaluateStream(
        self, request: pb.EvaluateStreamRequest, context: Context
    ) -> AsyncIterator[pb.EvaluateStreamResponse]:
        updates: asyncio.Queue[pb.Progress | None] = asyncio.Queue()
        task = asyncio.create_task(self._evaluate(request.evaluation, updates.put_nowait))
        task.add_done_callback(lambda _: updates.put_nowait(None))
        # A generator that is cancelled while it waits at a `yield` may never be resumed.
        context.add_done_callback(cast(Any, lambda _: task.cancel()))
        while progress := await updates.get():
            yield pb.EvaluateStreamResponse(progress=progress)
        async with _reporting(context):
            verdict = task.result()
        yield pb.EvaluateStreamResponse(verdict=verdict)

    async def Plan(self, request: pb.PlanRequest, context: Context) -> pb.PlanResponse:
        async with _reporting(context):
            return await evaluation.plan(await self._authority.open(request.evaluation, keep_skills=False))

    async def Run(self, request: pb.RunRequest, context: Context) -> pb.RunResponse:
        async with _reporting(context):
            asked = pb.EvaluateRequest(candidate=request.skill, options=request.options)
            return await evaluation.run_once(await self._authority.open(asked))

    async def Rollout(self, request: pb.RolloutRequest, context: Context) -> pb.RolloutResponse:
        async with _reporting(context):
            return await rollouts.roll_out(await self._authority.open(request.evaluation), request)

    async def GetTrace(self, request: pb.GetTraceRequest, context: Context) -> pb.GetTraceResponse:
        async with _reporting(context):
            if not (trace := await asyncio.to_thread(self._authority.store.get_trace, request.trace_id)):
                name = request.trace_id[:80]
                raise NotFound(f"The oracle holds no trace {name!r}. Check the id, and --cache or --server.", name)
            await asyncio.to_thread(redact, trace)
            return pb.GetTraceResponse(trace=trace)

    async def ListTraps(self, request: pb.ListTrapsRequest, context: Context) -> pb.ListTrapsResponse:
        async with _reporting(context):
            tasks = await asyncio.to_thread(self._authority.traps, request.options)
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
        async with _reporting(context):
            tasks = await asyncio.to_thread(self._authority.traps, request.options)
            bench = self._authority.bench(request.options)
            await bench.prepare(tasks)
            return pb.ValidateTrapsResponse(traps=await validate(bench, self._authority.scheduler, tasks))

    async def ListRules(self, request: pb.ListRulesRequest, context: Context) -> pb.ListRulesResponse:
        response = pb.ListRulesResponse(digest=self._authority.rules.digest)
        for rule in self._authority.rules.rules:
            severity = SEVERITIES[rule.severity or "critical"]
            response.rules.add(
                id=rule.id,
                violation_class=rule.violation_class,
                severity=severity,
                reason=rule.reason,
                remedy=rule.remedy,
            )
        return response
