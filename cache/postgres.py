"""The PostgreSQL store, which several machines can share."""

import re
import threading
import time
from collections.abc import Iterator, Sequence
from typing import Any

import psycopg
from psycopg.conninfo import conninfo_to_dict, make_conninfo

from skill_oracle.cache.schema import migration
from skill_oracle.cache.sql import SqlStore, claim_number, refuse_newer
from skill_oracle.cache.store import FORMAT_VERSION
from skill_oracle.proto.errors import BadInput, Unavailable

_Connection = psycopg.Connection[tuple[Any, ...]]

_FORMAT_TABLE = (
    "CREATE TABLE skill_oracle_format (version INTEGER NOT NULL); INSERT INTO skill_oracle_format VALUES (0)"
)
_TABLES = "SELECT tablename FROM pg_tables WHERE schemaname !~ '^(pg_|information_schema$)'"
# This advisory lock cannot clash with a trial's claim, because no claim has a negative number.
_SCHEMA_LOCK = -int.from_bytes(b"SkOr")
# Without keepalives, each end would wait for hours on a machine that has vanished, and that machine's claims on trials
# would stay held.
_DEFAULTS: dict[str, Any] = {
    "connect_timeout": 10,
    "keepalives_idle": 30,
    "keepalives_interval": 10,
    "tcp_user_timeout": 60_000,
    "application_name": "skill-oracle",
}
_SESSION = (
    "SET tcp_keepalives_idle = 30; SET tcp_keepalives_interval = 10; SET tcp_keepalives_count = 3",
    "SET default_transaction_isolation = 'read committed'",
    # A trial that was reported as stored must survive a crash of the database.
    "SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off'",
    "SELECT set_config(name, '0', false) FROM pg_settings WHERE name = 'idle_session_timeout'",
)
_RESTART_SECONDS = 30.0


class PostgresStore(SqlStore):
    """A store in PostgreSQL. It connects at the first use, and again whenever the connection is lost."""

    def __init__(self, url: str) -> None:
        settings = _settings(url)
        self._conninfo = make_conninfo("", **_DEFAULTS | settings | {"client_encoding": "UTF8"})
        server = ":".join(settings[part] for part in ("host", "port") if part in settings)
        self._name = f"in PostgreSQL ({settings.get('dbname', 'the default database')} at {server or 'this machine'})"
        self._lock = threading.Lock()
        self._claims: set[int] = set()
        self._database: _Connection | None = None
        self._wait_until = 0.0

    def claim(self, trial: bytes) -> bool:
        """Claim a trial with an advisory lock.

        The lock belongs to the connection. Taking it twice would need two releases, so a held lock is not taken again.
        """
        number = claim_number(trial)
        with self._lock:
            if number in self._claims or self._run("SELECT pg_try_advisory_lock(?)", (number,))[0][0]:
                self._claims.add(number)
            return number in self._claims

    def release(self, trial: bytes) -> None:
        number = claim_number(trial)
        with self._lock:
            if self._database and number in self._claims:
                try:
                    self._database.execute("SELECT pg_advisory_unlock(%s)", (number,))
                except psycopg.Error:
                    self._drop()
            self._claims.discard(number)

    def close(self) -> None:
        with self._lock:
            self._drop()
            self._claims.clear()
            self._wait_until = 0

    def _drop(self) -> None:
        if self._database:
            self._database.close()
            self._wait_until = time.monotonic() + _RESTART_SECONDS
        self._database = None

    def _execute(self, query: str, values: Sequence[object] = (), write: bool = False) -> list[Any]:
        with self._lock:
            return self._run(query, values)

    def _run(self, query: str, values: Sequence[object]) -> list[Any]:
        """Run a statement, and repeat it if the connection is lost, which is safe for all of the store's statements.

        It waits for the database to come back only if the database has answered before.
        """
        losses = 0
        while True:
            try:
                self._database = self._database or self._open()
                cursor = self._database.execute(query.replace("?", "%s"), values, binary=True)
                return cursor.fetchall() if cursor.description else []
            except (psycopg.Error, UnicodeError) as error:
                if self._database and self._database.closed:
                    self._drop()
                    losses += 1
                # The statement itself may be what brings the database down, as on a full disk.
                if self._database or losses > 2 or time.monotonic() > self._wait_until:
                    raise self._unusable(error) from None
            time.sleep(0.1)

    def structural_damage(self) -> Iterator[str]:
        query = """SELECT indexrelid::regclass::text FROM pg_index WHERE NOT indisvalid
            AND indrelid IN ('skills'::regclass, 'traces'::regclass, 'verdicts'::regclass)"""
        return (f"The index {name} is not valid." for (name,) in self._execute(query))

    def _unusable(self, cause: object) -> Unavailable:
        said = str(cause).partition("\n")[0].rstrip(".")
        return Unavailable(f"The cache {self._name} cannot be used: {said}. Mend it, or name another with --cache.")

    def _open(self) -> _Connection:
        database = psycopg.connect(self._conninfo, autocommit=True)
        try:
            database.execute("; ".join(_SESSION))
            self._check_format(database)
            # Take this store's claims again. If another oracle took one meanwhile, both run that trial and both
            # attempts count.
            taken = "SELECT number FROM unnest(%s::bigint[]) AS number WHERE pg_try_advisory_lock(number)"
            self._claims = {number for (number,) in database.execute(taken, (list(self._claims),))}
        except BaseException:
            database.close()
            raise
        return database

    def _check_format(self, database: _Connection) -> None:
        with database.transaction():
            database.execute("SELECT pg_advisory_xact_lock(%s)", (_SCHEMA_LOCK,))
            if not (tables := database.execute(_TABLES).fetchall()):
                database.execute(_FORMAT_TABLE)
            elif ("skill_oracle_format",) not in tables:
                raise BadInput(
                    f"The database {self._name} is not a skill-oracle cache: it has other tables. "
                    "Name an empty one with --cache."
                )
            for (version,) in database.execute("SELECT version FROM skill_oracle_format").fetchall():
                refuse_newer(self._name, version)
                if steps := migration(version, "BIGINT GENERATED ALWAYS AS IDENTITY PRIMARY KEY", "BYTEA"):
                    database.execute("; ".join([*steps, f"UPDATE skill_oracle_format SET version = {FORMAT_VERSION}"]))


def _settings(url: str) -> dict[str, Any]:
    """Parse the URL, and refuse any that could leak its password.

    libpq's errors quote a URL that it cannot read, and it may mistake part of a password for a host or database name.
    """
    try:
        settings = conninfo_to_dict(url)
    except (psycopg.Error, UnicodeError):
        settings = None
    if (
        settings is None
        or not re.fullmatch(r"\w+://([^@/?\0]*@)?[^@\0]*", url)
        or not re.fullmatch(r"[\d,]*", str(settings.get("port", "")))
        or any("password=" in str(value).lower() for name, value in settings.items() if "password" not in name)
    ):
        raise BadInput(
            "The cache's URL cannot be read. Write it as postgresql://USER:PASSWORD@HOST:PORT/DATABASE?OPTION=VALUE, "
            "and percent-encode any @ / ? & % or space within a part."
        )
    return settings
