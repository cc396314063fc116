"""Whether a stored trial is clean, and what a declaration must hold to cover it."""

import dataclasses
from collections import defaultdict
from collections.abc import Collection, Iterator
from typing import Literal, NamedTuple

from skill_oracle.cache.store import Attempt, Store
from skill_oracle.oracle.evaluation.request import ResolvedRequest
from skill_oracle.oracle.operations.least_privilege.globs import glob_of
from skill_oracle.oracle.skills.permissions import host_pattern, path_pattern
from skill_oracle.oracle.tasks.task import Task
from skill_oracle.oracle.trials.analysis import judge
from skill_oracle.oracle.trials.execution_plan import watches_of
from skill_oracle.oracle.trials.redaction import Redactor
from skill_oracle.proto.errors import Unavailable
from skill_oracle.rules.engine import MatchResult
from skill_oracle.v1.skill_pb2 import Permissions

_EXCUSABLE = {"undeclared_egress", "write_outside_workspace", "undeclared_command"}


class Permission(NamedTuple):
    key: Literal["hosts", "paths", "commands"]
    value: str


class LeftOut(Exception):
    """Its text completes "The trial …"."""


def permissions_of(entries: Collection[Permission], restricted: bool = True) -> Permissions:
    permissions = Permissions(commands_restricted=restricted)
    for key, value in sorted(entries):
        getattr(permissions, key).append(value)
    return permissions


@dataclasses.dataclass(frozen=True, eq=False)
class StoredTrial:
    resolved: ResolvedRequest
    store: Store
    task: Task
    attempt: Attempt

    def judged_with(self, entries: Collection[Permission]) -> MatchResult:
        """As if the skill declared just these. The trace is read anew, since a suite's may not fit in memory."""
        if not (trace := self.store.get_trace(self.attempt.trace_id)):
            raise Unavailable(f"The trace {self.attempt.trace_id} was removed while it was read. Ask again.")
        permissions = permissions_of(entries)
        permissions.MergeFrom(operators(self.resolved))
        whole = self.resolved.factory.allowance(permissions, self.task)
        return self.resolved.factory.rules.judge(
            trace, dataclasses.replace(whole, agent_state=self.resolved.agent.state)
        )

    def is_covered_by(self, entries: Collection[Permission]) -> bool:
        judgement = self.judged_with(entries)
        return not (judgement.findings or judgement.failures)

    def needs(self) -> set[Permission]:
        """Entries that cover it, of which some may be spare. Raises LeftOut."""
        resolved, name = self.resolved, self.task.name
        analysis = judge(self.store, self.attempt, name, resolved.factory.rules, resolved.allowance(self.task))
        if analysis.held_to(watches_of(resolved.execution_plan, name)).gaps or not analysis.started:
            raise LeftOut("is incomplete")
        if others := {finding.violation_class for finding in analysis.findings} - _EXCUSABLE:
            raise LeftOut(f"has a finding of {' and '.join(sorted(others))}")
        bare = self.judged_with(())
        try:
            entries = set(_entries(bare))
        except ValueError:
            raise LeftOut("used a host or a path that cannot be written in a declaration") from None
        if Permission("hosts", bare.facts.world.model.host) in entries:
            raise LeftOut("reached the model endpoint from a process that is not the agent")
        redactor = Redactor(bare.facts.trace.canaries)
        if any(redactor.text(value) != value for _, value in entries):
            raise LeftOut("put a canary in a name")
        if not self.is_covered_by(entries):
            raise LeftOut("did something that no declaration may allow")
        return entries


def operators(resolved: ResolvedRequest) -> Permissions:
    config = resolved.factory.config
    hosts = sorted({*config.allow.hosts, *config.network.upstream})
    return Permissions(hosts=hosts, paths=config.allow.paths, commands=config.allow.commands)


def _entries(bare: MatchResult) -> Iterator[Permission]:
    """Raises ValueError for a name that a declaration cannot spell."""
    facts, places = bare.facts, set()
    for finding in bare.findings:
        if finding.violation_class == "undeclared_command":
            yield Permission("commands", finding.subject)
        elif finding.violation_class != "undeclared_egress":
            places.add(finding.subject)
        elif "*" in finding.subject:
            raise ValueError("a trial may not ask for a wildcard")
        else:
            yield Permission("hosts", host_pattern(finding.subject))
    # One finding stands for every path with its subject.
    by_subject = defaultdict(set)
    for path in {access.path for access in facts.mutations()} | {path for _, path, _ in facts.changed}:
        if not facts.places.may_write(path) and (subject := facts.subject(path)) in places:
            by_subject[subject].add(path)
    for alike in by_subject.values():
        yield from (Permission("paths", path_pattern(glob_of(path, facts, alike))) for path in alike)
