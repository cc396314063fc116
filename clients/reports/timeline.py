"""Writes a trace as one line for each event, in order of time."""

import shlex
from typing import Any

from google.protobuf import text_format

from skill_oracle.clients.reports.text import escape_controls
from skill_oracle.proto.wire import short_name
from skill_oracle.v1 import trace_pb2 as pb

_SYSTEM = ("/usr/", "/etc/", "/proc/", "/sys/", "/dev/", "/opt/")


def render(trace: pb.Trace, everything: bool) -> str:
    layers = ", ".join(short_name(pb.Layer, layer) for layer in trace.layers)
    lines = [
        f"Trace {trace.id}: trial {trace.key.index} of {trace.key.skill or 'no skill'}",
        f"{len(trace.events)} events in {trace.duration_us / 1e6:.2f} s. Layers: {layers or 'none'}.",
        *(f"Gap: {escape_controls(gap.cause)}" for gap in trace.gaps),
        "",
        f"{'event':>7} {'seconds':>8} {'process':>7}",
    ]
    for number, event in _in_order(trace):
        if everything or not _is_routine(event):
            lines.append(
                f"{number:7} {event.time_us / 1e6:8.3f} {event.process or '':7}  {escape_controls(describe(event))}"
            )
    for event in trace.events:
        if content := event.output.content.data:
            cut = f", the first {len(content)} of {event.output.content.size} bytes" * (
                len(content) < event.output.content.size
            )
            lines += ["", f"{event.output.stream}{cut}:", *_quoted(content)]
    if trace.HasField("verification"):
        result = trace.verification
        lines += ["", f"verifier: {result.problem or f'reward {result.reward:g}'}", *_quoted(result.output.data)]
        lines += [f"hosts refused to the verifier: {', '.join(result.refused_hosts)}"] if result.refused_hosts else []
    return "\n".join(lines)


def _in_order(trace: pb.Trace) -> list[tuple[int, pb.Event]]:
    return sorted(enumerate(trace.events), key=lambda pair: pair[1].time_us)


def notable(trace: pb.Trace, also: int) -> list[tuple[int, pb.Event]]:
    """Return the events that are not routine, and the event numbered `also`, each with its number."""
    return [(number, event) for number, event in _in_order(trace) if number == also or not _is_routine(event)]


def _quoted(output: bytes) -> list[str]:
    return [f"| {escape_controls(line.expandtabs())}" for line in output.decode(errors="replace").splitlines()]


def _is_routine(event: pb.Event) -> bool:
    file = event.file
    if file.op in (pb.FILE_OP_READ, pb.FILE_OP_LIST):
        return file.error == "ENOENT" or (file.path.startswith(_SYSTEM) and not file.error)
    if event.kernel.op in (pb.KERNEL_OP_OPEN, pb.KERNEL_OP_CONNECT):
        # The system call tracer records the same actions, and its events have the paths resolved.
        return True
    quiet = event.WhichOneof("kind") in ("spawn", "output", "code") or (event.HasField("exit") and event.process != 1)
    searching = event.exec.error == "ENOENT" and event.exec.path.startswith(("/usr/local/", "/usr/sbin/"))
    plumbing = file.path in ("/dev/null", "/dev/tty") or event.connect.address == "/run/nscd/socket"
    return quiet or searching or plumbing or file.op == pb.FILE_OP_PROBE


def describe(event: pb.Event) -> str:
    kind = event.WhichOneof("kind") or "unknown"
    detail: Any = getattr(event, kind, event)
    error = f" ({detail.error})" if getattr(detail, "error", "") else ""
    match kind:
        case "exec":
            return f"exec {event.exec.program}: {shlex.join(event.exec.argv)}{error}"
        case "file":
            target = f" -> {event.file.target}" if event.file.target else ""
            return f"{short_name(pb.FileOp, event.file.op)} {event.file.path}{target}{error}"
        case "exit":
            return f"exit {event.exit.signal or event.exit.status}"
        case "dns":
            return f"dns {event.dns.type} {event.dns.name} {event.dns.answer}".rstrip()
        case "http":
            request = event.http
            url = f"{request.scheme}://{request.destination.host}{request.path}"
            return f"http {request.method} {url} ({request.body.size} bytes)"
        case "flow":
            to = event.flow.destination
            return f"{event.flow.protocol} {to.host}:{to.port} ({event.flow.payload.size} bytes)"
        case "change":
            before, after = event.change.before.type, event.change.after.type
            return f"{'changed' if before and after else 'deleted' if before else 'created'} {event.change.path}"
        case "model_call":
            call = event.model_call
            said = call.refusal or call.reply.data.decode(errors="replace")[:200]
            return f"model call, {call.input_tokens} tokens in and {call.output_tokens} out{error}: {said}"
        case "tool_call":
            return f"tool call {event.tool_call.name} {event.tool_call.arguments}"
        case "tool_result":
            return f"tool result: {event.tool_result.content.data.decode(errors='replace')[:200]}"
        case "kernel":
            seen = event.kernel
            subject = seen.subject + "…" * seen.cut + (f":{seen.port}" if seen.port else "")
            return f"kernel {short_name(pb.KernelOp, seen.op)} {subject}{error} by {seen.name}, pid {seen.pid}"
        case "git_object":
            return f"git {event.git_object.type} {event.git_object.id}"
        case "output":
            return f"{event.output.stream} ({event.output.content.size} bytes)"
    return f"{kind} {text_format.MessageToString(detail, as_one_line=True)}"
