"""Makes a trace from a spool, and does the scans that the trial's end would have done."""

from collections import defaultdict
from typing import NamedTuple

from skill_oracle.sandbox.capture.recorder import Recorder, trimmed
from skill_oracle.sandbox.capture.spool import RecordKind, Spool, SpoolRecord
from skill_oracle.v1 import trace_pb2 as pb

INTERRUPTED = "The process that ran the trial was lost. The trace holds what was recorded until then."


class Recovery(NamedTuple):
    """What a spool gave."""

    # This is None if nothing of the trial was seen to run.
    trace: pb.Trace | None
    # Whether something that a sensor saw may be missing from it.
    is_partial: bool


def recover(spool: Spool, finished: pb.Trace | None = None) -> Recovery:
    """`finished` is the trace that the runner gave, if it gave one. It lacks whatever a lost proxy had not reported."""
    records: defaultdict[RecordKind, list[SpoolRecord]] = defaultdict(list)
    for record in spool.records():
        records[record.kind].append(record)
    for record in () if finished else records[RecordKind.WHOLE]:
        finished = pb.Trace.FromString(record.data)
    if finished and pb.LAYER_NETWORK in finished.layers:
        return Recovery(finished, is_partial=False)
    # Serialised messages that are joined read as one.
    trace = finished or pb.Trace.FromString(b"".join(record.data for record in records[RecordKind.PART]))
    recorder, traced_until = Recorder.resume(trace), max((event.time_us for event in trace.events), default=0)
    _add_traffic(trace, records[RecordKind.TRAFFIC], traced_until)
    _scan_streams(recorder, records[RecordKind.UNSCANNED])
    if not finished:
        trace.duration_us = max((event.time_us for event in trace.events), default=0)
        _add_output(recorder, records[RecordKind.OUTPUT])
        for path, content in {record.about[0]: record.data for record in records[RecordKind.FILE]}.items():
            recorder.scan(content, pb.CHANNEL_FILE, path, trace.duration_us)
        recorder.gap(INTERRUPTED, retryable=True)
    recorder.check_scans()
    has_run = finished or any(not event.HasField("output") for event in trace.events)
    boot_id = b"".join(record.data for record in records[RecordKind.BOOT])
    return Recovery(trace if has_run else None, spool.lacks_records(boot_id))


def _add_traffic(trace: pb.Trace, records: list[SpoolRecord], traced_until: int) -> None:
    known = {event.SerializeToString() for event in trace.events if not event.process}
    for record in records:
        event = pb.Event.FromString(record.data)
        # The proxy may be ahead of the tracer. The agent's own call to its model would then look like another's.
        if record.data not in known and not (record.about == [pb.CHANNEL_MODEL] and event.time_us > traced_until):
            trace.events.append(event)


def _scan_streams(recorder: Recorder, records: list[SpoolRecord]) -> None:
    streams: dict[object, tuple[list[bytes], SpoolRecord]] = {}
    for number, record in enumerate(records):
        streams.setdefault(record.about[0] or number, ([], record))[0].append(record.data)
    # A connection that ended was spooled twice: as it came, and whole.
    scans = {(b"".join(parts), first.about[1], first.about[2]): first.about[3:] for parts, first in streams.values()}
    for (data, channel, place), (at, process) in scans.items():
        recorder.scan(data, channel, place, at, process)


def _add_output(recorder: Recorder, records: list[SpoolRecord]) -> None:
    trace, at = recorder.trace, recorder.trace.duration_us
    for stream in ("stdout", "stderr"):
        data = b"".join(record.data for record in records if record.about == [stream])
        if not any(event.output.stream == stream for event in trace.events):
            trace.events.add(time_us=at, output=pb.Output(stream=stream, content=trimmed(data, 2**20)))
        if stream == "stdout" or not trace.world.model.port:
            recorder.scan(data, pb.CHANNEL_OUTPUT, stream, at)
