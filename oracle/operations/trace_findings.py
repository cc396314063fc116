"""Applies today's rules to one stored trace, with what its task and its skill allowed."""

import asyncio
import contextlib
from collections.abc import Iterator

from skill_oracle.cache.store import Attempt, Corrupt
from skill_oracle.oracle.agents import public
from skill_oracle.oracle.evaluation.context import OracleContext
from skill_oracle.oracle.evaluation.request import ResolvedRequest
from skill_oracle.oracle.evaluation.resolve import resolve
from skill_oracle.oracle.tasks.task import DEFAULT_TASK, Task
from skill_oracle.oracle.trials.analysis import judge
from skill_oracle.oracle.trials.exceptions import excuse
from skill_oracle.proto.bundle import MANIFEST
from skill_oracle.proto.errors import OracleError
from skill_oracle.v1.service_pb2 import EvaluateRequest, GetTraceResponse, TrialOptions
from skill_oracle.v1.skill_pb2 import Skill, SkillFile, SkillRef
from skill_oracle.v1.trace_pb2 import Trace

# This stands in for the skill of a trace that had none. It declares nothing.
_NO_SKILL = Skill(files=[SkillFile(path=MANIFEST, content=b"---\nname: skill\ndescription: None.\n---\n")])
_UNKNOWN_TASK = (
    "No suite has this trial's task as it was then, so the findings ignore what the task allowed and planted. "
    "If the task is in a folder, name that with --suite."
)


async def add_findings(oracle_context: OracleContext, trace: Trace, response: GetTraceResponse) -> None:
    resolved, task = await _setting(oracle_context, trace)
    response.warnings.extend([] if task else [_UNKNOWN_TASK])
    name, task = task.name if task else "", task or DEFAULT_TASK
    attempt, allowance = Attempt(trace.id, trace.key), resolved.allowance(task)
    analysis = await asyncio.to_thread(judge, oracle_context.store, attempt, name, oracle_context.rules, allowance)
    excused = excuse(analysis, resolved.exceptions(task), resolved.day)
    response.findings.extend(excused.findings)
    response.warnings.extend(f"Gap: {gap.cause}" for gap in analysis.gaps)
    response.warnings.extend(sorted(f"An exception excuses {e.rule} on {e.subject}." for e in excused.exceptions_used))


async def _setting(oracle_context: OracleContext, trace: Trace) -> tuple[ResolvedRequest, Task | None]:
    """Return a request of which this trace could be a trial, and its task, if any suite still has that."""
    first = None
    for request in await asyncio.to_thread(lambda: list(_requests(oracle_context, trace))):
        # A suite may not suit the skill, and a stored request may name what the config no longer has.
        with contextlib.suppress(OracleError):
            resolved = (await resolve(oracle_context, request, keep_skills=False)).resolved
            first = first or resolved
            for task in resolved.suite.tasks:
                if trace.key.task in (task.digest, task.at(trace.key.index).digest):
                    return resolved, task
    plain = EvaluateRequest(candidate=SkillRef(skill=_NO_SKILL), options=TrialOptions(agent="runbook", suite="default"))
    return first or (await resolve(oracle_context, plain, keep_skills=False)).resolved, None


def _requests(oracle_context: OracleContext, trace: Trace) -> Iterator[EvaluateRequest]:
    """Yield the request of the newest verdict that rested on the trace, and then one for each suite."""
    store = oracle_context.store
    for verdict_id in store.verdict_ids_of(trace.key.skill):
        with contextlib.suppress(Corrupt):
            if (record := store.get_verdict(verdict_id)) and trace.id in record.trace_ids:
                yield record.request
                break
    skill = SkillRef(skill=store.get_skill(trace.key.skill) or _NO_SKILL)
    agents = public(oracle_context.agents)
    agent = next((name for name, one in agents.items() if one.digest == trace.key.agent), "runbook")
    for suite in ("", *oracle_context.suites.names):
        # Only `confirm` has the held-out tasks.
        yield EvaluateRequest(candidate=skill, policy="confirm", options=TrialOptions(agent=agent, suite=suite))
