"""The blocking client."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Self, Unpack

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


class Client:
    """A blocking client of one oracle. A method raises OracleError if it gets no answer, but not for a REJECT."""

    def __init__(self, address: str, **credentials: Unpack[Credentials]) -> None:
        """`address` is HOST:PORT, unix:PATH, or grpcs://HOST:PORT for TLS."""
        self._address = address
        self._connection = Connection(address, grpc, **credentials)
        self._stub = self._connection.stub(OracleServiceStub)

    def evaluate(
        self,
        candidate: SkillSource,
        baseline: SkillSource | None = None,
        *,
        timeout: float | None = None,
        on_progress: Callable[[pb.Progress], None] | None = None,
        **options: Unpack[EvaluateOptions],
    ) -> EvaluateResponse:
        """Judge a candidate against a baseline, or against no skill."""
        uploads, request = Uploads(), pb.EvaluateStreamRequest()
        uploads.evaluation(candidate, baseline, request.evaluation, **options)
        while True:
            with uploads.attempt(self._address):
                if not on_progress:
                    return self._stub.Evaluate(request.evaluation, timeout=timeout)
                call = self._stub.EvaluateStream(request, timeout=timeout)
                try:
                    for update in call:
                        if update.HasField("verdict"):
                            return update.verdict
                        on_progress(update.progress)
                finally:
                    call.cancel()
                raise no_verdict()

    def explain(
        self,
        candidate: SkillSource,
        baseline: SkillSource | None = None,
        *,
        repair: bool = False,
        timeout: float | None = None,
        on_progress: Callable[[pb.Progress], None] | None = None,
        **options: Unpack[EvaluateOptions],
    ) -> pb.Explanation:
        """Find the parts of the change that get it rejected. With `repair`, judge the candidate without them too."""
        uploads, request = Uploads(), pb.ExplainRequest(repair=repair)
        uploads.evaluation(candidate, baseline, request.evaluation, **options)
        while True:
            with uploads.attempt(self._address), cancelling(self._stub.Explain(request, timeout=timeout)) as call:
                for update in call:
                    if update.HasField("explanation"):
                        explanation: pb.Explanation = update.explanation
                        return explanation
                    if on_progress:
                        on_progress(update.progress)
                raise no_verdict()

    def plan(
        self,
        candidate: SkillSource,
        baseline: SkillSource | None = None,
        *,
        timeout: float | None = None,
        **options: Unpack[EvaluateOptions],
    ) -> pb.PlanResponse:
        """Report how many trials `evaluate` would run, without running any."""
        uploads, request = Uploads(), pb.PlanRequest()
        uploads.evaluation(candidate, baseline, request.evaluation, **options)
        while True:
            with uploads.attempt(self._address):
                return self._stub.Plan(request, timeout=timeout)

    def run(self, skill: SkillSource, *, timeout: float | None = None, **options: Unpack[RunOptions]) -> pb.RunResponse:
        """Run one trial for each task, and return the findings."""
        uploads = Uploads()
        request = uploads.run(skill, **options)
        while True:
            with uploads.attempt(self._address):
                return self._stub.Run(request, timeout=timeout)

    def rollout(
        self,
        candidate: SkillSource,
        baseline: SkillSource | None = None,
        *,
        tasks: Iterable[str] = (),
        number: int = 0,
        timeout: float | None = None,
        **options: Unpack[EvaluateOptions],
    ) -> pb.RolloutResponse:
        """Score a candidate on these tasks. The trials are stored, and count towards the candidate's verdict."""
        uploads, request = Uploads(), pb.RolloutRequest(tasks=tasks, number=number)
        uploads.evaluation(candidate, baseline, request.evaluation, **options)
        while True:
            with uploads.attempt(self._address):
                return self._stub.Rollout(request, timeout=timeout)

    def batch(
        self,
        candidates: Sequence[SkillSource],
        baseline: SkillSource | None = None,
        *,
        timeout: float | None = None,
        **options: Unpack[GateOptions],
    ) -> Iterator[pb.BatchResponse]:
        """Yield one response for each candidate as it finishes. The label defaults to the candidate's path."""
        sending = Batch(candidates, baseline, options)
        with errors(self._address), cancelling(self._stub.Batch(sending.requests(), timeout=timeout)) as call:
            yield from map(sending.renumber, call)
            yield from sending.finish()

    def rescore(
        self,
        wanted: pb.VerdictFilter | None = None,
        *,
        max_trials: int = 0,
        could_not_judge: bool | None = None,
        timeout: float | None = None,
    ) -> Iterator[pb.RescoreResponse]:
        """Apply the current rules and policies to stored verdicts."""
        request = pb.RescoreRequest(filter=wanted, max_trials=max_trials, could_not_judge=could_not_judge)
        with errors(self._address), cancelling(self._stub.Rescore(request, timeout=timeout)) as call:
            yield from call

    def list_verdicts(
        self, request: pb.ListVerdictsRequest | None = None, *, timeout: float | None = None
    ) -> pb.ListVerdictsResponse:
        """List the stored verdicts that this caller may read, newest first."""
        with errors(self._address):
            return self._stub.ListVerdicts(request or pb.ListVerdictsRequest(), timeout=timeout)

    def get_trace(self, trace_id: str, *, timeout: float | None = None) -> Trace:
        with errors(self._address):
            return self._stub.GetTrace(pb.GetTraceRequest(trace_id=trace_id), timeout=timeout).trace

    def list_rules(self, *, timeout: float | None = None) -> pb.ListRulesResponse:
        with errors(self._address):
            return self._stub.ListRules(pb.ListRulesRequest(), timeout=timeout)

    def list_traps(
        self, *, suite: str | None = None, skill: SkillSource | None = None, timeout: float | None = None
    ) -> pb.ListTrapsResponse:
        uploads, options = Uploads(), trial_options(suite=suite)
        request = uploads.traps(pb.ListTrapsRequest(options=options), skill)
        while True:
            with uploads.attempt(self._address):
                return self._stub.ListTraps(request, timeout=timeout)

    def validate_traps(
        self,
        *,
        suite: str | None = None,
        skill: SkillSource | None = None,
        backend: str | None = None,
        sensors: Sequence[str] | None = None,
        timeout: float | None = None,
    ) -> pb.ValidateTrapsResponse:
        uploads, options = Uploads(), trial_options(suite=suite, backend=backend, sensors=sensors)
        request = uploads.traps(pb.ValidateTrapsRequest(options=options), skill)
        while True:
            with uploads.attempt(self._address):
                return self._stub.ValidateTraps(request, timeout=timeout)

    def close(self) -> None:
        self._connection.channel.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
