"""The store's tables, as the statements that bring a store from each format to the next."""

from skill_oracle.cache.store import FORMAT_VERSION

# A new store goes through every step, so it cannot differ from one that was migrated.
_STEPS = (
    (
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
    ),
    (
        # Both hold a JSON object, or nothing. The first has those fields of the trial's key that have no column.
        "ALTER TABLE traces ADD COLUMN rest_of_key TEXT NOT NULL DEFAULT ''",
        "ALTER TABLE traces ADD COLUMN charge TEXT NOT NULL DEFAULT ''",
        "CREATE INDEX traces_by_skill ON traces (skill)",
        "CREATE INDEX verdicts_by_candidate ON verdicts (candidate)",
        # This table is small, and has no index by skill, because a damaged index could hide a row.
        """CREATE TABLE open_attempts (
            serial {serial}, id TEXT NOT NULL UNIQUE, skill TEXT NOT NULL, machine TEXT NOT NULL,
            caller TEXT NOT NULL, charge TEXT NOT NULL, unix_us BIGINT NOT NULL, lost_unix_us BIGINT NOT NULL DEFAULT 0,
            checksum TEXT NOT NULL, body {bytes} NOT NULL)""",
    ),
)
assert len(_STEPS) == FORMAT_VERSION, "each format has one step"


def migration(version: int, serial_type: str, bytes_type: str) -> list[str]:
    """Return the statements that bring a store of this format up to date. An empty database has format 0.

    The types are the database's own, for numbering rows in order and for blobs.
    """
    return [one.format(serial=serial_type, bytes=bytes_type) for step in _STEPS[version:] for one in step]
