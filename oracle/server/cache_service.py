"""CacheService: counts, verifies, prunes, exports and imports the store."""

import asyncio
from collections.abc import AsyncIterator, Iterator

from skill_oracle.cache.store import Attempt, Store
from skill_oracle.cache.verification import verify
from skill_oracle.oracle.evaluation.context import OracleContext
from skill_oracle.oracle.telemetry.status import Context
from skill_oracle.oracle.trials.analysis import judge
from skill_oracle.proto import bundle
from skill_oracle.proto.errors import BadInput
from skill_oracle.rules.facts.trace_facts import Allowance
from skill_oracle.rules.schema.classes import CLASSES
from skill_oracle.v1 import cache_pb2 as pb
from skill_oracle.v1.cache_pb2_grpc import CacheServiceServicer
from skill_oracle.v1.service_pb2 import VerdictFilter
from skill_oracle.v1.skill_pb2 import SkillRef
from skill_oracle.v1.trace_pb2 import TrialKey
from skill_oracle.v1.verdict_pb2 import SEVERITY_CRITICAL


class CacheService(CacheServiceServicer):
    """Implements the RPCs of CacheService, which only an operator may call."""

    def __init__(self, oracle_context: OracleContext) -> None:
        self._oracle_context, self._store = oracle_context, oracle_context.store

    async def Stats(self, request: pb.StatsRequest, context: Context) -> pb.StatsResponse:
        return await asyncio.to_thread(self._store.stats)

    async def Verify(self, request: pb.VerifyRequest, context: Context) -> pb.VerifyResponse:
        return await asyncio.to_thread(verify, self._store)

    async def Prune(self, request: pb.PruneRequest, context: Context) -> pb.PruneResponse:
        if request.before_unix_us <= 0:
            raise BadInput("Pruning needs a time, after 1970, before which to remove.")
        return await asyncio.to_thread(self._prune, request.before_unix_us, request.dry_run)

    def _prune(self, before: int, dry_run: bool) -> pb.PruneResponse:
        store, response = self._store, pb.PruneResponse(removed=pb.Counts())
        for trace_id in store.trace_ids(before):
            if self._may_be_critical(trace_id):
                response.kept_traces += 1
                continue
            response.removed.traces += 1
            if not dry_run:
                store.remove_trace(trace_id)
        for verdict_id in store.verdict_ids(VerdictFilter(before_unix_us=before)):
            response.removed.verdicts += 1
            if not dry_run:
                store.remove_verdict(verdict_id)
        # One that may still be recovered stays, whatever its age.
        for attempt in () if dry_run else self._oracle_context.attempts.review().lost:
            if attempt.label.started_unix_us < before:
                store.close_attempt(attempt.label.id)
        if not dry_run:
            store.remove_checks(before)
        response.removed.skills = 0 if dry_run else store.remove_unused_skills()
        return response

    def _may_be_critical(self, trace_id: str) -> bool:
        """Say whether any config could find this trace critical, in which case pruning must keep it.

        The rules are applied with nothing allowed, and a class's built-in severity counts as well as the configured
        one.
        """
        analysis = judge(self._store, Attempt(trace_id, TrialKey()), "", self._oracle_context.rules, Allowance())
        return analysis.unread or any(
            finding.severity == SEVERITY_CRITICAL or CLASSES.get(finding.violation_class) == "critical"
            for finding in analysis.findings
        )

    async def Export(self, request: pb.ExportRequest, context: Context) -> AsyncIterator[pb.ExportResponse]:
        if request.skill:
            skill = await asyncio.to_thread(self._oracle_context.skill, SkillRef(digest=request.skill), "skill")
            yield pb.ExportResponse(record=pb.Record(skill=skill.skill))
            return
        records = _records(self._store)
        while record := await asyncio.to_thread(next, records, None):
            yield pb.ExportResponse(record=record)

    async def Import(self, requests: AsyncIterator[pb.ImportRequest], context: Context) -> pb.ImportResponse:
        response = pb.ImportResponse(added=pb.Counts(), known=pb.Counts())
        async for request in requests:
            is_new = await asyncio.to_thread(self._add, request.record)
            counts, table = response.added if is_new else response.known, f"{request.record.WhichOneof('kind')}s"
            setattr(counts, table, getattr(counts, table) + 1)
        return response

    def _add(self, record: pb.Record) -> bool:
        if record.trace.id:
            return self._store.put_trace(record.trace)
        if record.verdict.verdict.id:
            return self._store.put_verdict(record.verdict)
        if not record.HasField("skill"):
            raise BadInput("A record has no id, or is of a kind from a newer release. Upgrade skill-oracle.")
        known = self._store.get_skill(digest := bundle.digest(record.skill))
        self._store.put_skill(digest, record.skill)
        return not known


def _records(store: Store) -> Iterator[pb.Record]:
    """Yield everything stored. A damaged trace raises Corrupt, since omitting it could turn a REJECT into an ACCEPT."""
    yield from (pb.Record(skill=skill) for skill in map(store.get_skill, store.skill_digests()) if skill)
    yield from (pb.Record(trace=trace) for trace in map(store.get_trace, store.trace_ids()) if trace)
    yield from (pb.Record(verdict=one) for one in map(store.get_verdict, store.verdict_ids(VerdictFilter())) if one)
