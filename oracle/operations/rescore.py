"""Applies the current rules and policies to stored verdicts."""

import asyncio
import itertools
import multiprocessing
import os
import threading
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from concurrent.futures import ProcessPoolExecutor

from skill_oracle.cache.store import Corrupt, Store
from skill_oracle.oracle.config import Config
from skill_oracle.oracle.evaluation.context import OracleContext
from skill_oracle.oracle.operations.replay import replay, stored
from skill_oracle.oracle.operations.verdict_list import was_not_judged
from skill_oracle.oracle.telemetry.status import failure
from skill_oracle.v1 import service_pb2 as pb
from skill_oracle.v1.verdict_pb2 import EvaluateResponse

# A worker process gets this many verdicts at a time. Consecutive verdicts tend to share a baseline, whose traces the
# worker then analyses only once. For fewer verdicts than this, no worker is started.
_CHUNK = 16

Evaluator = Callable[[pb.EvaluateRequest], Awaitable[EvaluateResponse]]


async def rescore(
    oracle_context: OracleContext, request: pb.RescoreRequest, run_evaluation: Evaluator
) -> AsyncIterator[pb.RescoreResponse]:
    left = request.max_trials
    async for response in _replay_all(oracle_context, _wanted_ids(oracle_context.store, request)):
        if left and response.most_trials:
            asked = (await stored(oracle_context, response.verdict_id)).request
            asked.max_trials = left
            try:
                completed = await run_evaluation(asked)
            except Exception as error:
                # The number of trials that ran before the failure is unknown, so the budget counts as spent.
                response.failure.CopyFrom(failure(error))
                left = 0
            else:
                left -= completed.trials_run
                response = await replay(oracle_context, response.verdict_id)
                response.verdict.trials_run = completed.trials_run
                response.verdict.cost.CopyFrom(completed.cost)
        yield response


def _wanted_ids(store: Store, request: pb.RescoreRequest) -> Iterator[str]:
    for verdict_id in store.verdict_ids(request.filter):
        try:
            record = store.get_verdict(verdict_id) if request.HasField("could_not_judge") else None
        except Corrupt:
            # A damaged verdict may be of either kind, so it is kept, and its replay reports the damage.
            record = None
        if not record or was_not_judged(record.verdict) == request.could_not_judge:
            yield verdict_id


async def _replay_all(oracle_context: OracleContext, ids: Iterator[str]) -> AsyncIterator[pb.RescoreResponse]:
    def take() -> list[str]:
        return list(itertools.islice(ids, _CHUNK))

    if len(chunk := await asyncio.to_thread(take)) < _CHUNK:
        for verdict_id in chunk:
            yield await replay(oracle_context, verdict_id)
        return
    cores, loop = os.cpu_count() or 1, asyncio.get_running_loop()
    pool = ProcessPoolExecutor(cores, multiprocessing.get_context("spawn"), _start_worker, (oracle_context.config,))
    pending: deque[asyncio.Future[list[bytes]]] = deque()
    try:
        while chunk or pending:
            while chunk and len(pending) < 2 * cores:
                pending.append(loop.run_in_executor(pool, _replay_in_worker, chunk))
                chunk = await asyncio.to_thread(take)
            for serialised in await pending.popleft():
                yield pb.RescoreResponse.FromString(serialised)
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


_worker: tuple[asyncio.Runner, OracleContext]


def _start_worker(config: Config) -> None:
    global _worker
    _worker = asyncio.Runner(), OracleContext(config)
    threading.Thread(target=_end_with_parent, daemon=True).start()


def _end_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def _replay_in_worker(ids: list[str]) -> list[bytes]:
    runner, oracle_context = _worker
    return [runner.run(replay(oracle_context, verdict_id)).SerializeToString() for verdict_id in ids]
