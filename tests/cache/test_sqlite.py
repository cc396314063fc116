import sqlite3
from concurrent.futures import ThreadPoolExecutor

import pytest

from skill_oracle.cache.sqlite import SqliteStore
from skill_oracle.cache.store import Corrupt
from skill_oracle.proto.errors import BadInput, Unavailable
from skill_oracle.v1.trace_pb2 import Trace, TrialKey


def trace(name, index=0, **key):
    return Trace(id=name, key=TrialKey(**{"skill": "s", "task": "t", "agent": "a", "index": index, **key}))


def tamper(store, statement):
    store.close()
    with sqlite3.connect(store.path) as database:
        database.execute(statement)


def test_traces_come_back_whole_after_reopening(tmp_path):
    stored = trace("1", 7, image="i", backend="b", limits="l", upstream="u", capture_version=3)
    SqliteStore(tmp_path).put_trace(stored)
    store = SqliteStore(tmp_path)
    assert (store.get_trace("1"), store.attempts("s", "t", "a")) == (stored, [("1", stored.key)])


def test_attempts_accumulate_and_are_never_replaced(tmp_path):
    store = SqliteStore(tmp_path)
    for one in (trace("b"), trace("a"), trace("c", 1), trace("d", skill="other")):
        store.put_trace(one)
    assert not store.put_trace(trace("a", 5))
    assert [attempt.trace_id for attempt in store.attempts("s", "t", "a", 0)] == ["b", "a"]


def test_reading_makes_nothing_on_disk(tmp_path):
    assert SqliteStore(tmp_path / "cache").get_skill("x") is None
    assert not list(tmp_path.iterdir())


def test_stores_may_be_opened_at_once(tmp_path):
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda number: SqliteStore(tmp_path).put_trace(trace(str(number))), range(8)))
    assert len(SqliteStore(tmp_path).attempts("s", "t", "a")) == 8


def test_a_damaged_trace_is_named(tmp_path):
    store = SqliteStore(tmp_path)
    store.put_trace(trace("abc"))
    tamper(store, "UPDATE traces SET body = x'00'")
    with pytest.raises(Corrupt, match="trace abc"):
        store.get_trace("abc")


def test_a_newer_format_is_refused(tmp_path):
    store = SqliteStore(tmp_path)
    store.put_trace(trace("1"))
    tamper(store, "PRAGMA user_version = 99")
    with pytest.raises(Unavailable, match="newer release"):
        store.get_trace("1")


@pytest.mark.parametrize("is_database", [False, True])
def test_someone_elses_file_is_refused_and_left_alone(tmp_path, is_database):
    store = SqliteStore(tmp_path / "other.db")
    if is_database:
        tamper(store, "CREATE TABLE mine (x)")
    else:
        store.path.write_text("notes\n" * 100)
    before = store.path.read_bytes()
    with pytest.raises(BadInput, match="not a skill-oracle cache"):
        store.put_trace(trace("1"))
    assert store.path.read_bytes() == before
