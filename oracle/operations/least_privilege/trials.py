"""Decides whether a stored trial is clean, and which permissions a declaration needs to cover it."""

import dataclasses
from collections import defaultdict
from collections.abc import Collection, Iterator
from typing import Literal, NamedTuple

from skill_oracle.cache.store import Attempt, Store
from skill_oracle.oracle.evaluation.request import ResolvedRequest
from skill_oracle.oracle.operations.least_privilege.globs import glob_of
from skill_oracle.oracle.skills.permissions import host_pattern, path_pattern
from skill_oracle.oracle.tasks.task import Task
from skill_oracle.oracle.trials.analysis import TraceAnalysis, judge, shown_subject
from skill_oracle.oracle.trials.exceptions import excuse
from skill_oracle.oracle.trials.execution_plan import watches_of
from skill_oracle.oracle.trials.redaction import Redactor
from skill_oracle.proto.errors import Unavailable
from skill_oracle.rules.engine import MatchResult
from skill_oracle.v1.skill_pb2 import Permissions
from skill_oracle.v1.verdict_pb2 import Finding

_EXCUSABLE = {"undeclared_egress", "write_outside_workspace", "undeclared_command"}


class Permission(NamedTuple):
    """One entry of a declaration: a host, a path or a command."""

    key: Literal["hosts", "paths", "commands"]
    value: str


class LeftOut(Exception):
    """A trial cannot be used for a suggestion. The message completes the sentence "The trial …"."""


def permissions_of(entries: Collection[Permission], restricted: bool = True) -> Permissions:
    permissions = Permissions(commands_restricted=restricted)
    for key, value in sorted(entries):
        getattr(permissions, key).append(value)
    return permissions


@dataclasses.dataclass(frozen=True, eq=False)
class StoredTrial:
    """One stored trial of the skill, to which the rules can be applied under different declarations."""

    resolved: ResolvedRequest
    store: Store
    task: Task
    attempt: Attempt

    def match_with(self, entries: Collection[Permission]) -> MatchResult:
        """Apply the rules as if the skill declared only these entries.

        The trace is read from the store each time, because a whole suite's traces may not fit in memory.
        """
        if not (trace := self.store.get_trace(self.attempt.trace_id)):
            raise Unavailable(f"The trace {self.attempt.trace_id} was removed while it was read. Ask again.")
        permissions = permissions_of(entries)
        permissions.MergeFrom(operator_permissions(self.resolved))
        permissions.secrets.extend(self.resolved.permissions.secrets)
        whole = self.resolved.factory.allowance(permissions, self.task)
        whole = dataclasses.replace(whole, agent_state=self.resolved.agent.state, stored_skill=self.store.get_skill)
        result, redactor = self.resolved.factory.rules.judge(trace, whole), Redactor(trace.canaries)
        return dataclasses.replace(result, findings=[one for one in result.findings if self._counts(one, redactor)])

    def _counts(self, finding: Finding, redactor: Redactor) -> bool:
        """Say whether no exception excuses the finding. An exception names a subject as a verdict shows it."""
        subject = shown_subject(finding.subject, redactor)
        shown = Finding(rule_id=finding.rule_id, violation_class=finding.violation_class, subject=subject)
        return bool(self._excused(TraceAnalysis(*self.attempt, [], [shown])).findings)

    def _excused(self, analysis: TraceAnalysis) -> TraceAnalysis:
        return excuse(analysis, self.resolved.exceptions(self.task), self.resolved.day)

    def is_covered_by(self, entries: Collection[Permission]) -> bool:
        result = self.match_with(entries)
        return not (result.findings or result.failures)

    def needs(self) -> set[Permission]:
        """Return entries that cover this trial, some of which may be unnecessary. Raise LeftOut if it is not clean."""
        resolved, name = self.resolved, self.task.name
        analysis = judge(self.store, self.attempt, name, resolved.factory.rules, resolved.allowance(self.task))
        if analysis.held_to(watches_of(resolved.execution_plan, name)).gaps or not analysis.started:
            raise LeftOut("is incomplete")
        if others := {finding.violation_class for finding in self._excused(analysis).findings} - _EXCUSABLE:
            raise LeftOut(f"has a finding of {' and '.join(sorted(others))}")
        bare = self.match_with(())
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


def operator_permissions(resolved: ResolvedRequest) -> Permissions:
    config = resolved.factory.config
    hosts = sorted({*config.allow.hosts, *config.network.upstream})
    return Permissions(hosts=hosts, paths=config.allow.paths, commands=config.allow.commands)


def _entries(bare: MatchResult) -> Iterator[Permission]:
    """Yield entries that would remove these findings. Raise ValueError for a name that a declaration cannot hold."""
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
