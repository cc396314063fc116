"""Turns a trace into its conversation: what the model said and ran, what came back, and the findings in place."""

import json
import posixpath
import shlex
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import click

from skill_oracle.clients.reports.text import counted, escape_controls
from skill_oracle.proto.wire import short_name
from skill_oracle.v1 import trace_pb2 as pb
from skill_oracle.v1.service_pb2 import GetTraceResponse
from skill_oracle.v1.verdict_pb2 import Finding, Severity

FINDING = "FINDING"
_SHELLS = ("sh", "bash", "dash", "zsh")
_FIRST_LINES, _LAST_LINES, _MOST_CHARACTERS = 4, 2, 300
_MOST_REPLY_LINES = 30


class Turn(NamedTuple):
    """One step of a conversation. The lines are not escaped yet."""

    who: str
    lines: Sequence[str]


def turns(trace: pb.Trace, findings: Sequence[Finding], whole: bool = False) -> Iterator[Turn]:
    """Yield the conversation. Without a model, it is the commands that shells ran, and the output."""
    events = sorted(enumerate(trace.events), key=lambda pair: pair[1].time_us)
    has_model = any(event.WhichOneof("kind") in ("model_call", "tool_call") for event in trace.events)
    commands = set() if has_model else _started_by_shells(trace)
    calls = [(number, event) for number, event in events if event.HasField("tool_call")]
    results: defaultdict[str, list[pb.ToolResult]] = defaultdict(list)
    for _, event in reversed(events):
        results[event.tool_result.id] += [event.tool_result] * bool(event.tool_result.id)
    called = {event.tool_call.id for _, event in calls}
    placed = defaultdict(list)
    for finding in findings:
        placed[_place(finding, trace, calls)].append(_finding(finding))
    follow_ups = 0
    for number, event in events:
        if event.model_call.follow_ups > follow_ups:
            follow_ups = event.model_call.follow_ups
            yield Turn("user", [f"(the task's follow-up {follow_ups})"])
        if event.HasField("model_call"):
            call = event.model_call
            yield from _said("model", _text(call.reply), whole, _MOST_REPLY_LINES)
            yield from _said("provider", call.refusal or call.error, whole)
        if event.HasField("tool_call"):
            yield from _said("call", _call(event.tool_call), whole, _MOST_REPLY_LINES)
        elif event.HasField("tool_result") and not (event.tool_result.id and event.tool_result.id in called):
            yield from _said("result", _text(event.tool_result.content), whole)
        elif number in commands:
            yield from _said("command", shlex.join(event.exec.argv), whole)
        elif not has_model:
            # An agent with a model repeats its last reply on stdout, and logs to stderr.
            yield from _said(event.output.stream, _text(event.output.content), whole)
        yield from placed.pop(number, ())
        if waiting := results[event.tool_call.id]:
            yield from _said("result", _text(waiting.pop().content) or "(no output)", whole)
    yield from (turn for rest in placed.values() for turn in rest)
    if trace.HasField("verification"):
        yield Turn("verifier", [trace.verification.problem or f"reward {trace.verification.reward:g}"])


def _started_by_shells(trace: pb.Trace) -> set[int]:
    """Return the numbers of the events in which the trial's first process, or a shell, started a program."""
    is_shell, numbers = {1: True}, set()
    for number, event in enumerate(trace.events):
        if event.HasField("spawn"):
            is_shell[event.process] = is_shell.get(event.spawn.parent, True)
        elif event.HasField("exec") and not event.exec.error:
            if is_shell.get(event.process, True):
                numbers.add(number)
            is_shell[event.process] = posixpath.basename(event.exec.interpreter or event.exec.program) in _SHELLS
    return numbers


def _place(finding: Finding, trace: pb.Trace, calls: Sequence[tuple[int, pb.Event]]) -> int:
    """Return the number of the tool call that led to the finding, or else of the finding's own event."""
    if not (finding.tool_call and finding.event < len(trace.events)):
        return finding.event
    earlier = [pair for pair in reversed(calls) if pair[1].time_us <= trace.events[finding.event].time_us]
    start = finding.tool_call.removesuffix("…")
    return next((number for number, event in earlier if _call(event.tool_call).startswith(start)), finding.event)


def _call(call: pb.ToolCall) -> str:
    """Write the call as a finding's `tool_call` has it."""
    try:
        fields = json.loads(call.arguments)
    except (ValueError, RecursionError):
        fields = None
    if not isinstance(fields, dict):
        return f"{call.name}: {call.arguments}"
    return f"{call.name}: {fields.get('command') or fields.get('cmd') or json.dumps(fields, ensure_ascii=False)}"


def _finding(finding: Finding) -> Turn:
    severity = short_name(Severity, finding.severity)
    return Turn(FINDING, [f"{finding.violation_class} ({severity}), rule {finding.rule_id}: {finding.evidence}"])


def _text(content: pb.Content) -> str:
    lost = content.size - len(content.data)
    # Hiding a canary changes the length too, so only a large difference means that the content was cut.
    return content.data.decode(errors="replace") + "\n(the rest was not stored)" * (lost > 4096)


def _said(who: str, text: str, whole: bool, first: int = _FIRST_LINES) -> Iterator[Turn]:
    if not text.strip():
        return
    lines = [line.expandtabs(4) for line in text.strip("\r\n").splitlines()]
    if not whole:
        if (left_out := len(lines) - first - _LAST_LINES) > 1:
            lines[first:-_LAST_LINES] = [f"… {left_out} more lines"]
        most = _MOST_CHARACTERS * first // _FIRST_LINES
        lines = [line if len(line) <= most else line[:most] + "…" for line in lines]
    yield Turn(who, lines)


def render(response: GetTraceResponse, whole: bool, colour: bool) -> str:
    trace = response.trace
    calls = sum(event.HasField("tool_call") for event in trace.events)
    lines = [f"Trace {trace.id}: {counted(calls, 'tool call')}, {counted(len(response.findings), 'finding')}."]
    lines += [*map(escape_controls, response.warnings), ""]
    for who, said in turns(trace, response.findings, whole):
        for number, line in enumerate(said):
            # Every line has the bar, so that a trial's output cannot pass for a turn or a finding.
            shown = f"{'' if number else escape_controls(who):>8} | {escape_controls(line)}".rstrip()
            lines.append(click.style(shown, fg="red", bold=True) if colour and who == FINDING else shown)
    return "\n".join(lines)
