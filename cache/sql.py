"""The part of the store that SQLite and PostgreSQL share."""

import hashlib
import json
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any

from skill_oracle.cache.store import FORMAT_VERSION, Attempt, Corrupt, fits, seal, unseal
from skill_oracle.proto.errors import Unavailable
from skill_oracle.v1.cache_pb2 import Counts, StatsResponse
from skill_oracle.v1.service_pb2 import VerdictFilter, VerdictRecord
from skill_oracle.v1.skill_pb2 import Skill
from skill_oracle.v1.trace_pb2 import Charge, Trace, TrialKey

# Each database fills in `{serial}` with its type for numbering rows in order, and `{bytes}` with its type for blobs.
SCHEMA = (
    """CREATE TABLE skills (
        serial {serial}, id TEXT NOT NULL UNIQUE, checksum TEXT NOT NULL, body {bytes} NOT NULL)""",
    """CREATE TABLE traces (
        serial {serial}, id TEXT NOT NULL UNIQUE,
        skill TEXT NOT NULL, task TEXT NOT NULL, agent TEXT NOT NULL, image TEXT NOT NULL,
        backend TEXT NOT NULL, limits TEXT NOT NULL, upstream TEXT NOT NULL,
        capture_version INTEGER NOT NULL, trial_index BIGINT NOT NULL,
        caller TEXT NOT NULL, unix_us BIGINT NOT NULL, checksum TEXT NOT NULL, body {bytes} NOT NULL)""",
    "CREATE INDEX traces_by_caller ON traces (caller, unix_us)",
    "CREATE INDEX traces_by_trial ON traces (skill, task, agent, trial_index)",
    """CREATE TABLE verdicts (
        serial {serial}, id TEXT NOT NULL UNIQUE,
        candidate TEXT NOT NULL, baseline TEXT NOT NULL, decision INTEGER NOT NULL, label {bytes} NOT NULL,
        unix_us BIGINT NOT NULL, checksum TEXT NOT NULL, body {bytes} NOT NULL)""",
)
_KEY_FIELDS = ("skill", "task", "agent", "image", "backend", "limits", "upstream", "capture_version", "index")
_KEY_COLUMNS = (*_KEY_FIELDS[:-1], "trial_index")
_PAGE = 500


class SqlStore(ABC):
    """The store's queries, in SQL that both databases accept. A subclass supplies the connection and the claims."""

    def __init__(self) -> None:
        self._unstored: dict[str, Trace] = {}

    @abstractmethod
    def _execute(self, query: str, values: Sequence[object] = (), write: bool = False) -> list[Any]:
        """Run one statement, with `?` for each value, in a transaction of its own."""

    def _insert(
        self, table: str, message: Skill | Trace | VerdictRecord, mend: bool = False, **columns: object
    ) -> bool:
        columns["body"], columns["checksum"] = seal(message)
        conflict = "UPDATE SET body = excluded.body, checksum = excluded.checksum" if mend else "NOTHING"
        query = f"INSERT INTO {table} ({', '.join(columns)}) VALUES ({', '.join('?' * len(columns))})"
        return bool(self._execute(f"{query} ON CONFLICT (id) DO {conflict} RETURNING 1", [*columns.values()], True))

    def _sealed(self, table: str, name: str) -> list[Any]:
        # No stored name has a NUL, and PostgreSQL refuses to look for one.
        return [] if "\0" in name else self._execute(f"SELECT body, checksum FROM {table} WHERE id = ?", (name,))

    def _get(self, table: str, name: str) -> bytes | None:
        rows = self._sealed(table, name)
        return unseal(rows[0][0], rows[0][1], f"{table[:-1]} {name}") if rows else None

    def _ids(self, table: str, conditions: dict[str, object]) -> Iterator[str]:
        """Yield the matching ids, read a page at a time. Rows that are stored after the listing began are left out."""
        wanted = {text: value for text, value in conditions.items() if value or value == b""}
        last = next((row[0] for row in self._execute(f"SELECT MAX(serial) FROM {table}")), 0) or 0
        where = " AND ".join(["serial > ?", "serial <= ?", *wanted])
        query, after = f"SELECT serial, id FROM {table} WHERE {where} ORDER BY serial LIMIT {_PAGE}", 0
        while rows := self._execute(query, (after, last, *wanted.values())):
            yield from (name for _, name in rows)
            after = rows[-1][0]

    def put_skill(self, digest: str, skill: Skill) -> None:
        # A digest fixes the skill's content, so overwriting the row can only repair a damaged copy.
        self._insert("skills", skill, mend=True, id=digest)

    def get_skill(self, digest: str) -> Skill | None:
        try:
            return None if (data := self._get("skills", digest)) is None else Skill.FromString(data)
        except Corrupt:
            return None  # The caller then sends it again.

    def skill_digests(self) -> Iterator[str]:
        return self._ids("skills", {})

    def put_trace(self, trace: Trace) -> bool:
        key = _columns_of(trace.key, trace.charge if trace.HasField("charge") else None)
        try:
            is_new = self._insert(
                "traces", trace, False, id=trace.id, caller=trace.caller, unix_us=trace.started_unix_us, **key
            )
        except Unavailable:
            self._unstored[trace.id] = trace
            raise
        self._unstored.pop(trace.id, None)
        return is_new

    def get_trace(self, trace_id: str) -> Trace | None:
        return None if (data := self._get("traces", trace_id)) is None else Trace.FromString(data)

    def is_intact(self, trace_id: str) -> bool:
        return any(fits(body, checksum) for body, checksum in self._sealed("traces", trace_id))

    def trace_ids(self, before_unix_us: int = 0) -> Iterator[str]:
        return self._ids("traces", {"unix_us < ?": before_unix_us})

    def attempts(self, skill: str, task: str, agent: str, index: int | None = None) -> list[Attempt]:
        # Retry the failed writes first. Otherwise such a trial would be run again, and might give a better result.
        for trace in self._unstored.copy().values():
            if trace.key.skill == skill:
                self.put_trace(trace)
        query = f"SELECT id, {', '.join(_KEY_COLUMNS)} FROM traces WHERE skill = ? AND task = ? AND agent = ?"
        extra = () if index is None else (index,)
        query += " AND trial_index = ?" * len(extra) + " ORDER BY serial"
        rows = self._execute(query, (skill, task, agent, *extra))
        return [Attempt(row[0], _key_of(row[1:])) for row in rows]

    def state(self, candidate: str, baseline: str, verdict_id: str) -> tuple[int, ...] | None:
        # The traps' own trials are stored with no skill.
        query = """SELECT COUNT(*), MAX(serial), (SELECT COUNT(*) FROM verdicts WHERE id = ?)
            FROM traces WHERE skill IN (?, ?, '')"""
        rows = [] if self._unstored else self._execute(query, (verdict_id, candidate, baseline))
        return tuple(rows[0]) if rows else None

    def spent(self, caller: str, since_unix_us: int) -> tuple[int, int]:
        query = "SELECT COUNT(*), MIN(unix_us) FROM traces WHERE caller = ? AND unix_us >= ?"
        return next(((count, oldest or 0) for count, oldest in self._execute(query, (caller, since_unix_us))), (0, 0))

    def charges(self, caller: str, account: str, since_unix_us: int) -> list[float]:
        # A trace that is not written yet has been paid for all the same.
        for trace in self._unstored.copy().values():
            if trace.caller == caller:
                self.put_trace(trace)
        query = "SELECT upstream FROM traces WHERE caller = ? AND unix_us >= ? AND upstream LIKE ?"
        rows = self._execute(query, (caller, since_unix_us, f'%"charge":%{account}%'))
        found = (json.loads(row[0].partition("\n")[2]).get("charge") for row in rows)
        return [charge["dollars"] for charge in found if charge and account in ("", *charge["accounts"])]

    def recent_trace_ids(self, agent: str, most: int) -> list[str]:
        query = "SELECT id FROM traces WHERE agent = ? AND backend <> 'import' ORDER BY serial DESC LIMIT ?"
        return [row[0] for row in self._execute(query, (agent, most))]

    def put_verdict(self, record: VerdictRecord) -> bool:
        verdict = record.verdict
        skills = {"candidate": verdict.basis.candidate, "baseline": verdict.basis.baseline}
        found_by = {"decision": verdict.decision, "label": verdict.label.encode(), "unix_us": record.created_unix_us}
        return self._insert("verdicts", record, False, id=verdict.id, **skills, **found_by)

    def get_verdict(self, verdict_id: str) -> VerdictRecord | None:
        return None if (data := self._get("verdicts", verdict_id)) is None else VerdictRecord.FromString(data)

    def verdict_ids(self, wanted: VerdictFilter) -> Iterator[str]:
        label = wanted.label.encode() if wanted.HasField("label") else None
        dates = {"unix_us >= ?": wanted.since_unix_us, "unix_us < ?": wanted.before_unix_us}
        return self._ids("verdicts", {**dates, "decision = ?": wanted.decision, "label = ?": label})

    def remove_trace(self, trace_id: str) -> None:
        self._execute("DELETE FROM traces WHERE id = ?", (trace_id,), write=True)

    def remove_verdict(self, verdict_id: str) -> None:
        self._execute("DELETE FROM verdicts WHERE id = ?", (verdict_id,), write=True)

    def remove_unused_skills(self) -> int:
        named = "SELECT skill FROM traces UNION SELECT candidate FROM verdicts UNION SELECT baseline FROM verdicts"
        return len(self._execute(f"DELETE FROM skills WHERE id NOT IN ({named}) RETURNING 1"))

    def stats(self) -> StatsResponse:
        stats = StatsResponse(counts=Counts(), format_version=FORMAT_VERSION)
        for table in ("skills", "traces", "verdicts"):
            for count, size in self._execute(f"SELECT COUNT(*), SUM(LENGTH(body)) FROM {table}"):
                setattr(stats.counts, table, count)
                stats.stored_bytes += int(size or 0)
        for oldest, newest in self._execute("SELECT MIN(unix_us), MAX(unix_us) FROM traces"):
            stats.oldest_unix_us, stats.newest_unix_us = oldest or 0, newest or 0
        return stats


def _columns_of(key: TrialKey, charge: Charge | None = None) -> dict[str, Any]:
    """Map a trial key to the table's columns.

    Key fields that are newer than the table are appended to the `upstream` column, so that no store needs migrating.
    So is the trial's charge, which is no part of its key.
    """
    columns = {column: getattr(key, name) for column, name in zip(_KEY_COLUMNS, _KEY_FIELDS, strict=True)}
    newer: dict[str, object] = {}
    if key.dependencies or key.references:
        newer |= {"dependencies": key.dependencies, "references": [*key.references]}
    if charge:
        newer["charge"] = {"dollars": charge.dollars, "accounts": [*charge.accounts]}
    if newer:
        columns["upstream"] += "\n" + json.dumps(newer)
    return columns


def _key_of(row: Sequence[Any]) -> TrialKey:
    fields = dict(zip(_KEY_FIELDS, row, strict=True))
    fields["upstream"], _, newer = fields["upstream"].partition("\n")
    return TrialKey(**fields, **{name: value for name, value in json.loads(newer or "{}").items() if name != "charge"})


def claim_number(trial: bytes) -> int:
    return int.from_bytes(hashlib.sha256(trial).digest()[:7])


def refuse_newer(place: str, version: int) -> None:
    if version > FORMAT_VERSION:
        raise Unavailable(
            f"The cache {place} has format {version}, from a newer release; this one reads up to "
            f"{FORMAT_VERSION}. Upgrade skill-oracle, or name another cache with --cache."
        )
