"""The part of the store that SQLite and PostgreSQL share."""

import hashlib
import json
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any

from skill_oracle.cache.store import FORMAT_VERSION, Attempt, Corrupt, OpenAttempt, fits, seal, unseal
from skill_oracle.proto.errors import Unavailable
from skill_oracle.v1.cache_pb2 import Counts, StatsResponse
from skill_oracle.v1.service_pb2 import VerdictFilter, VerdictRecord
from skill_oracle.v1.skill_pb2 import Skill
from skill_oracle.v1.trace_pb2 import Trace, TrialKey

_KEY_FIELDS = ("skill", "task", "agent", "image", "backend", "limits", "upstream", "capture_version", "index")
_KEY_COLUMNS = (*_KEY_FIELDS[:-1], "trial_index")
_PAGE = 500
_INDEXES_BY_SKILL = ("traces_by_skill", "traces_by_trial")
# An attempt whose machine went away has been paid for all the same.
_PAID = """(SELECT caller, unix_us, charge FROM traces
    UNION ALL SELECT caller, unix_us, charge FROM open_attempts WHERE lost_unix_us > 0) AS paid"""
# The table of open attempts also holds the other spending that has no trace. Such a row has one of these for its skill.
_RESERVATION, _CHECK = "reservation", "check"
_CHECKS = f"(SELECT caller, unix_us, charge FROM open_attempts WHERE skill = '{_CHECK}') AS checks"


class SqlStore(ABC):
    """The store's queries, in SQL that both databases accept. A subclass supplies the connection and the claims."""

    @abstractmethod
    def _execute(self, query: str, values: Sequence[object] = (), write: bool = False) -> list[Any]:
        """Run one statement, with `?` for each value, in a transaction of its own."""

    @abstractmethod
    def _unusable(self, cause: object) -> Unavailable:
        """Return the error that names this store and the cause."""

    def _traces_through(self, index: str) -> str:
        """Return the table of traces for a FROM clause, read through this index if the database can be told so."""
        return "traces"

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
        return self._insert("traces", trace, False, **_columns_of(trace.key), **_spending_columns(trace))

    def get_trace(self, trace_id: str) -> Trace | None:
        trace = None if (data := self._get("traces", trace_id)) is None else Trace.FromString(data)
        if trace and trace.id != trace_id:
            raise Corrupt(f"The cache's index gives another trace for {trace_id}. Run `skill-oracle cache verify`.")
        return trace

    def is_intact(self, trace_id: str) -> bool:
        return any(fits(body, checksum) for body, checksum in self._sealed("traces", trace_id))

    def trace_ids(self, before_unix_us: int = 0) -> Iterator[str]:
        return self._ids("traces", {"unix_us < ?": before_unix_us})

    def attempts(self, skill: str, task: str, agent: str, index: int | None = None) -> list[Attempt]:
        columns = ", ".join([*_KEY_COLUMNS, "rest_of_key"])
        query = f"SELECT id, {columns} FROM traces WHERE skill = ? AND task = ? AND agent = ?"
        extra = () if index is None else (index,)
        query += " AND trial_index = ?" * len(extra) + " ORDER BY serial"
        rows = self._execute(query, (skill, task, agent, *extra))
        return [Attempt(row[0], _key_of(row[1:])) for row in rows]

    def history(self, skill: str) -> list[Attempt]:
        # No checksum covers an index, so two are read and compared. One statement sees both at the same moment.
        columns = ", ".join(["serial", "id", *_KEY_COLUMNS, "rest_of_key"])
        reads = (
            f"SELECT {number}, {columns} FROM {self._traces_through(index)} WHERE skill = ?"
            for number, index in enumerate(_INDEXES_BY_SKILL)
        )
        rows = self._execute(" UNION ALL ".join(reads), (skill, skill))
        first, second = ({row[1]: row[2:] for row in rows if row[0] == number} for number in (0, 1))
        if first != second:
            raise self._unusable(f"its indexes disagree on the traces of {skill}, as `skill-oracle cache verify` shows")
        return [Attempt(row[0], _key_of(row[1:])) for _, row in sorted(first.items())]

    def open_attempt(self, label: Trace, machine: str) -> None:
        self._insert("open_attempts", label, False, skill=label.key.skill, machine=machine, **_spending_columns(label))

    def open_attempts(self, skill: str | None = None) -> list[OpenAttempt]:
        query = "SELECT id, body, checksum, machine, lost_unix_us FROM open_attempts"
        if skill is None:
            rows = self._execute(f"{query} WHERE skill NOT IN (?, ?)", (_RESERVATION, _CHECK))
        else:
            rows = self._execute(f"{query} WHERE skill = ?", (skill,))
        return [
            OpenAttempt(Trace.FromString(unseal(body, checksum, f"attempt {name}")), machine, lost_unix_us)
            for name, body, checksum, machine, lost_unix_us in rows
        ]

    def set_lost_time(self, trace_id: str, unix_us: int) -> None:
        self._execute("UPDATE open_attempts SET lost_unix_us = ? WHERE id = ?", (unix_us, trace_id), write=True)

    def close_attempt(self, trace_id: str) -> None:
        self._execute("DELETE FROM open_attempts WHERE id = ?", (trace_id,), write=True)

    def state(self, candidate: str, baseline: str, verdict_id: str) -> tuple[int, ...] | None:
        # The traps' own trials are stored with no skill.
        # The candidate's are counted through a second index too, so that damage to one cannot hide a new trace.
        first, second = map(self._traces_through, _INDEXES_BY_SKILL)
        query = f"""SELECT (SELECT COUNT(*) FROM open_attempts WHERE skill = ?),
            (SELECT COUNT(*) FROM {second} WHERE skill = ?),
            COUNT(*), MAX(serial), (SELECT COUNT(*) FROM verdicts WHERE id = ?)
            FROM {first} WHERE skill IN (?, ?, '')"""
        rows = self._execute(query, (candidate, candidate, verdict_id, candidate, baseline))
        return tuple(rows[0][1:]) if rows and not rows[0][0] else None

    def spent(self, caller: str, since_unix_us: int) -> tuple[int, int]:
        query = f"SELECT COUNT(*), MIN(unix_us) FROM {_PAID} WHERE caller = ? AND unix_us >= ?"
        return next(((count, oldest or 0) for count, oldest in self._execute(query, (caller, since_unix_us))), (0, 0))

    def charges(self, caller: str, account: str, since_unix_us: int) -> list[float]:
        return self._charges(_PAID, caller, account, since_unix_us)

    def _charges(self, rows: str, caller: str, account: str, since_unix_us: int) -> list[float]:
        query = f"SELECT charge FROM {rows} WHERE caller = ? AND unix_us >= ? AND charge LIKE ?"
        found = (json.loads(row[0]) for row in self._execute(query, (caller, since_unix_us, f"{{%{account}%")))
        return [charge["dollars"] for charge in found if account in ("", *charge["accounts"])]

    def put_reservation(self, label: Trace) -> None:
        self._insert("open_attempts", label, False, skill=_RESERVATION, machine="", **_spending_columns(label))

    def reservation_ids(self, caller: str) -> list[str]:
        query = "SELECT id FROM open_attempts WHERE skill = ? AND caller = ?"
        return [row[0] for row in self._execute(query, (_RESERVATION, caller))]

    def remove_reservation(self, name: str) -> None:
        self.close_attempt(name)

    def unpaid(self, caller: str) -> list[Trace]:
        query = """SELECT id, body, checksum FROM open_attempts
            WHERE caller = ? AND skill <> ? AND lost_unix_us = 0 ORDER BY serial"""
        rows = self._execute(query, (caller, _CHECK))
        return [Trace.FromString(unseal(body, checksum, f"attempt {name}")) for name, body, checksum in rows]

    def put_check(self, label: Trace) -> None:
        self._insert("open_attempts", label, False, skill=_CHECK, machine="", **_spending_columns(label))

    def check_charges(self, caller: str, account: str, since_unix_us: int) -> list[float]:
        return self._charges(_CHECKS, caller, account, since_unix_us)

    def remove_checks(self, before_unix_us: int) -> None:
        self._execute("DELETE FROM open_attempts WHERE skill = ? AND unix_us < ?", (_CHECK, before_unix_us))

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

    def verdict_ids_of(self, candidate: str) -> list[str]:
        query = "SELECT id FROM verdicts WHERE candidate = ? ORDER BY serial DESC"
        return [row[0] for row in self._execute(query, (candidate,))]

    def remove_trace(self, trace_id: str) -> None:
        self._execute("DELETE FROM traces WHERE id = ?", (trace_id,), write=True)

    def remove_verdict(self, verdict_id: str) -> None:
        self._execute("DELETE FROM verdicts WHERE id = ?", (verdict_id,), write=True)

    def remove_unused_skills(self) -> int:
        named = "SELECT skill FROM traces UNION SELECT candidate FROM verdicts UNION SELECT baseline FROM verdicts"
        named += " UNION SELECT skill FROM open_attempts"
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


def _columns_of(key: TrialKey) -> dict[str, Any]:
    """Map a trial key to the table's columns. A field that has none goes into `rest_of_key`, if it is set."""
    columns = {column: getattr(key, name) for column, name in zip(_KEY_COLUMNS, _KEY_FIELDS, strict=True)}
    rest = {field.name: value for field, value in key.ListFields() if field.name not in _KEY_FIELDS}
    return columns | {"rest_of_key": json.dumps(rest, default=list) if rest else ""}


def _key_of(row: Sequence[Any]) -> TrialKey:
    return TrialKey(**dict(zip(_KEY_FIELDS, row[:-1], strict=True)), **json.loads(row[-1] or "{}"))


def _spending_columns(trace: Trace) -> dict[str, Any]:
    """Return the columns by which a trial is counted against its caller's budgets."""
    charge = {"dollars": trace.charge.dollars, "accounts": [*trace.charge.accounts]}
    text = json.dumps(charge) if trace.HasField("charge") else ""
    return {"id": trace.id, "caller": trace.caller, "unix_us": trace.started_unix_us, "charge": text}


def claim_number(trial: bytes) -> int:
    return int.from_bytes(hashlib.sha256(trial).digest()[:7])


def refuse_newer(place: str, version: int) -> None:
    if version > FORMAT_VERSION:
        raise Unavailable(
            f"The cache {place} has format {version}, from a newer release; this one reads up to "
            f"{FORMAT_VERSION}. Upgrade skill-oracle, or name another cache with --cache."
        )
