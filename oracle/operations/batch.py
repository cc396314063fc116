"""Judges a stream of candidates, a few at a time."""

import asyncio
import itertools
from collections.abc import AsyncGenerator, AsyncIterable, Awaitable, Callable

from skill_oracle.oracle.telemetry.status import failure
from skill_oracle.v1.service_pb2 import BatchRequest, BatchResponse, EvaluateRequest, Failure
from skill_oracle.v1.verdict_pb2 import EvaluateResponse


async def judge_each(
    requests: AsyncIterable[BatchRequest],
    evaluate: Callable[[EvaluateRequest], Awaitable[EvaluateResponse]],
    at_once: int,
) -> AsyncGenerator[BatchResponse, None]:
    """Requests are read only as they can be evaluated, so a long batch takes no more memory than a short one."""
    results: asyncio.Queue[BatchResponse] = asyncio.Queue(at_once)
    source, reading, indices = aiter(requests), asyncio.Lock(), itertools.count()
    # Once the model is found unusable, the remaining requests are answered with the cause.
    stops: list[str] = []

    async def work() -> None:
        while True:
            async with reading:
                if not (request := await anext(source, None)):
                    return
                response = BatchResponse(index=next(indices), label=request.evaluation.label)
            try:
                if stops:
                    response.failure.CopyFrom(Failure(message=stops[0]))
                else:
                    response.verdict.CopyFrom(await evaluate(request.evaluation))
                    stops.extend(reason.message for reason in response.verdict.reasons if reason.needs_operator)
            except Exception as error:
                response.failure.CopyFrom(failure(error))
            await results.put(response)

    async def all_work() -> None:
        async with asyncio.TaskGroup() as group:
            for _ in range(at_once):
                group.create_task(work())

    working = asyncio.create_task(all_work())
    try:
        while not (working.done() and results.empty()):
            taking = asyncio.create_task(results.get())
            await asyncio.wait([taking, working], return_when=asyncio.FIRST_COMPLETED)
            if not taking.cancel():
                yield taking.result()
        working.result()
    finally:
        working.cancel()
