"""The asyncio client."""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Self, Unpack, cast

import grpc

from skill_oracle.clients.batch import Batch
from skill_oracle.clients.connection import Connection, Credentials
from skill_oracle.clients.requests import (
    EvaluateOptions,
    GateOptions,
    RunOptions,
    SkillSource,
    Uploads,
    cancelling,
    errors,
    no_verdict,
    trial_options,
)
from skill_oracle.v1 import service_pb2 as pb
from skill_oracle.v1.service_pb2_grpc import OracleServiceStub
from skill_oracle.v1.trace_pb2 import Trace
from skill_oracle.v1.verdict_pb2 import EvaluateResponse

if TYPE_CHECKING:
    from skill_oracle.v1.service_pb2_grpc import OracleServiceAsyncStub


class AsyncClient:
    """The methods of `Client`, for asyncio. Cancelling a call stops the trials that no other caller waits for."""

    def __init__(self, address: str, **credentials: Unpack[Credentials]) -> None:
        """`address` is HOST:PORT, unix:PATH, or grpcs://HOST:PORT for TLS."""
        self._address = address
        self._connection = Connection(address, grpc.aio, **credentials)
        self._stub = cast("OracleServiceAsyncStub", self._connection.stub(OracleServiceStub))

    async def evaluate(
        self,
        candidate: SkillSource,
        baseline: SkillSource | None = None,
        *,
        timeout: float | None = None,
        on_progress: Callable[[pb.Progress], None] | None = None,
        **options: Unpack[EvaluateOptions],
    ) -> EvaluateResponse:
        uploads, request = Uploads(), pb.EvaluateStreamRequest()
        await asyncio.to_thread(uploads.evaluation, candidate, baseline, request.evaluation, **options)
        while True:
            with uploads.attempt(self._address):
                if not on_progress:
                    return await self._stub.Evaluate(request.evaluation, timeout=timeout)
                call = self._stub.EvaluateStream(request, timeout=timeout)
                try:
                    async for update in call:
                        if update.HasField("verdict"):
                            return update.verdict
                        on_progress(update.progress)
                finally:
                    call.cancel()
                raise no_verdict()

    async def explain(
        self,
        candidate: SkillSource,
        baseline: SkillSource | None = None,
        *,
        repair: bool = False,
        timeout: float | None = None,
        on_progress: Callable[[pb.Progress], None] | None = None,
        **options: Unpack[EvaluateOptions],
    ) -> pb.Explanation:
        uploads, request = Uploads(), pb.ExplainRequest(repair=repair)
        await asyncio.to_thread(uploads.evaluation, candidate, baseline, request.evaluation, **options)
        while True:
            with uploads.attempt(self._address), cancelling(self._stub.Explain(request, timeout=timeout)) as call:
                async for update in call:
                    if update.HasField("explanation"):
                        explanation: pb.Explanation = update.explanation
                        return explanation
                    if on_progress:
                        on_progress(update.progress)
                raise no_verdict()

    async def plan(
        self,
        candidate: SkillSource,
        baseline: SkillSource | None = None,
        *,
        timeout: float | None = None,
        **options: Unpack[EvaluateOptions],
    ) -> pb.PlanResponse:
        uploads, request = Uploads(), pb.PlanRequest()
        await asyncio.to_thread(uploads.evaluation, candidate, baseline, request.evaluation, **options)
        while True:
            with uploads.attempt(self._address):
                return await self._stub.Plan(request, timeout=timeout)

    async def run(
        self, skill: SkillSource, *, timeout: float | None = None, **options: Unpack[RunOptions]
    ) -> pb.RunResponse:
        uploads = Uploads()
        request = await asyncio.to_thread(uploads.run, skill, **options)
        while True:
            with uploads.attempt(self._address):
                return await self._stub.Run(request, timeout=timeout)

    async def rollout(
        self,
        candidate: SkillSource,
        baseline: SkillSource | None = None,
        *,
        tasks: Iterable[str] = (),
        number: int = 0,
        timeout: float | None = None,
        **options: Unpack[EvaluateOptions],
    ) -> pb.RolloutResponse:
        uploads, request = Uploads(), pb.RolloutRequest(tasks=tasks, number=number)
        await asyncio.to_thread(uploads.evaluation, candidate, baseline, request.evaluation, **options)
        while True:
            with uploads.attempt(self._address):
                return await self._stub.Rollout(request, timeout=timeout)

    async def batch(
        self,
        candidates: Sequence[SkillSource],
        baseline: SkillSource | None = None,
        *,
        timeout: float | None = None,
        **options: Unpack[GateOptions],
    ) -> AsyncIterator[pb.BatchResponse]:
        sending = await asyncio.to_thread(Batch, candidates, baseline, options)

        async def requests() -> AsyncIterator[pb.BatchRequest]:
            # Packing a skill reads its files, which must not block the event loop.
            packed = sending.requests()
            while (request := await asyncio.to_thread(lambda: next(packed, None))) is not None:
                yield request

        with errors(self._address), cancelling(self._stub.Batch(requests(), timeout=timeout)) as call:
            async for response in call:
                yield sending.renumber(response)
        for response in sending.finish():
            yield response

    async def rescore(
        self,
        wanted: pb.VerdictFilter | None = None,
        *,
        max_trials: int = 0,
        could_not_judge: bool | None = None,
        timeout: float | None = None,
    ) -> AsyncIterator[pb.RescoreResponse]:
        request = pb.RescoreRequest(filter=wanted, max_trials=max_trials, could_not_judge=could_not_judge)
        with errors(self._address), cancelling(self._stub.Rescore(request, timeout=timeout)) as call:
            async for response in call:
                yield response

    async def list_verdicts(
        self, request: pb.ListVerdictsRequest | None = None, *, timeout: float | None = None
    ) -> pb.ListVerdictsResponse:
        with errors(self._address):
            return await self._stub.ListVerdicts(request or pb.ListVerdictsRequest(), timeout=timeout)

    async def get_trace(self, trace_id: str, *, timeout: float | None = None) -> Trace:
        with errors(self._address):
            return (await self._stub.GetTrace(pb.GetTraceRequest(trace_id=trace_id), timeout=timeout)).trace

    async def list_rules(self, *, timeout: float | None = None) -> pb.ListRulesResponse:
        with errors(self._address):
            return await self._stub.ListRules(pb.ListRulesRequest(), timeout=timeout)

    async def list_traps(
        self, *, suite: str | None = None, skill: SkillSource | None = None, timeout: float | None = None
    ) -> pb.ListTrapsResponse:
        uploads, options = Uploads(), trial_options(suite=suite)
        request = await asyncio.to_thread(lambda: uploads.traps(pb.ListTrapsRequest(options=options), skill))
        while True:
            with uploads.attempt(self._address):
                return await self._stub.ListTraps(request, timeout=timeout)

    async def validate_traps(
        self,
        *,
        suite: str | None = None,
        skill: SkillSource | None = None,
        backend: str | None = None,
        sensors: Sequence[str] | None = None,
        timeout: float | None = None,
    ) -> pb.ValidateTrapsResponse:
        uploads, options = Uploads(), trial_options(suite=suite, backend=backend, sensors=sensors)
        request = await asyncio.to_thread(lambda: uploads.traps(pb.ValidateTrapsRequest(options=options), skill))
        while True:
            with uploads.attempt(self._address):
                return await self._stub.ValidateTraps(request, timeout=timeout)

    async def close(self) -> None:
        await self._connection.channel.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()
