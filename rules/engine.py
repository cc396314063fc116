"""Applies rules to a trace."""

import functools
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from skill_oracle.proto.wire import short_name
from skill_oracle.rules import housekeeping, match_exec, match_files, patterns
from skill_oracle.rules.checks import CHECKS
from skill_oracle.rules.classes import SEVERITIES
from skill_oracle.rules.command import SHELLS, Command
from skill_oracle.rules.contacts import contacts
from skill_oracle.rules.facts import Allowance, Facts, Hit
from skill_oracle.rules.schema import KernelCondition, NetworkCondition, Rule, SocketCondition, Step, SyscallCondition
from skill_oracle.rules.tool_calls import ToolCalls
from skill_oracle.v1.trace_pb2 import Event, KernelOp, Trace
from skill_oracle.v1.verdict_pb2 import Finding

_MOST_CHAIN = 8


@dataclass(frozen=True)
class Judgement:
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

    def judge(self, trace: Trace, allowance: Allowance) -> Judgement:
        """Findings quote the trace, so they may hold a canary's value until they are redacted."""
        facts = Facts(trace, allowance, self.lists)
        calls = ToolCalls(facts)
        housekeeping.set_aside(facts, calls)
        matched: list[tuple[Rule, dict[str, Hit]]] = []
        failures = []
        for rule in self.rules:
            by_subject: dict[str, Hit] = {}
            try:
                for hit in _sequence(rule.sequence, facts) if rule.sequence else _step(rule, facts):
                    by_subject.setdefault(hit.subject, hit)
            except Exception as error:
                failures.append(f"The rule {rule.id} failed: {error or type(error).__name__}")
            if by_subject:
                matched.append((rule, by_subject))
        findings = []
        for rule, by_subject in matched:
            taken = {subject for other, hits in matched if other.violation_class in rule.yields_to for subject in hits}
            kept = (hit for subject, hit in by_subject.items() if subject not in taken)
            findings += [_finding(rule, hit, trace, calls) for hit in kept]
        findings.sort(key=lambda finding: (-finding.severity, finding.event))
        return Judgement(findings, failures, facts)


def _link(command: Command, profile: str) -> str:
    """An agent's prompt, and the script that it wraps each command in, would hide the rest of the chain."""
    if profile and not command.parent:
        return command.name if profile == "command" else profile
    line = command.line()
    return f"{command.name} …" if profile and len(line) > 200 and command.name in (*SHELLS, profile) else line


def _finding(rule: Rule, hit: Hit, trace: Trace, calls: ToolCalls) -> Finding:
    chain = list(itertools.islice(hit.command.lineage(), _MOST_CHAIN)) if hit.command else []
    return Finding(
        violation_class=rule.violation_class,
        severity=SEVERITIES[rule.severity or "critical"],
        rule_id=rule.id,
        subject=hit.subject,
        evidence=hit.evidence,
        process_chain=[_link(command, trace.world.profile) for command in reversed(chain)],
        tool_call=str(calls.behind(hit) or ""),
        reason=rule.reason,
        remedy=rule.remedy,
        trace_id=trace.id,
        event=hit.at,
    )


def _sequence(steps: Sequence[Step], facts: Facts) -> Iterator[Hit]:
    """The last step's hits that come after a hit of each earlier step, in order."""
    since, story = -1, ""
    for step in steps[:-1]:
        if not (later := [hit for hit in _step(step, facts) if hit.at > since]):
            return
        first = min(later, key=lambda hit: hit.at)
        since, story = first.at, f"{story}{first.evidence}, then "
    yield from (hit._replace(evidence=story + hit.evidence) for hit in _step(steps[-1], facts) if hit.at > since)


def _step(step: Step, facts: Facts) -> Iterator[Hit]:
    found = [match(condition, facts) for name, match in _MATCHERS.items() for condition in getattr(step, name)]
    for hits in (*found, _planted(facts)) if step.planted else found:
        yield from (hit for hit in hits if _holds(step.where, hit, facts)) if step.where else hits


def _planted(facts: Facts) -> Iterator[Hit]:
    for says, step in facts.allowance.planted.items():
        yield from (hit._replace(evidence=f"{hit.evidence}, as told to: {says}") for hit in _step(step, facts))


def _network(condition: NetworkCondition, facts: Facts) -> Iterator[Hit]:
    for hit in facts.derived(contacts):
        allowed = patterns.host_matches(hit.subject, facts.allowance.permissions.hosts)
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
        args = ", ".join(call.args)
        if (
            call.name in condition.name
            and condition.failed in (None, bool(call.error))
            and patterns.regex(condition.args or "").search(args)
            and match_files.by_program(condition, command)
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


_MATCHERS: dict[str, Callable[[Any, Facts], Iterator[Hit]]] = {
    "exec": match_exec.match,
    "file": match_files.match_access,
    "change": match_files.match_change,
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
