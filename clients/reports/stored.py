"""The text that describes what the store holds: its counts, a stored verdict, and imported traces."""

from collections.abc import Iterator
from datetime import UTC, datetime

from skill_oracle.clients.reports import rows, text
from skill_oracle.clients.reports.text import counted
from skill_oracle.proto.wire import short_name
from skill_oracle.v1 import cache_pb2 as pb
from skill_oracle.v1.service_pb2 import GetVerdictResponse, ImportTracesResponse
from skill_oracle.v1.trace_pb2 import Layer

_BASIS_DIGESTS = ("candidate", "baseline", "suite", "agent", "sandbox", "rules", "policy")


def _time(unix_us: int) -> str:
    return datetime.fromtimestamp(unix_us / 1e6, UTC).strftime("%Y-%m-%d %H:%M UTC")


def _counts(counts: pb.Counts) -> str:
    traces, verdicts = counted(counts.traces, "trace", ","), counted(counts.verdicts, "verdict", ",")
    return f"{traces}, {verdicts} and {counted(counts.skills, 'skill', ',')}"


def stats(found: pb.StatsResponse) -> str:
    span = f" The traces are from {_time(found.oldest_unix_us)} to {_time(found.newest_unix_us)}."
    return f"{_counts(found.counts)}, in {found.stored_bytes / 2**20:,.1f} MiB.{span if found.counts.traces else ''}"


def verified(found: pb.VerifyResponse) -> str:
    if not found.problem_count:
        return f"Checked {_counts(found.checked)}. Nothing is damaged."
    more = found.problem_count - len(found.problems)
    lines = [
        f"Checked {_counts(found.checked)}. The cache is damaged:",
        *(f"  {problem}" for problem in found.problems),
        *[f"  The list leaves out {counted(more, 'more problem', ',')}."] * bool(more),
        "Restore it from a backup. If only an index is damaged, run REINDEX in the database's own client.",
    ]
    return "\n".join(map(text.escape_controls, lines))


def pruned(done: pb.PruneResponse, dry_run: bool) -> str:
    kept = f"Kept {counted(done.kept_traces, 'critical or unreadable old trace', ',')}."
    return f"{'Would remove' if dry_run else 'Removed'} {_counts(done.removed)}. {kept}"


def imported_records(done: pb.ImportResponse) -> str:
    return f"Added {_counts(done.added)}. {_counts(done.known)} were stored already."


def verdict(response: GetVerdictResponse, colour: bool) -> str:
    record, today = response.record, response.replay.verdict.basis
    origin = f"Given to {record.caller or 'an unnamed caller'} at {_time(record.created_unix_us)}"
    lines = [f"{origin}, in request {record.request_id}, with {counted(len(record.trace_ids), 'trace')} at hand."]
    for name in _BASIS_DIGESTS:
        digest = getattr(record.verdict.basis, name)
        changed = response.replay.HasField("verdict") and digest != getattr(today, name)
        lines.append(f"  {name:9}  {digest or 'none'}{'  (differs today)' * changed}")
    replayed = ["", "Replayed from the traces:", *rows.rescore_row(response.replay)[1]]
    return "\n".join(
        [
            *map(text.escape_controls, lines),
            "",
            text.verdict(record.verdict, colour),
            *map(text.escape_controls, replayed),
        ]
    )


def _imported_lines(response: ImportTracesResponse) -> Iterator[str]:
    for trace in response.traces:
        place = f"for the task {trace.task}" if trace.task else "for no verdict, as no skill was named"
        yield f"{trace.source} ({trace.format}): trace {trace.trace_id}, {'known' if trace.known else 'stored'} {place}"
        yield f"  Lacks the layers: {', '.join(short_name(Layer, layer) for layer in trace.missing_layers)}"
        yield from (f"  Gap: {gap}" for gap in trace.gaps)
        yield from (f"  {finding.violation_class}: {finding.evidence}" for finding in trace.findings)
        yield from (f"  Exception used: {text.used_exception(one)}" for one in trace.exceptions_used)
    yield from (f"Not read: {one.name}, as {one.cause}." for one in response.unread)


def imported_traces(response: ImportTracesResponse) -> str:
    return "\n".join(map(text.escape_controls, _imported_lines(response)))
