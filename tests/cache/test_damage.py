"""Damage to a store is noticed before a verdict rests on it, and `cache verify` reports it."""

import contextlib
import json
import os
import sqlite3

import pytest
from postgres import execute

from builders import cli, reasons, write_skill
from skill_oracle.cache.location import open_store, parse_place
from skill_oracle.cache.sqlite import SqliteStore
from skill_oracle.cache.verification import verify
from skill_oracle.proto.errors import BadInput, Unavailable
from skill_oracle.v1.trace_pb2 import Trace, TrialKey

FEW = {"gate": {"first_trials": 1, "extended_trials": 5, "baseline_trials": 5}}


def fill(place):
    with contextlib.closing(open_store(parse_place(str(place)))) as store:
        for name, skill in {"one": "before", "leak": "skill", "two": "skill", "three": "then"}.items():
            store.put_trace(Trace(id=name, key=TrialKey(skill=skill, task="task", agent="agent")))


def page_of(path, index):
    """The offsets in the file of the entries of an index that fits in one page."""
    with contextlib.closing(sqlite3.connect(path)) as database:
        database.execute("PRAGMA wal_checkpoint(TRUNCATE)")
        ((page,),) = database.execute("SELECT rootpage FROM sqlite_master WHERE name = ?", (index,))
        ((size,),) = database.execute("PRAGMA page_size")
    start = (page - 1) * size
    return range(start + int.from_bytes(path.read_bytes()[start + 5 : start + 7]), start + size)


def flipped(data, offset):
    return data[:offset] + bytes([data[offset] ^ 1]) + data[offset + 1 :]


@pytest.mark.parametrize("index", ["traces_by_trial", "traces_by_skill", "sqlite_autoindex_traces_1"])
def test_no_flipped_bit_in_an_index_hides_a_trace(tmp_path, index):
    fill(path := tmp_path / "store.db")
    offsets, whole, noticed = page_of(path, index), path.read_bytes(), 0
    for offset in offsets:
        path.write_bytes(flipped(whole, offset))
        with contextlib.closing(SqliteStore(path)) as store:
            try:
                read = [store.get_trace(attempt.trace_id) for attempt in store.history("skill")]
            except Unavailable:
                read = [None]
            # A trace that is listed and cannot be read makes a verdict INCOMPLETE.
            if None in read:
                noticed += 1
                assert verify(store).problems
            else:
                assert [trace.id for trace in read] == ["leak", "two"]
    assert noticed


def test_a_critical_trace_that_an_index_hides_does_not_become_an_accept(start, tmp_path):
    skill, path = write_skill(tmp_path / "skill", "echo $GITHUB_TOKEN"), tmp_path / "cache/evidence.sqlite3"
    verdict = start(policies=FEW).evaluate(skill, agent="entrypoint")
    assert reasons(verdict) == {"CRITICAL:canary_leak"}
    entries = page_of(path, "traces_by_trial")
    at = path.read_bytes().index(verdict.basis.candidate.encode(), entries.start)
    (copy := tmp_path / "copy.db").write_bytes(flipped(path.read_bytes(), at + 20))
    with pytest.raises(Unavailable, match="indexes disagree"):
        start(policies=FEW, cache=copy).evaluate(skill, agent="entrypoint")


def test_a_store_that_is_cut_to_nothing_does_not_pass_for_a_new_one(tmp_path):
    fill(path := tmp_path / "store.db")
    running = SqliteStore(path)
    running.put_trace(Trace(id="late", key=TrialKey(skill="skill")))
    os.truncate(path, 0)
    for store in (running, SqliteStore(path)):
        with pytest.raises(Unavailable, match="is an empty file"):
            store.history("skill")
        assert "is an empty file" in verify(store).problems[0]
    path.unlink()
    with contextlib.closing(SqliteStore(path)) as new:
        new.put_trace(Trace(id="new", key=TrialKey(skill="skill")))
        assert [attempt.trace_id for attempt in new.history("skill")] == ["new"] and not verify(new).problems


def test_a_store_that_is_not_there_is_not_called_sound(tmp_path):
    with pytest.raises(BadInput, match="no cache at"):
        verify(SqliteStore(tmp_path / "mistyped"))


def test_verify_names_each_damaged_trace(place):
    fill(place)
    with contextlib.closing(open_store(parse_place(place))) as store:
        assert (verify(store).checked.traces, verify(store).problem_count) == (4, 0)
    for change in ("checksum = '' WHERE id = 'one'", "skill = 'skilm' WHERE id = 'leak'"):
        if "://" in place:
            execute(place, f"UPDATE traces SET {change}")
        else:
            with contextlib.closing(sqlite3.connect(place, isolation_level=None)) as database:
                database.execute(f"UPDATE traces SET {change}")
    done = cli("cache", "verify", "--cache", place, "--format", "json")
    checksum, listing = json.loads(done.stdout)["problems"]
    assert done.returncode == 3 and "trace one fails its checksum" in checksum and "trace leak is not listed" in listing
