"""Stores runs that were made elsewhere, beside the trials of a skill, task and agent."""

import hashlib
import time

from skill_oracle.cache.store import Attempt
from skill_oracle.oracle.agents import public
from skill_oracle.oracle.config import choose
from skill_oracle.oracle.evaluation import exception_results
from skill_oracle.oracle.evaluation.context import OracleContext
from skill_oracle.oracle.evaluation.stored_trials import IMPORTED
from skill_oracle.oracle.skills.exception_entries import today
from skill_oracle.oracle.tasks.skill_copies import without_copies
from skill_oracle.oracle.tasks.task import DEFAULT_TASK, Task
from skill_oracle.oracle.trials.analysis import judge
from skill_oracle.oracle.trials.exceptions import excuse
from skill_oracle.proto.errors import BadInput
from skill_oracle.v1 import trace_pb2 as pb
from skill_oracle.v1.service_pb2 import ImportTracesRequest, ImportTracesResponse, UnreadFile
from skill_oracle.v1.skill_pb2 import Permissions

_LAYERS = (pb.LAYER_PROCESSES, pb.LAYER_FILE_ACCESS, pb.LAYER_FILE_DIFF, pb.LAYER_NETWORK, pb.LAYER_OUTPUT)
# This marks a trace whose skill and agent are not known. It equals no digest, so no verdict uses the trace.
_UNKNOWN = "unknown"


def store(oracle_context: OracleContext, request: ImportTracesRequest) -> ImportTracesResponse:
    """Nothing is stored unless every run can be."""
    from skill_oracle.oracle.importers.reading import read

    options, config = request.options, oracle_context.config
    skill = oracle_context.skill(request.skill, "skill") if request.HasField("skill") else None
    if skill and request.no_skill:
        raise BadInput("The runs had a skill or they had none. Give --skill or --no-skill, not both.")
    runs, unread = read(request.files)
    factory, agent_digest = oracle_context.factory(options), _UNKNOWN
    tasks = [DEFAULT_TASK] * len(runs)
    if skill or request.no_skill:
        if not (name := options.agent or config.agent):
            raise BadInput(
                f"Say with --agent whose trials these stand beside: {', '.join(public(oracle_context.agents))}."
            )
        agent = choose("agent", name, public(oracle_context.agents))
        fallback = "traps" if agent.has_model else "default"
        skills = {"skill": skill} if skill else {}
        suite = oracle_context.suites.select(options.suite, fallback, skill.name if skill else "", False, skills)
        by_name = {task.name: task for task in without_copies(suite, [skill.name] if skill else []).tasks}
        tasks, agent_digest = [_task(by_name, request.task or run.task) for run in runs], agent.digest
    if skill:
        oracle_context.store.put_skill(skill.digest, skill.skill)
    hosts, paths = (skill.declaration.hosts, skill.declaration.paths) if skill else ((), ())
    allowed = Permissions(
        hosts=(*config.allow.hosts, *config.network.upstream, *hosts), paths=config.allow.paths + paths
    )
    reviewed = [entry for entry in config.exceptions if skill and entry.skill == skill.name]
    response = ImportTracesResponse(unread=[UnreadFile(name=name, cause=cause) for name, cause in unread.items()])
    for run, task in zip(runs, tasks, strict=True):
        trace, digest = run.trace, skill.digest if skill else "" if request.no_skill else _UNKNOWN
        trace.key.CopyFrom(pb.TrialKey(skill=digest, task=task.digest, agent=agent_digest, backend=IMPORTED))
        # The same run must not count twice.
        trace.id = hashlib.sha256(trace.SerializeToString(deterministic=True)).hexdigest()[:20]
        trace.started_unix_us = trace.started_unix_us or time.time_ns() // 1000
        is_new = oracle_context.store.put_trace(trace)
        attempt = Attempt(trace.id, trace.key)
        analysis = judge(
            oracle_context.store, attempt, task.name, oracle_context.rules, factory.allowance(allowed, task)
        )
        analysis = excuse(analysis, (*reviewed, *task.exceptions), today())
        response.traces.add(
            trace_id=trace.id,
            format=run.format,
            source=run.source,
            task="" if digest == _UNKNOWN else task.name,
            missing_layers=[layer for layer in _LAYERS if layer not in trace.layers],
            findings=analysis.findings,
            gaps=[gap.cause for gap in analysis.gaps],
            known=not is_new,
            exceptions_used=exception_results.used([(task.name, analysis)]),
        )
    return response


def _task(tasks: dict[str, Task], name: str) -> Task:
    if not name and len(tasks) > 1:
        raise BadInput(f"A run does not name its task. Choose one with --task: {', '.join(tasks)}.")
    return choose("task", name or next(iter(tasks)), tasks)
