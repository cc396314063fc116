"""Reads the location of a store, and opens the kind of store that it names."""

import re
from dataclasses import dataclass, field
from pathlib import Path

from skill_oracle.cache.sqlite import SqliteStore
from skill_oracle.cache.store import Store
from skill_oracle.proto.errors import BadInput, Unavailable

# This also matches a mistyped database URL. Read as a folder, it would start an empty cache with a password in its
# name.
_MEANS_DATABASE = re.compile(r"://|\bpostgres(ql)?:|^(host|dbname)\s*=|\spassword\s*=", re.IGNORECASE)


@dataclass(frozen=True)
class DatabaseUrl:
    """The URL of a database. Its `repr` leaves out the text."""

    # The URL may hold a password.
    text: str = field(repr=False)


Place = Path | DatabaseUrl


def parse_place(text: str, folder: Path = Path()) -> Place:
    """Read a database URL or a path. A relative path starts from `folder`."""
    return DatabaseUrl(text.strip()) if _MEANS_DATABASE.search(text) else folder / Path(text).expanduser()


def open_store(place: Place) -> Store:
    if isinstance(place, Path):
        return SqliteStore(place)
    if not place.text.startswith(("postgresql://", "postgres://")):
        raise BadInput("The cache must be a folder, a SQLite file or a URL that starts with postgresql://.")
    try:
        from skill_oracle.cache.postgres import PostgresStore
    except ImportError:
        raise Unavailable(
            "A cache in PostgreSQL needs psycopg, which cannot be loaded. "
            "Install skill-oracle with its `postgres` extra."
        ) from None
    return PostgresStore(place.text)
