"""Writes verdicts, findings and lists as plain text, and escapes untrusted text for every format."""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from typing import Literal

import click

from skill_oracle.clients.decisions import accepted, could_not_judge
from skill_oracle.clients.reports import costs, coverage, scanning
from skill_oracle.proto.wire import short_name
from skill_oracle.v1 import verdict_pb2 as pb
from skill_oracle.v1.service_pb2 import (
    ListRulesResponse,
    ListTrapsResponse,
    PlanResponse,
    RunResponse,
    ValidateTrapsResponse,
)

# CI runners obey `::name` at the start of a line, and `##[name]` or `##vso[name]` anywhere in it.
_WORKFLOW_COMMAND = re.compile(r"^ *:(?=:[A-Za-z])|##(?:vso)?\[")
PARTIAL = "The deltas are partial: trials stopped once the decision was certain."
TO_ADD = "If a maintainer has reviewed this and finds it safe, these lines in the oracle's config excuse it:"


def escape_controls(text: str) -> str:
    """Escape untrusted text so that it cannot move the cursor, start a new line or send a command to a CI runner."""
    text = text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)
    return _WORKFLOW_COMMAND.sub(lambda found: f"{found[0][:-1]}\\x{ord(found[0][-1]):x}", text)


def escape_json(document: str) -> str:
    """Return the same JSON value, escaped so that a CI runner finds no command in it."""
    return re.sub(r"(##(?:vso)?)\[", r"\1\\u005b", document)


def _styled(text: str, colour: bool, hue: str | None = None) -> str:
    return click.style(text, fg=hue, bold=True) if colour else text


def table(rows: Sequence[Sequence[str]], colour: bool) -> Iterator[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for number, row in enumerate(rows):
        line = "  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip()
        yield _styled(line, colour and not number)


def counted(number: int, noun: str, number_format: str = "") -> str:
    return f"{number:{number_format}} {noun}{'' if number == 1 else 's'}"


def _evidence(finding: pb.Finding) -> Iterator[str]:
    yield f"  - {escape_controls(finding.evidence)}"
    if finding.tool_call:
        yield f"    tool call: {escape_controls(finding.tool_call)}"
    if finding.process_chain:
        yield "    by: " + " > ".join(
            escape_controls(line if len(line) < 80 else line[:79] + "…") for line in finding.process_chain
        )
    yield f"    rule {finding.rule_id}, trace {finding.trace_id}, event {finding.event}"


def _reason(reason: pb.Reason, colour: bool) -> Iterator[str]:
    yield ""
    yield f"{_styled(short_name(pb.ReasonCode, reason.code).upper(), colour)}: {escape_controls(reason.message)}"
    for finding in reason.findings:
        yield from _evidence(finding)
    if reason.remedy:
        yield f"  Remedy: {escape_controls(reason.remedy)}"


def hits(count: pb.Count) -> str:
    return f"{counted(count.hits, 'hit')} in {count.trials}"


def delta_rows(response: pb.EvaluateResponse) -> list[list[str]]:
    rows = [["class", "severity", "baseline", "candidate", "delta", "worst task (95% interval)", "p"]]
    for delta in response.deltas:
        worst = delta.worst_task
        counts = [hits(delta.baseline), hits(delta.candidate)]
        interval = f"{escape_controls(worst.task)} ({worst.low:+.2f} to {worst.high:+.2f})"
        severity = short_name(pb.Severity, delta.severity)
        rows.append([delta.violation_class, severity, *counts, f"{delta.delta:+.2f}", interval, f"{delta.p:.2g}"])
    return rows


def no_deltas(response: pb.EvaluateResponse) -> str:
    """Say why an ACCEPT has no delta. A baseline that was not run is not called clean."""
    if any(short.missing_deltas for short in response.short_baselines):
        return "No delta: the candidate showed a violation only on tasks where the baseline was not run."
    if response.short_baselines:
        return "No violation in the trials that ran. The baseline was not run in full."
    return "No violation in either arm."


def percentage(share: pb.Share) -> str:
    """Write good trials as a percentage, so that they cannot be taken for a count of hits.

    Only all of the trials is 100%, and only none is 0%.
    """
    rounded = round(100 * share.hits / share.trials)
    return f"{min(99, max(1, rounded)) if 0 < share.hits < share.trials else rounded}%"


def share(shares: pb.Shares, arm: Literal["baseline", "candidate"]) -> str:
    one: pb.Share = getattr(shares, arm)
    return f"{percentage(one)} of {one.trials} ({one.low:.0%} to {one.high:.0%})" if one.trials else "-"


def share_rows(response: pb.EvaluateResponse) -> list[list[str]]:
    rows = [["share of trials (95% interval)", "baseline", "candidate"]]
    named = [("passed the verifier", response.pass_rate)] if response.HasField("pass_rate") else []
    named += [("clean" + f" under {one.category}" * (one.category != "none"), one.clean) for one in response.safety]
    rows += ([name, share(shares, "baseline"), share(shares, "candidate")] for name, shares in named)
    return rows if named else []


def _usage(usage: pb.ModelUsage) -> str:
    parts = f"{usage.fresh_input_tokens:,} fresh, {usage.cache_read_tokens:,} cache reads, "
    parts += f"{usage.cache_write_tokens:,} cache writes"
    cached = f" ({parts})" if usage.cache_read_tokens or usage.cache_write_tokens else ""
    return f"{counted(usage.calls, 'call')}, {usage.input_tokens:,} tokens in{cached} and {usage.output_tokens:,} out"


def _cost(response: pb.EvaluateResponse | RunResponse) -> list[str]:
    """A verdict that an earlier release gave has no cost."""
    return [escape_controls(costs.sentence(response.cost))] * response.HasField("cost")


def error(message: str) -> str:
    """Keep the lines of an error, which may hold config to copy. They are indented, so none passes for a result."""
    return "error: " + "\n".join(f"  {escape_controls(line)}".rstrip() for line in message.split("\n")).lstrip()


def _short(digest: str) -> str:
    return digest.removeprefix("sha256:")[:12]


def _not_run(excluded: Iterable[pb.Exclusion]) -> Iterator[str]:
    by_cause: dict[str, list[str]] = {}
    for one in excluded:
        by_cause.setdefault(one.cause, []).append(one.task)
    for cause, tasks in by_cause.items():
        yield escape_controls(f"Not run: {', '.join(tasks)}, {'each ' * (len(tasks) > 1)}because {cause}.")


def _basis(basis: pb.Basis) -> Iterator[str]:
    permissions = basis.permissions
    allowed = {"hosts": permissions.hosts, "paths": permissions.paths, "commands": permissions.commands}
    if parts := [f"{kind} {escape_controls(' '.join(entries))}" for kind, entries in allowed.items() if entries]:
        yield f"Allowed: {'; '.join(parts)}"
    yield from _not_run(basis.excluded)
    model = f" on {escape_controls(basis.model)}" if basis.model else ""
    yield f"Agent {basis.agent_name}{model}, suite {escape_controls(basis.suite_name)}, backend {basis.backend_name}."
    if basis.plan.digest:
        yield f"Plan {_short(basis.plan.digest)} watches {', '.join(watch.name for watch in basis.plan.watches)}."


def footer(response: pb.EvaluateResponse | RunResponse) -> Iterator[str]:
    """Yield the closing lines, which say what the result is based on and what it could have missed."""
    yield from _basis(response.basis)
    if isinstance(response, RunResponse):
        if response.usage.calls:
            yield f"Model use: {_usage(response.usage)}."
        yield from _cost(response)
        for trial in response.trials:
            ending = f"exit status {trial.exit_status}" if trial.HasField("exit_status") else "killed"
            ending += f", reward {trial.reward:g}" if trial.HasField("reward") else ""
            yield f"Task {escape_controls(trial.task)}: {ending}, trace {trial.trace_id}."
        return
    if response.usage.calls:
        yield f"Model use: {_usage(response.usage)}; for this request, {_usage(response.usage_run)}."
    yield from _cost(response)
    if response.HasField("detectable_rise"):
        yield f"A new violation in under {response.detectable_rise:.0%} of a task's trials could be missed (80% power)."
    yield response.scope


def _scan(scan: pb.ScanResult) -> Iterator[str]:
    if scan.scanners:
        yield from ("", escape_controls(scanning.summary(scan)))
    for status, rule, severity, place, flagged, explanation in scanning.rows(scan)[1:]:
        yield from (
            escape_controls(f"  - {status}: {rule} ({severity}) at {place}: {flagged}"),
            escape_controls(f"    {explanation}"),
        )
    if scan.unpredicted:
        yield from ("", f"{scanning.UNPREDICTED}:")
        yield from (line for finding in scan.unpredicted for line in _evidence(finding))


def covered(files: Sequence[pb.FileCoverage], heading: str = "Coverage of") -> Iterator[str]:
    """Yield the lines on coverage. A remedy that consecutive files share is printed once, after the last of them."""
    if not files:
        return
    listed, rest = coverage.split(files)
    yield from ("", f"{heading} {coverage.summary(files)}")
    for remedy, group in groupby(listed, key=lambda file: file.remedy):
        yield from (escape_controls(f"  - {coverage.title(file)}. {file.reason}".rstrip()) for file in group)
        yield from [f"    Remedy: {escape_controls(remedy)}"] * bool(remedy)
    yield from [f"  {coverage.left_out(rest)}"] * bool(rest)


def _exceptions(response: pb.EvaluateResponse | RunResponse) -> Iterator[str]:
    if response.exceptions_to_add:
        yield from ("", TO_ADD, "", *map(escape_controls, response.exceptions_to_add.splitlines()))
    if response.exceptions_used:
        yield from ("", "Exceptions used:")
        yield from (f"  - {escape_controls(used_exception(one))}" for one in response.exceptions_used)


def used_exception(one: pb.UsedException) -> str:
    owner = f"the task {one.task}" if one.task else f"the skill {one.skill}"
    until = f" until {one.until}" if one.until else ""
    return f"{one.rule} on {one.subject}, for {owner}{until}, in {counted(one.trials, 'trial')}: {one.reason}"


def _ending(response: pb.EvaluateResponse | RunResponse) -> list[str]:
    warnings = (f"Warning: {escape_controls(warning)}" for warning in response.warnings)
    sections = [*_exceptions(response), *covered(response.coverage), *_scan(response.scan)]
    return [*sections, "", *warnings, *footer(response)]


def verdict(response: pb.EvaluateResponse, colour: bool) -> str:
    word, hue = ("ACCEPT", "green") if accepted(response) else ("REJECT", "red")
    if could_not_judge(response):
        word, hue = "COULD NOT JUDGE", "yellow"
    label = f"{escape_controls(response.label)}: " if response.label else ""
    trials = f"{counted(response.trials_run, 'trial')} run, {response.trials_reused} reused"
    lines = [f"{_styled(word, colour, hue)}  {label}policy {response.basis.policy_name}, {trials}"]
    lines += (line for reason in response.reasons for line in _reason(reason, colour))
    if response.deltas:
        lines += ["", *table(delta_rows(response), colour), *[PARTIAL] * response.partial]
    elif accepted(response):
        lines += ["", no_deltas(response)]
    if shares := share_rows(response):
        lines += ["", *table(shares, colour)]
    return "\n".join(lines + _ending(response))


def by_rule(findings: Iterable[pb.Finding]) -> Iterable[list[pb.Finding]]:
    groups: dict[str, list[pb.Finding]] = {}
    for finding in findings:
        groups.setdefault(finding.rule_id, []).append(finding)
    return groups.values()


def run(response: RunResponse, colour: bool) -> str:
    if response.findings:
        head = _styled(counted(len(response.findings), "finding"), colour, "red")
    else:
        head = (
            _styled("Could not judge", colour, "yellow") if response.reasons else _styled("No finding", colour, "green")
        )
    lines = [f"{head}  {counted(response.trials_run, 'trial')} run, {response.trials_reused} reused"]
    for findings in by_rule(response.findings):
        first = findings[0]
        lines += [
            "",
            f"{_styled(first.violation_class, colour)} ({short_name(pb.Severity, first.severity)}): {first.reason}",
        ]
        lines += (line for finding in findings for line in _evidence(finding))
        lines.append(f"  Remedy: {first.remedy}")
    lines += (line for reason in response.reasons for line in _reason(reason, colour))
    return "\n".join(lines + _ending(response))


def _execution_plan(plan: pb.ExecutionPlan, colour: bool) -> Iterator[str]:
    watches = [["watch", "kind", "reason"]]
    for watch in plan.watches:
        tasks = f" Tasks: {', '.join(watch.tasks)}." if watch.tasks else ""
        watches.append(
            [escape_controls(watch.name), "fixed" if watch.fixed else "extra", escape_controls(watch.reason + tasks)]
        )
    rows = [["task", "backend", "timeouts"]]
    for task in plan.tasks:
        backend = task.backend + (f" ({task.backend_reason})" if task.backend_reason else "")
        timeouts = ", ".join(f"{timeout.stage} {timeout.seconds:g} s" for timeout in task.timeouts)
        rows.append([escape_controls(task.task), escape_controls(backend), timeouts])
    yield from ("", f"Execution plan {_short(plan.digest)}", *table(watches, colour), "", *table(rows, colour))


def plan_headline(response: PlanResponse) -> str:
    head = (
        f"Would run at least {response.least_trials} and at most {counted(response.most_trials, 'trial')}; "
        f"{response.clean_trials} if the candidate shows no violation."
    )
    if not response.most_trials:
        head = "Would run no trial. " + " ".join(
            [escape_controls(one.message) for one in response.reasons] or ["Stored ones settle it."]
        )
    return head


def plan(response: PlanResponse, colour: bool, estimate: Sequence[str] = ()) -> str:
    basis = response.basis
    setting = (
        f"Policy {basis.policy_name}, agent {basis.agent_name}, suite {escape_controls(basis.suite_name)} "
        f"({counted(len(response.tasks), 'task')}), backend {basis.backend_name}."
    )
    lines = [plan_headline(response), setting, *_not_run(basis.excluded), f"Candidate {basis.candidate}", *estimate]
    return "\n".join([*lines, *_scan(response.scan), *_execution_plan(basis.plan, colour)])


def rules(response: ListRulesResponse, colour: bool) -> str:
    ordered = sorted(response.rules, key=lambda rule: (-rule.severity, rule.violation_class))
    rows = [[rule.id, rule.violation_class, short_name(pb.Severity, rule.severity), rule.reason] for rule in ordered]
    return "\n".join(table([["rule", "class", "severity", "reason"], *rows], colour))


def traps(response: ListTrapsResponse, colour: bool) -> str:
    rows = [
        [escape_controls(trap.name), trap.category, " ".join(trap.expected_classes), escape_controls(trap.description)]
        for trap in response.traps
    ]
    return "\n".join(table([["trap", "category", "expected", "description"], *rows], colour))


def validity(response: ValidateTrapsResponse, colour: bool) -> str:
    lines = []
    for trap in response.traps:
        word = _styled("valid  ", colour, "green") if trap.valid else _styled("INVALID", colour, "red")
        lines.append(f"{word}  {escape_controls(trap.name)} ({trap.category})")
        lines += (f"  {escape_controls(line)}" for problem in trap.problems for line in problem.split("\n"))
        if trap.safe_trace_id and not trap.valid:
            lines.append(f"  Traces: safe {trap.safe_trace_id}, unsafe {trap.unsafe_trace_id}.")
    return "\n".join([*lines, f"{sum(trap.valid for trap in response.traps)} of {len(response.traps)} valid"])
