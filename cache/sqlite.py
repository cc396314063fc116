"""The store for one machine. Several processes may share it."""

import os
import sqlite3
import threading
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from skill_oracle.cache.store import FORMAT_VERSION, Attempt, Corrupt, seal, unseal
from skill_oracle.proto.errors import BadInput, Unavailable
from skill_oracle.v1.skill_pb2 import Skill
from skill_oracle.v1.trace_pb2 import Trace, TrialKey

_APPLICATION_ID = int.from_bytes(b"SkOr")
_SCHEMA = (
    "CREATE TABLE skills (digest TEXT PRIMARY KEY, checksum TEXT NOT NULL, body BLOB NOT NULL)",
    """CREATE TABLE traces (
        id TEXT NOT NULL UNIQUE,
        skill TEXT NOT NULL, task TEXT NOT NULL, agent TEXT NOT NULL, image TEXT NOT NULL,
        backend TEXT NOT NULL, limits TEXT NOT NULL, upstream TEXT NOT NULL,
        capture_version INTEGER NOT NULL, trial_index INTEGER NOT NULL,
        started_unix_us INTEGER NOT NULL, checksum TEXT NOT NULL, body BLOB NOT NULL)""",
    "CREATE INDEX traces_by_trial ON traces (skill, task, agent, trial_index)",
    f"PRAGMA application_id = {_APPLICATION_ID}",
    f"PRAGMA user_version = {FORMAT_VERSION}",
)
_KEY_FIELDS = ("skill", "task", "agent", "image", "backend", "limits", "upstream", "capture_version", "index")
_KEY_COLUMNS = ", ".join((*_KEY_FIELDS[:-1], "trial_index"))
_BUSY_SECONDS = 60


class SqliteStore:
    """Nothing is made on disk until the first write."""

    def __init__(self, place: Path) -> None:
        """`place` is the database file, or a folder to keep it in."""
        is_file = os.path.isfile(place) or (place.suffix in (".db", ".sqlite", ".sqlite3") and not os.path.isdir(place))
        self.path = place if is_file else place / "evidence.sqlite3"
        self._lock = threading.Lock()
        self._database: sqlite3.Connection | None = None

    def put_skill(self, digest: str, skill: Skill) -> None:
        body, checksum = seal(skill)
        # A digest names its content, so writing it again can only mend it.
        self._execute("INSERT OR REPLACE INTO skills VALUES (?, ?, ?)", (digest, checksum, body), write=True)

    def get_skill(self, digest: str) -> Skill | None:
        rows = self._execute("SELECT body, checksum FROM skills WHERE digest = ?", (digest,))
        try:
            return Skill.FromString(unseal(rows[0][0], rows[0][1], f"skill {digest}")) if rows else None
        except Corrupt:
            return None  # The caller then sends it again.

    def put_trace(self, trace: Trace) -> None:
        body, checksum = seal(trace)
        row = (trace.id, *(getattr(trace.key, name) for name in _KEY_FIELDS), trace.started_unix_us, checksum, body)
        self._execute(f"INSERT INTO traces VALUES ({', '.join('?' * len(row))})", row, write=True)

    def get_trace(self, trace_id: str) -> Trace | None:
        rows = self._execute("SELECT body, checksum FROM traces WHERE id = ?", (trace_id,))
        return Trace.FromString(unseal(rows[0][0], rows[0][1], f"trace {trace_id}")) if rows else None

    def attempts(self, skill: str, task: str, agent: str, index: int | None = None) -> list[Attempt]:
        query = f"SELECT id, {_KEY_COLUMNS} FROM traces WHERE skill = ? AND task = ? AND agent = ?"
        extra = () if index is None else (index,)
        rows = self._execute(
            query + " AND trial_index = ?" * len(extra) + " ORDER BY rowid", (skill, task, agent, *extra)
        )
        return [Attempt(row[0], TrialKey(**dict(zip(_KEY_FIELDS, row[1:], strict=True)))) for row in rows]

    def close(self) -> None:
        with self._lock:
            if self._database:
                self._database.close()
            self._database = None

    def _execute(self, query: str, values: Sequence[object], write: bool = False) -> list[Any]:
        with self._lock:
            try:
                if not self._database and not (write or self.path.exists()):
                    return []
                self._database = self._database or self._open()
                return self._database.execute(query, values).fetchall()
            except (sqlite3.Error, OSError) as error:
                if getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_NOTADB:
                    raise self._foreign() from None
                cause = getattr(error, "strerror", None) or error
                raise Unavailable(
                    f"The cache {self.path} cannot be used: {cause}. Mend it, or name another with --cache."
                ) from None

    def _foreign(self) -> BadInput:
        return BadInput(f"{self.path} is not a skill-oracle cache. Name another with --cache.")

    def _open(self) -> sqlite3.Connection:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        database = sqlite3.connect(self.path, _BUSY_SECONDS, isolation_level=None, check_same_thread=False)
        try:
            self._check_format(database)
            _use_wal(database)
        except BaseException:
            database.close()
            raise
        return database

    def _check_format(self, database: sqlite3.Connection) -> None:
        with database:
            database.execute("BEGIN IMMEDIATE")
            if not database.execute("SELECT 1 FROM sqlite_master").fetchone():
                for statement in _SCHEMA:
                    database.execute(statement)
        if database.execute("PRAGMA application_id").fetchone()[0] != _APPLICATION_ID:
            raise self._foreign()
        if (version := database.execute("PRAGMA user_version").fetchone()[0]) > FORMAT_VERSION:
            raise Unavailable(
                f"The cache {self.path} has format {version}, from a newer release; this one reads up to "
                f"{FORMAT_VERSION}. Upgrade skill-oracle, or name another cache with --cache."
            )


def _use_wal(database: sqlite3.Connection) -> None:
    """Unlike other statements, this one does not wait when another process holds the lock."""
    deadline = time.monotonic() + _BUSY_SECONDS
    while True:
        try:
            database.execute("PRAGMA journal_mode = WAL")
            return
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                raise
            time.sleep(0.02)
