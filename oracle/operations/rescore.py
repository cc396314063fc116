"""Applies the current rules and policies to stored verdicts."""

import asyncio
import itertools
import multiprocessing
import os
import threading
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from concurrent.futures import ProcessPoolExecutor

from skill_oracle.oracle.config import Config
from skill_oracle.oracle.evaluation.context import OracleContext
from skill_oracle.oracle.evaluation.resolve import resolve
from skill_oracle.oracle.operations import evaluate
from skill_oracle.oracle.operations.plan import plan
from skill_oracle.oracle.telemetry.status import failure
from skill_oracle.proto.errors import NotFound
from skill_oracle.v1 import service_pb2 as pb
from skill_oracle.v1.verdict_pb2 import REASON_CODE_INCOMPLETE, EvaluateResponse

# A worker process gets this many verdicts at a time. Consecutive verdicts tend to share a baseline, whose traces the
# worker then analyses only once. For fewer verdicts than this, no worker is started.
_CHUNK = 16
_MOST_NEW_FINDINGS = 20

Evaluator = Callable[[pb.EvaluateRequest], Awaitable[EvaluateResponse]]


async def replay(oracle_context: OracleContext, verdict_id: str) -> pb.RescoreResponse:
    """Decide a stored verdict again from the stored traces alone, and say whether the decision changes."""
    response = pb.RescoreResponse(verdict_id=verdict_id, change=pb.CHANGE_UNDECIDED)
    try:
        record = await stored(oracle_context, verdict_id)
        response.label, response.was = record.verdict.label, record.verdict.decision
        trial_set = await resolve(oracle_context, record.request, keep_skills=False)
        verdict = await evaluate.from_stored_traces(trial_set)
        response.verdict.CopyFrom(verdict)
        response.verdict.label = response.label
        new = (one for name, one in evaluate.findings(trial_set).items() if name not in record.finding_digests)
        response.new_findings.extend(itertools.islice(new, _MOST_NEW_FINDINGS))
        reasons = response.verdict.reasons
        if reasons and all(reason.code == REASON_CODE_INCOMPLETE for reason in reasons):
            needed = await plan(trial_set)
            response.least_trials, response.most_trials = needed.least_trials, needed.most_trials
        else:
            response.change = pb.CHANGE_UNCHANGED if response.verdict.decision == response.was else pb.CHANGE_FLIPPED
    except Exception as error:
        response.failure.CopyFrom(failure(error))
    return response


async def stored(oracle_context: OracleContext, verdict_id: str) -> pb.VerdictRecord:
    if not (record := await asyncio.to_thread(oracle_context.store.get_verdict, verdict_id)):
        name = verdict_id[:80]
        raise NotFound(f"The oracle holds no verdict {name!r}. Check the id, and --cache or --server.", name)
    return record


async def rescore(
    oracle_context: OracleContext, request: pb.RescoreRequest, run_evaluation: Evaluator
) -> AsyncIterator[pb.RescoreResponse]:
    left = request.max_trials
    async for response in _replay_all(oracle_context, oracle_context.store.verdict_ids(request.filter)):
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
