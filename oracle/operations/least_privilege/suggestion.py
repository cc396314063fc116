"""Joins the permissions that a skill's clean trials need, and drops each one that the others make unnecessary."""

import asyncio
import posixpath
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping

from skill_oracle.cache.store import Store
from skill_oracle.oracle.evaluation.context import OracleContext
from skill_oracle.oracle.evaluation.request import ResolvedRequest
from skill_oracle.oracle.evaluation.resolve import resolve
from skill_oracle.oracle.operations.least_privilege import usage
from skill_oracle.oracle.operations.least_privilege.trials import (
    LeftOut,
    Permission,
    StoredTrial,
    operator_permissions,
    permissions_of,
)
from skill_oracle.oracle.trials.redaction import Redactor
from skill_oracle.proto.errors import BadInput
from skill_oracle.rules.schema.patterns import host_matches
from skill_oracle.v1.service_pb2 import EvaluateRequest, SuggestPermissionsRequest, SuggestPermissionsResponse

# If one folder has more entries than this, they are replaced by `FOLDER/*`.
_MOST_IN_A_FOLDER = 32
_PROTECTED = ("credential_files", "startup_files", "agent_settings")


async def suggest_from_stored(
    oracle_context: OracleContext, request: SuggestPermissionsRequest
) -> SuggestPermissionsResponse:
    """With no agent chosen, read the trials that the gate makes. If there are none, read the entrypoint's alone."""
    asked = EvaluateRequest(candidate=request.skill, options=request.options, fall_back_to_runbook=True)
    resolved, store = (await resolve(oracle_context, asked, keep_skills=False)).resolved, oracle_context.store
    if resolved.candidate.declaration.entrypoint and not await asyncio.to_thread(any, _stored(resolved, store)):
        asked.fall_back_to_runbook = False
        resolved = (await resolve(oracle_context, asked, keep_skills=False)).resolved
    return await asyncio.to_thread(suggest, resolved, store)


def suggest(resolved: ResolvedRequest, store: Store) -> SuggestPermissionsResponse:
    needs, left_out = {}, defaultdict(list)
    for trial in _stored(resolved, store):
        try:
            needs[trial] = trial.needs()
        except LeftOut as cause:
            left_out[str(cause)].append(trial.attempt.trace_id)
    if not needs:
        raise BadInput(_nothing_clean(resolved, left_out))
    covered = {trial.task.name for trial in needs}
    entries = _smallest(needs)
    response = SuggestPermissionsResponse(
        suggested=permissions_of(entries),
        operator=operator_permissions(resolved),
        clean_trials=len(needs),
        tasks_not_covered=[task.name for task in resolved.suite.tasks if task.name not in covered],
        protected_paths=[glob for name in _PROTECTED for glob in resolved.factory.rules.lists[name] if glob[0] in "~/"],
    )
    for said, ids in sorted(left_out.items()):
        response.left_out.add(cause=said, trials=len(ids), trace_id=ids[0])
    unused, connections = set(_declared(resolved)), set()
    for trial in needs:
        facts = trial.match_with(entries).facts
        unused -= set(usage.used(unused, facts))
        hide = Redactor(facts.trace.canaries).text
        connections |= {(hide(host), port, hide(program)) for host, port, program in usage.connections(facts)}
    response.unused.CopyFrom(permissions_of(unused, resolved.candidate.declaration.commands is not None))
    for host, port, program in sorted(connections):
        if host_matches(host, [*response.suggested.hosts, *response.operator.hosts]):
            response.connections.add(host=host, port=port, program=program)
    return response


def _stored(resolved: ResolvedRequest, store: Store) -> Iterator[StoredTrial]:
    for task in resolved.suite.tasks:
        key = resolved.key("candidate", task, 0)
        yield from (StoredTrial(resolved, store, task, one) for one in store.attempts(key.skill, key.task, key.agent))


def _declared(resolved: ResolvedRequest) -> Iterator[Permission]:
    declaration = resolved.candidate.declaration
    yield from (Permission("hosts", host) for host in declaration.hosts)
    yield from (Permission("paths", path) for path in declaration.paths)
    yield from (Permission("commands", name) for name in declaration.commands or ())


def _smallest(needs: Mapping[StoredTrial, set[Permission]]) -> set[Permission]:
    entries = set().union(*needs.values())
    per_folder = Counter(posixpath.dirname(value) for key, value in entries if key == "paths" and "**" not in value)
    for folder in (folder for folder, count in per_folder.items() if count > _MOST_IN_A_FOLDER):
        entries -= {
            e for e in entries if e.key == "paths" and "**" not in e.value and posixpath.dirname(e.value) == folder
        }
        entries.add(Permission("paths", posixpath.join(folder, "*")))
    # Wider entries are dropped first, so that where either of two entries would do, the narrower one stays.
    for entry in sorted(entries, key=lambda entry: (-entry.value.count("*"), -entry.value.count("?"), entry)):
        likeliest_first = sorted(needs, key=lambda trial: entry not in needs[trial])
        if all(trial.is_covered_by(entries - {entry}) for trial in likeliest_first):
            entries.remove(entry)
    return entries


def _nothing_clean(resolved: ResolvedRequest, left_out: Mapping[str, list[str]]) -> str:
    agent = "no model" if resolved.agent.internal else f"the agent {resolved.agent.name}"
    which = f"this version of {resolved.candidate.name}, with {agent} and the suite {resolved.suite.name}"
    if not left_out:
        return f"No trial is stored for {which}. Run one with `skill-oracle run`, with the same options."
    causes = (f"{len(ids)} left out: the trial {cause} (trace {ids[0]})." for cause, ids in sorted(left_out.items()))
    return "\n".join([f"No stored trial is clean for {which}. Fix what `skill-oracle run` reports.", *causes])
