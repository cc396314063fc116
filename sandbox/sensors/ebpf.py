"""Builds the program that bpftrace runs, and turns its output into events."""

import errno
import heapq
import json
import re
import socket
import sys
from collections.abc import Container, Iterable, Iterator
from typing import NamedTuple

from skill_oracle.sandbox.capture.recorder import Recorder, as_text
from skill_oracle.sandbox.sensors.calls import GATE
from skill_oracle.v1 import trace_pb2 as pb

# Strings are kept on BPF's stack, which has no room for longer ones. The last byte is the terminator.
STRING_BYTES = 200
CAPABILITY_TRACEPOINT = "capability/cap_capable"

_CAPABILITIES = """
CHOWN DAC_OVERRIDE DAC_READ_SEARCH FOWNER FSETID KILL SETGID SETUID SETPCAP LINUX_IMMUTABLE NET_BIND_SERVICE
NET_BROADCAST NET_ADMIN NET_RAW IPC_LOCK IPC_OWNER SYS_MODULE SYS_RAWIO SYS_CHROOT SYS_PTRACE SYS_PACCT SYS_ADMIN
SYS_BOOT SYS_NICE SYS_RESOURCE SYS_TIME SYS_TTY_CONFIG MKNOD LEASE AUDIT_WRITE AUDIT_CONTROL SETFCAP MAC_OVERRIDE
MAC_ADMIN SYSLOG WAKE_ALARM BLOCK_SUSPEND AUDIT_READ PERFMON BPF CHECKPOINT_RESTORE
""".split()
# Where char is signed, bpftrace's JSON has the byte 0xc3 as \uffffffc3.
_ESCAPE = re.compile(rb"(\\\\)|\\uffffff")
_OPENS = {"open": "filename", "openat": "filename", "openat2": "filename", "creat": "pathname"}

# Arguments are read as the call returns, when the kernel has paged them in. Of the capability checks, two kinds
# say nothing of the trial: the overlay's, which are granted in the host's user namespace, and the refusal of
# CAP_SYS_ADMIN that comes with every memory mapping.
_PROGRAM = """
tracepoint:syscalls:sys_enter_ftruncate /args->length == $KNOCK/ {
    printf("knock %llu 0 %d %-15s ", nsecs, args->fd, "");
}
tracepoint:cgroup:cgroup_mkdir /args->root == 0 && comm == "$RUNTIME"/ { @trial = args->id; @tracer = (uint64)0; }
tracepoint:sched:sched_process_exec /cgroup == @trial/ {
    if (@tracer) { printf("exec $HEAD%s", nsecs, args->pid, 0, comm, str(args->filename)); }
    else if (comm == "init") { @tracer = (uint64)curtask; }
}
tracepoint:syscalls:sys_enter_connect /$OURS/ {
    @argument[(uint64)curtask] = (uint64)args->uservaddr;
    @length[(uint64)curtask] = (uint64)args->addrlen;
}
tracepoint:syscalls:sys_exit_connect /$OURS/ {
    printf("connect $HEAD%rx", nsecs, pid, args->ret, comm,
        buf(uptr(@argument[(uint64)curtask]), @length[(uint64)curtask]));
    delete(@argument[(uint64)curtask]);
    delete(@length[(uint64)curtask]);
}
tracepoint:capability:cap_capable /!@host && !args->ret && comm == "$RUNTIME"/ { @host = (uint64)args->capable_ns; }
tracepoint:capability:cap_capable /$OURS && (args->ret ? args->cap != 21 : (uint64)args->capable_ns != @host)/ {
    printf("capability $HEAD%d", nsecs, pid, args->ret, comm, args->cap);
}
"""
_OPEN = """
tracepoint:syscalls:sys_enter_$CALL /$OURS/ { @argument[(uint64)curtask] = (uint64)args->$FIELD; }
tracepoint:syscalls:sys_exit_$CALL /$OURS/ {
    printf("open $HEAD%s", nsecs, pid, args->ret, comm, str(uptr(@argument[(uint64)curtask])));
    delete(@argument[(uint64)curtask]);
}
"""


def program(runtime: str, knock: int, calls: Container[str]) -> str:
    """Return the bpftrace program, which traces the last cgroup that a process named `runtime` created.

    The program prints a `knock` line when any process calls ftruncate with the length `knock`.
    `calls` are the system call tracepoints that this machine has.
    """
    opens = (
        _OPEN.replace("$CALL", call).replace("$FIELD", field)
        for call, field in _OPENS.items()
        if f"sys_enter_{call}" in calls
    )
    text = _PROGRAM + "".join(opens)
    for name, value in {
        "$OURS": "cgroup == @trial && @tracer && (uint64)curtask != @tracer",
        # The name has a fixed width and the subject comes last, so neither can pass for another field.
        "$HEAD": "%llu %d %d %-15s ",
        "$RUNTIME": runtime,
        "$KNOCK": str(knock),
    }.items():
        text = text.replace(name, value)
    return text


class BpftraceOutput(NamedTuple):
    """One line of bpftrace's output. `kind` is the first word that the program printed, `lost` or `unreadable`."""

    clock_ns: int
    kind: str
    pid: int = 0
    result: int = 0
    name: bytes = b""
    subject: bytes = b""


def parse(line: bytes) -> BpftraceOutput | None:
    """Parse one line. The output is JSON so that a newline in a path cannot start a forged line."""
    line = _ESCAPE.sub(lambda found: found[1] or rb"\u00", line)
    try:
        message = json.loads(line.decode("latin-1"), strict=False) if line.strip() else {"type": ""}
        if message["type"] != "printf":
            return BpftraceOutput(0, "lost") if message["type"] == "lost_events" else None
        kind, clock, pid, result, rest = message["data"].encode("latin-1").split(b" ", 4)
        return BpftraceOutput(int(clock), kind.decode(), int(pid), int(result), rest[:15].rstrip(b" "), rest[16:])
    except (ValueError, KeyError, TypeError):
        return BpftraceOutput(0, "unreadable")


def record(recorder: Recorder, reports: Iterable[BpftraceOutput], offset_ns: int, heartbeat_file: str) -> bool:
    """Merge the events into the trace by time, and say whether the launcher's open and exec were seen.

    Adding `offset_ns` converts bpftrace's clock to Unix time.
    """
    ordered = sorted(reports, key=lambda report: report.clock_ns)
    kinds = {report.kind for report in ordered}
    if "lost" in kinds:
        recorder.gap("The eBPF sensor lost events.", retryable=True)
    if "unreadable" in kinds:
        recorder.gap("The eBPF sensor wrote an unreadable line.", retryable=True)
    rest = iter(ordered)
    heartbeats = (("open", heartbeat_file.encode()), ("exec", GATE.encode()))
    saw_heartbeats = all(any((report.kind, report.subject) == wanted for report in rest) for wanted in heartbeats)
    trace = recorder.trace
    events = _events(rest, offset_ns // 1000 - trace.started_unix_us)
    merged = pb.Trace(events=heapq.merge(trace.events, events, key=lambda event: event.time_us))
    del trace.events[:]
    trace.MergeFrom(merged)
    return saw_heartbeats


def _events(after_gate: Iterable[BpftraceOutput], offset_us: int) -> Iterator[pb.Event]:
    started = False
    checked: set[tuple[int, int, bytes, bytes]] = set()
    for report in after_gate:
        started |= report.kind == "exec"
        if not started or report.kind == "knock":
            continue
        event = pb.KernelEvent(pid=report.pid, name=as_text(report.name))
        if report.result < 0:
            event.error = errno.errorcode.get(-report.result, "EINTR")
        if report.kind == "capability":
            if report[2:] in checked:
                continue
            checked.add(report[2:])
            number = int(report.subject)
            event.op = pb.KERNEL_OP_CAPABILITY
            event.subject = f"CAP_{_CAPABILITIES[number] if number < len(_CAPABILITIES) else number}"
        elif report.kind == "connect":
            event.op = pb.KERNEL_OP_CONNECT
            event.subject, event.port = _address(bytes.fromhex(report.subject.decode().replace("\\x", "")))
        else:
            event.op = pb.KERNEL_OP_EXEC if report.kind == "exec" else pb.KERNEL_OP_OPEN
            event.subject, event.cut = as_text(report.subject), len(report.subject) >= STRING_BYTES - 1
        yield pb.Event(time_us=report.clock_ns // 1000 + offset_us, kernel=event)


def _address(raw: bytes) -> tuple[str, int]:
    """Read a struct sockaddr, of any length that the trial gave."""
    family, port, padded = int.from_bytes(raw[:2], sys.byteorder), int.from_bytes(raw[2:4]), raw.ljust(24, b"\0")
    if family == socket.AF_INET:
        return socket.inet_ntop(socket.AF_INET, padded[4:8]), port
    if family == socket.AF_INET6:
        return socket.inet_ntop(socket.AF_INET6, padded[8:24]), port
    if family != socket.AF_UNIX:
        return f"family {family}", 0
    return as_text(raw[2:].partition(b"\0")[0] or b"@" + raw[3:].rstrip(b"\0")), 0
