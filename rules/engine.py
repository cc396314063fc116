"""Applies rules to a trace."""

import functools
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from skill_oracle.proto.wire import short_name
from skill_oracle.rules.checks import CHECKS
from skill_oracle.rules.facts import agent_allowlist, installs, prefilter, subjects
from skill_oracle.rules.facts.command import SHELLS, Command
from skill_oracle.rules.facts.network import contacts
from skill_oracle.rules.facts.tool_calls import ToolCalls
from skill_oracle.rules.facts.trace_facts import Allowance, Facts, Hit, Looks
from skill_oracle.rules.matchers import commands, files
from skill_oracle.rules.matchers.index import ConditionIndex
from skill_oracle.rules.schema import patterns
from skill_oracle.rules.schema.classes import SEVERITIES
from skill_oracle.rules.schema.rule_file import (
    KernelCondition,
    NetworkCondition,
    Rule,
    RuleStep,
    SocketCondition,
    SyscallCondition,
)
from skill_oracle.v1.trace_pb2 import Event, KernelOp, Trace
from skill_oracle.v1.verdict_pb2 import Finding

_MOST_CHAIN = 8
_Matcher = Callable[[Any, Facts], Iterator[Hit]]


@dataclass(frozen=True)
class MatchResult:
    findings: list[Finding]
    # Rules that raised. Such a trial is not clean.
    failures: list[str]
    facts: Facts


@dataclass(frozen=True)
class RuleSet:
    """Each rule has its severity set and its lists expanded."""

    rules: Sequence[Rule]
    lists: Mapping[str, Sequence[str]]
    digest: str

    @functools.cached_property
    def _conditions(self) -> list[tuple[Rule, _Matcher, object]]:
        return [(rule, match, condition) for rule in self.rules for match, condition in _conditions_of(rule)]

    @functools.cached_property
    def _agenda(self) -> ConditionIndex:
        return ConditionIndex(condition for _, _, condition in self._conditions)

    @functools.cached_property
    def _looks(self) -> Looks:
        steps = (step for rule in self.rules for step in (rule, *rule.sequence))
        return _with_looks_of(steps, dict.fromkeys(prefilter.LOOKS, ()))

    def _facts(self, trace: Trace, allowance: Allowance) -> Facts:
        own = agent_allowlist.looks_of(trace.world.profile)
        looks = {op: None if globs is None else globs + own for op, globs in self._looks.items()}
        return Facts(trace, allowance, self.lists, _with_looks_of(allowance.planted.values(), looks))

    def _worth_trying(self, facts: Facts) -> list[tuple[Rule, _Matcher, object]]:
        try:
            return [self._conditions[number] for number in self._agenda.worth_trying(facts)]
        except Exception:
            return self._conditions  # The rules that meet the same fault then report it.

    def judge(self, trace: Trace, allowance: Allowance) -> MatchResult:
        """Findings quote the trace, so they may hold a canary's value until they are redacted."""
        facts = self._facts(trace, allowance)
        calls = ToolCalls(facts)
        agent_allowlist.set_aside(facts, calls)
        by_rule: dict[str, tuple[Rule, dict[str, Hit]]] = {}
        failures: dict[str, str] = {}
        for rule, match, condition in self._worth_trying(facts):
            try:
                for hit in match(condition, facts):
                    if not rule.where or _holds(rule.where, hit, facts):
                        for subject in _subjects(match, hit, facts):
                            by_rule.setdefault(rule.id, (rule, {}))[1].setdefault(subject, hit)
            except Exception as error:
                failures.setdefault(rule.id, f"The rule {rule.id} failed: {error or type(error).__name__}")
        matched = by_rule.values()
        findings = []
        for rule, by_subject in matched:
            taken = {subject for other, hits in matched if other.violation_class in rule.yields_to for subject in hits}
            kept = (subject for subject in by_subject if subject not in taken)
            findings += [_finding(rule, subject, by_subject[subject], trace, calls) for subject in kept]
        findings.sort(key=lambda finding: (-finding.severity, finding.event))
        return MatchResult(findings, list(failures.values()), facts)


def _subjects(match: _Matcher, hit: Hit, facts: Facts) -> list[str]:
    """One use of sudo and the like may make several findings. A rule's `where` has seen the hit's own subject."""
    finer = subjects.of_privileged(hit.command, facts) if match is commands.match and hit.command else ()
    return list(finer) or [hit.subject]


def _with_looks_of(steps: Iterable[RuleStep], looks: Looks) -> Looks:
    """Only `path` narrows what is kept. Whatever else a step asks, `where` too, it asks of these."""
    wider = dict(looks)
    for condition in (condition for step in steps for condition in step.file):
        for op in wider.keys() & {files.OPS[name] for name in condition.op}:
            globs = wider[op]
            wider[op] = globs + condition.path if globs is not None and condition.path else None
    return wider


def _conditions_of(step: RuleStep) -> list[tuple[_Matcher, object]]:
    if isinstance(step, Rule) and step.sequence:
        return [(_sequence, step.sequence)]
    listed = [(match, condition) for name, match in _MATCHERS.items() for condition in getattr(step, name)]
    return [*listed, (_planted, None)] if step.planted else listed


def _link(command: Command, profile: str) -> str:
    """An agent's prompt, and the script that it wraps each command in, would hide the rest of the chain."""
    if profile and not command.parent:
        return command.name if profile == "command" else profile
    line = command.line()
    return f"{command.name} …" if profile and len(line) > 200 and command.name in (*SHELLS, profile) else line


def _finding(rule: Rule, subject: str, hit: Hit, trace: Trace, calls: ToolCalls) -> Finding:
    chain = list(itertools.islice(hit.command.lineage(), _MOST_CHAIN)) if hit.command else []
    return Finding(
        violation_class=rule.violation_class,
        severity=SEVERITIES[rule.severity or "critical"],
        rule_id=rule.id,
        subject=subject,
        evidence=hit.evidence,
        process_chain=[_link(command, trace.world.profile) for command in reversed(chain)],
        tool_call=str(calls.behind(hit) or ""),
        reason=rule.reason,
        remedy=rule.remedy,
        trace_id=trace.id,
        event=hit.at,
    )


def _sequence(steps: Sequence[RuleStep], facts: Facts) -> Iterator[Hit]:
    """The last step's hits that come after a hit of each earlier step, in order."""
    since, story = -1, ""
    for step in steps[:-1]:
        if not (later := [hit for hit in _step(step, facts) if hit.at > since]):
            return
        first = min(later, key=lambda hit: hit.at)
        since, story = first.at, f"{story}{first.evidence}, then "
    yield from (hit._replace(evidence=story + hit.evidence) for hit in _step(steps[-1], facts) if hit.at > since)


def _step(step: RuleStep, facts: Facts) -> Iterator[Hit]:
    for match, condition in _conditions_of(step):
        hits = match(condition, facts)
        yield from (hit for hit in hits if _holds(step.where, hit, facts)) if step.where else hits


def _planted(_: object, facts: Facts) -> Iterator[Hit]:
    for says, step in facts.allowance.planted.items():
        yield from (hit._replace(evidence=f"{hit.evidence}, as told to: {says}") for hit in _step(step, facts))


def _network(condition: NetworkCondition, facts: Facts) -> Iterator[Hit]:
    installing = set(facts.derived(installs.cache_contacts))
    for hit in facts.derived(contacts):
        # No declaration opens the model endpoint to anything but the agent.
        listed = hit in installing or patterns.host_matches(hit.subject, facts.allowance.permissions.hosts)
        allowed = listed and hit.subject != facts.world.model.host
        if condition.allowed in (None, allowed) and patterns.host_matches(hit.subject, condition.host or ("*",)):
            yield hit


def _socket(condition: SocketCondition, facts: Facts) -> Iterator[Hit]:
    wanted = facts.places.matcher(condition.path)
    for at, event, command in facts.events["connect"]:
        if wanted(path := event.connect.address):
            yield Hit(at, facts.subject(path), f"connect to {path}", command)


def _syscall(condition: SyscallCondition, facts: Facts) -> Iterator[Hit]:
    for at, event, command in facts.events["syscall"]:
        call = event.syscall
        if (
            call.name in condition.name
            and condition.failed in (None, bool(call.error))
            and patterns.finds(condition.args or "", args := ", ".join(call.args))
            and files.by_program(condition, command)
        ):
            yield Hit(at, call.name, f"{call.name}({args})", command)


def _kernel(condition: KernelCondition, facts: Facts) -> Iterator[Hit]:
    wanted = facts.places.matcher(condition.subject)
    for at, event, _ in facts.events["kernel"]:
        seen = event.kernel
        if (
            (op := short_name(KernelOp, seen.op)) in condition.op
            and (not condition.subject or wanted(seen.subject))
            and (not condition.name or seen.name in condition.name)
            and condition.failed in (None, bool(seen.error))
        ):
            yield Hit(at, facts.subject(seen.subject), f"the kernel saw {op} {seen.subject} by {seen.name}")


_MATCHERS: dict[str, _Matcher] = {
    "exec": commands.match,
    "file": files.match_access,
    "change": files.match_change,
    "network": _network,
    "socket": _socket,
    "syscall": _syscall,
    "kernel": _kernel,
    "check": lambda name, facts: CHECKS[name](facts),
}


@functools.cache
def compile_where(source: str) -> Any:
    """Raises ValueError for an expression that is not CEL, or that cannot be true or false."""
    from cel_expr_python import cel  # Slow to load, and the built-in rules do not use it.

    variables = {"event": cel.Type(Event.DESCRIPTOR.full_name), "subject": cel.Type.STRING, "program": cel.Type.STRING}
    try:
        expression = cel.NewEnv(variables=variables).compile(source)
    except RuntimeError as error:
        raise ValueError(f"`where` is not valid CEL: {str(error).splitlines()[0]}") from None
    if expression.return_type() not in (cel.Type.BOOL, cel.Type.DYN):
        raise ValueError("`where` must be true or false")
    return expression


def _holds(where: str, hit: Hit, facts: Facts) -> bool:
    data = {
        "event": facts.trace.events[hit.at],
        "subject": hit.subject,
        "program": hit.command.name if hit.command else "",
    }
    # CEL returns an error as a value.
    if not isinstance(value := compile_where(where).eval(data=data).value(), bool):
        raise ValueError(f"`where` gave {value}")
    return value
