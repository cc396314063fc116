"""The SQLite store, which several processes on one machine can share."""

import contextlib
import fcntl
import os
import sqlite3
import threading
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from skill_oracle.cache.schema import migration
from skill_oracle.cache.sql import SqlStore, claim_number, refuse_newer
from skill_oracle.cache.store import FORMAT_VERSION
from skill_oracle.proto.errors import BadInput, Unavailable

_APPLICATION_ID = int.from_bytes(b"SkOr")
_BUSY_SECONDS = 60


class SqliteStore(SqlStore):
    """A store in a SQLite file. Nothing is created on disk until the first write."""

    def __init__(self, place: Path) -> None:
        """`place` is the database file, or a folder to keep it in."""
        is_file = os.path.isfile(place) or (place.suffix in (".db", ".sqlite", ".sqlite3") and not os.path.isdir(place))
        self.path = place if is_file else place / "evidence.sqlite3"
        self._lock = threading.Lock()
        self._claims = 0
        self._database: sqlite3.Connection | None = None

    def claim(self, trial: bytes) -> bool:
        """Claim a trial by locking one byte of a file beside the database. The lock belongs to the process."""
        self._execute("SELECT 1", write=True)
        try:
            with self._lock:
                self._claims = self._claims or os.open(f"{self.path}-claims", os.O_RDWR | os.O_CREAT, 0o666)
            fcntl.lockf(self._claims, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, claim_number(trial))
        except (BlockingIOError, PermissionError):
            if self._claims:
                return False
            raise self._unusable("it cannot be written") from None
        except OSError as error:
            raise self._unusable(error.strerror) from None
        return True

    def release(self, trial: bytes) -> None:
        fcntl.lockf(self._claims, fcntl.LOCK_UN, 1, claim_number(trial))

    def _unusable(self, cause: object) -> Unavailable:
        return Unavailable(f"The cache {self.path} cannot be used: {cause}. Mend it, or name another with --cache.")

    def close(self) -> None:
        with self._lock:
            if self._claims:
                os.close(self._claims)
            self._claims = 0
            if self._database:
                self._database.close()
            self._database = None

    def _execute(self, query: str, values: Sequence[object] = (), write: bool = False) -> list[Any]:
        with self._lock:
            try:
                if not self._database and not (write or self.path.exists()):
                    return []
                self._refuse_emptied()
                self._database = self._database or self._open()
                return self._database.execute(query, values).fetchall()
            except (sqlite3.Error, OSError) as error:
                if getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_NOTADB:
                    raise self._foreign() from None
                raise self._unusable(getattr(error, "strerror", None) or error) from None

    def _traces_through(self, index: str) -> str:
        return f"traces INDEXED BY {index}"

    def structural_damage(self) -> Iterator[str]:
        if not self.path.exists():
            raise BadInput(f"There is no cache at {self.path}. Name one with --cache.")
        return (f"SQLite reports: {said}." for (said,) in self._execute("PRAGMA integrity_check") if said != "ok")

    def _refuse_emptied(self) -> None:
        """SQLite takes a file of under two bytes for a new database, and an open connection answers from memory."""
        with contextlib.suppress(FileNotFoundError):
            if self.path.stat().st_size < 2:
                raise Unavailable(
                    f"The cache {self.path} is an empty file, so any evidence that it held is lost. "
                    "Restore it from a backup, or delete it to start a new cache."
                )

    def _create(self) -> None:
        """Make the database under another name and then rename it, so that a new store is never an empty file."""
        self.path.parent.mkdir(parents=True, exist_ok=True)
        path = self.path.resolve()
        folder = os.open(path.parent, os.O_RDONLY)
        try:
            fcntl.flock(folder, fcntl.LOCK_EX)
            if self.path.exists():
                return
            # SQLite would apply the log of a database that was deleted to the new one.
            for suffix in ("-new", "-new-journal", "-journal", "-wal", "-shm"):
                Path(f"{path}{suffix}").unlink(missing_ok=True)
            with contextlib.closing(sqlite3.connect(f"{path}-new", isolation_level=None)) as database:
                self._check_format(database)
            os.rename(f"{path}-new", path)
        finally:
            os.close(folder)

    def _foreign(self) -> BadInput:
        return BadInput(f"{self.path} is not a skill-oracle cache. Name another with --cache.")

    def _open(self) -> sqlite3.Connection:
        if not self.path.exists():
            self._create()
        database = sqlite3.connect(self.path, timeout=_BUSY_SECONDS, isolation_level=None, check_same_thread=False)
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
                database.execute(f"PRAGMA application_id = {_APPLICATION_ID}")
                database.execute("PRAGMA user_version = 0")
            if database.execute("PRAGMA application_id").fetchone()[0] != _APPLICATION_ID:
                raise self._foreign()
            refuse_newer(str(self.path), version := database.execute("PRAGMA user_version").fetchone()[0])
            if steps := migration(version, "INTEGER PRIMARY KEY AUTOINCREMENT", "BLOB"):
                for statement in (*steps, f"PRAGMA user_version = {FORMAT_VERSION}"):
                    database.execute(statement)


def _use_wal(database: sqlite3.Connection) -> None:
    """Turn on write-ahead logging, with retries, because this pragma does not wait for another process's lock."""
    deadline = time.monotonic() + _BUSY_SECONDS
    while True:
        try:
            database.execute("PRAGMA journal_mode = WAL")
            return
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                raise
            time.sleep(0.02)
