"""What every kind of store does, and then what is one kind's own."""

import contextlib
import pickle
import sqlite3
import subprocess
import sys
import threading
import traceback
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from postgres import PASSWORD, execute

from builders import cli, wait_for, write_files, write_skill
from skill_oracle.cache.location import open_store, parse_place
from skill_oracle.cache.store import Corrupt
from skill_oracle.oracle import config
from skill_oracle.proto.errors import BadInput, Unavailable
from skill_oracle.v1.service_pb2 import VerdictFilter, VerdictRecord
from skill_oracle.v1.skill_pb2 import Skill
from skill_oracle.v1.trace_pb2 import Trace, TrialKey
from skill_oracle.v1.verdict_pb2 import DECISION_ACCEPT, DECISION_REJECT, REASON_CODE_INCOMPLETE

FEW = {"gate": {"first_trials": 2, "extended_trials": 5, "baseline_trials": 5}}
HOLD_CLAIM = """
import sys
from skill_oracle.cache.location import open_store, parse_place
store = open_store(parse_place(sys.argv[1]))
print(store.claim(b"released"), store.claim(b"released"), store.release(b"released"), store.claim(b"held"), flush=True)
input()
"""


def trace(name, index=0, **key):
    return Trace(id=name, key=TrialKey(**{"skill": "s", "task": "t", "agent": "a", "index": index, **key}))


def tamper(place, statement):
    if "://" in place:
        return execute(place, statement)
    with contextlib.closing(sqlite3.connect(place, isolation_level=None)) as database:
        return database.execute(statement).fetchall()


@pytest.fixture
def opened():
    with contextlib.ExitStack() as stack:
        yield lambda place: stack.enter_context(contextlib.closing(open_store(parse_place(str(place)))))


@pytest.fixture
def store(opened, place):
    return opened(place)


def test_traces_come_back_whole_after_reopening(opened, place):
    stored = trace("1", 7, image="i", backend="b", limits="l", upstream="u", capture_version=3, references=["r"])
    opened(place).put_trace(stored)
    store = opened(place)
    assert (store.get_trace("1"), store.attempts("s", "t", "a")) == (stored, [("1", stored.key)])
    assert [store.get_trace(name) for name in ("2", "\0", "%s?'")] == [None] * 3


def test_attempts_accumulate_and_are_never_replaced(store):
    for one in (trace("b"), trace("a"), trace("c", 1), trace("d", skill="other")):
        assert store.put_trace(one)
    assert not store.put_trace(trace("a", 5))
    assert [attempt.trace_id for attempt in store.attempts("s", "t", "a", 0)] == ["b", "a"]


def test_an_open_attempt_rules_out_a_stored_verdict_and_is_paid_for_once_its_machine_is_away(store):
    label = Trace(id="1", key=TrialKey(skill="s"), caller="ci", started_unix_us=5, charge={"dollars": 2})
    store.open_attempt(label, "one.example")
    assert (store.open_attempts("s"), store.open_attempts("other")) == ([(label, "one.example", 0)], [])
    assert store.state("s", "", "") is None and store.state("other", "s", "")
    assert (store.charges("ci", "", 0), store.spent("ci", 0)) == ([], (0, 0))
    store.set_lost_time("1", 9)
    assert (store.charges("ci", "", 0), store.spent("ci", 0)) == ([2], (1, 5))
    store.close_attempt("1")
    assert store.open_attempts() == [] and store.state("s", "", "")


def test_traces_are_counted_listed_and_pruned(store):
    assert (store.spent("ci", 0), store.stats().stored_bytes) == ((0, 0), 0)
    for number in range(1, 4):
        store.put_skill(f"s{number}", Skill())
        key = TrialKey(skill=f"s{number}")
        store.put_trace(Trace(id=str(number), key=key, caller="ci", started_unix_us=number << 50))
    assert (store.spent("ci", 2 << 50), list(store.trace_ids(3 << 50))) == ((2, 2 << 50), ["1", "2"])
    store.remove_trace("1")
    assert (store.remove_unused_skills(), list(store.skill_digests())) == (1, ["s2", "s3"])
    stats = store.stats()
    assert (stats.counts.traces, stats.oldest_unix_us, stats.newest_unix_us) == (2, 2 << 50, 3 << 50)


def test_verdicts_are_found_by_label_and_decision(store):
    for name, label, decision in (("1", "", DECISION_ACCEPT), ("2", "é\0", DECISION_REJECT)):
        assert store.put_verdict(VerdictRecord(verdict={"id": name, "label": label, "decision": decision}))
    filters = ({}, {"label": ""}, {"label": "é\0"}, {"decision": DECISION_REJECT})
    assert [list(store.verdict_ids(VerdictFilter(**one))) for one in filters] == [["1", "2"], ["1"], ["2"], ["2"]]
    store.remove_verdict("1")
    assert (store.get_verdict("1"), store.get_verdict("2").verdict.label) == (None, "é\0")


def test_an_empty_store_may_be_opened_by_many_at_once(opened, place):
    together = threading.Barrier(8)

    def put(store):
        return store.put_trace(trace(str(together.wait())))

    with ThreadPoolExecutor(8) as pool:
        assert all(pool.map(put, [opened(place) for _ in range(8)]))
    assert len(opened(place).attempts("s", "t", "a")) == 8


def test_a_claim_ends_when_it_is_released_or_its_process_dies(store, place):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", HOLD_CLAIM, place], text=True, **pipes) as holder:
        assert holder.stdout.readline() == "True True None True\n"
        assert (store.claim(b"released"), store.claim(b"held")) == (True, False)
        holder.kill()
    assert wait_for(lambda: store.claim(b"held"), 20)


def test_a_damaged_trace_is_named_and_gives_incomplete(start, store, place, tmp_path):
    skill = write_skill(tmp_path / "skill")
    assert start(cache=place, policies=FEW).evaluate(skill, agent="entrypoint").decision == DECISION_ACCEPT
    name = next(store.trace_ids())
    tamper(place, f"UPDATE traces SET body = substr(body, 2) WHERE id = '{name}'")
    with pytest.raises(Corrupt, match=f"trace {name}"):
        store.get_trace(name)
    verdict = start(cache=place, policies=FEW).evaluate(skill)
    assert verdict.decision != DECISION_ACCEPT and PASSWORD not in str(verdict)
    assert [(reason.code, name in str(reason)) for reason in verdict.reasons] == [(REASON_CODE_INCOMPLETE, True)]


def test_a_newer_format_is_refused(store, place):
    store.put_trace(trace("1"))
    store.close()
    tamper(place, "UPDATE skill_oracle_format SET version = 99" if "://" in place else "PRAGMA user_version = 99")
    with pytest.raises(Unavailable, match="format 99, from a newer release"):
        store.get_trace("1")


def test_someone_elses_database_is_refused_and_left_alone(store, place):
    tamper(place, "CREATE TABLE traces (mine TEXT)")

    def contents():
        return execute(place, "SELECT oid FROM pg_class ORDER BY 1") if "://" in place else Path(place).read_bytes()

    before = contents()
    with pytest.raises(BadInput, match="not a skill-oracle cache"):
        store.put_trace(trace("1"))
    assert contents() == before


def test_a_file_that_is_no_database_is_refused_and_left_alone(opened, tmp_path):
    notes = write_files(tmp_path, {"other.db": "notes\n" * 100}) / "other.db"
    with pytest.raises(BadInput, match="not a skill-oracle cache"):
        opened(notes).put_trace(trace("1"))
    assert notes.read_text() == "notes\n" * 100


def test_reading_makes_nothing_on_disk(opened, tmp_path):
    assert opened(tmp_path / "cache").get_skill("x") is None
    assert not list(tmp_path.iterdir())


def test_a_write_waits_for_postgres_to_restart_and_claims_are_taken_again(opened, cluster, postgres):
    store = opened(postgres)
    assert store.put_trace(trace("before")) and store.claim(b"held")
    cluster.stop()
    with ThreadPoolExecutor() as pool:
        writing = pool.submit(store.put_trace, trace("during"))
        cluster.start()
    assert writing.result() and list(store.trace_ids()) == ["before", "during"]
    assert not opened(postgres).claim(b"held")


def test_a_long_outage_fails_a_write_and_leaves_no_claim_held(opened, cluster, postgres, monkeypatch):
    monkeypatch.setattr("skill_oracle.cache.postgres._RESTART_SECONDS", 0.2)
    store = opened(postgres)
    assert store.claim(b"held")
    cluster.stop()
    try:
        with pytest.raises(Unavailable, match="cannot be used"):
            store.put_trace(trace("during"))
        store.release(b"held")
    finally:
        cluster.start()
    assert store.put_trace(trace("during"))
    assert opened(postgres).claim(b"held")


@pytest.mark.parametrize(
    ("url", "problem"),
    [
        ("postgresql://oracle:hunter2@/postgres?host=HOST", "password authentication failed"),
        ("postgres://oracle@/postgres?host=HOST&password=hunter2", "password authentication failed"),
        ("postgresql://oracle:hunter2@/postgres?host=HOST/absent", "No such file"),
        ("postgresql://oracle:x@hunter2@/postgres?host=HOST", "percent-encode"),
        ("postgresql://oracle:1/hunter2@/postgres?host=HOST", "percent-encode"),
        ("postgresql://oracle:hunter2%zz@/postgres?host=HOST", "percent-encode"),
        ("postgresql://oracle:hunter2%ff@/postgres?host=HOST", "percent-encode"),
        ("postgresql://oracle:hunter2/postgres?host=HOST", "percent-encode"),
        ("postgresql:///postgres?host=HOST&password=x&hunter2", "percent-encode"),
        ("postgresql:///postgres?host=HOST&sslmode=require?password=hunter2", "percent-encode"),
        ("postgresql:/oracle:hunter2@db.example/evidence", "starts with postgresql://"),
        ("mysql://oracle:hunter2@db.example/evidence", "starts with postgresql://"),
        ("host=HOST password=hunter2", "starts with postgresql://"),
    ],
)
def test_a_bad_url_is_explained_without_its_password(opened, cluster, url, problem):
    with pytest.raises((BadInput, Unavailable), match=problem) as caught:
        opened(url.replace("HOST", str(cluster.folder))).stats()
    assert "hunter2" not in "".join(traceback.format_exception(caught.value))


def test_a_missing_driver_is_named(opened, postgres, monkeypatch):
    monkeypatch.setitem(sys.modules, "psycopg", None)
    monkeypatch.delitem(sys.modules, "skill_oracle.cache.postgres", raising=False)
    with pytest.raises(Unavailable, match="`postgres` extra"):
        opened(postgres)


def test_a_config_takes_a_path_or_a_url_and_does_not_show_it(postgres, tmp_path):
    write_files(tmp_path, {"path.toml": 'cache = "kept"', "url.toml": f'cache = "{postgres}"'})
    assert config.load(tmp_path / "path.toml").cache == tmp_path / "kept"
    loaded = pickle.loads(pickle.dumps(config.load(tmp_path / "url.toml")))
    assert loaded.cache == parse_place(postgres) and PASSWORD not in f"{loaded} {loaded!r}"


def test_the_cache_option_takes_a_url(opened, postgres, tmp_path):
    done = cli("run", write_skill(tmp_path / "skill"), "--cache", postgres, "--format", "json", cwd=tmp_path)
    (name,) = opened(postgres).trace_ids()
    assert done.returncode == 0 and name in done.stdout and PASSWORD not in done.stdout + done.stderr


def test_the_processes_of_a_rescore_reach_postgres(start, postgres, tmp_path):
    oracle, skill = start(cache=postgres, policies=FEW), write_skill(tmp_path / "skill")
    # Fewer would be replayed in the oracle's own process.
    ids = [oracle.evaluate(skill, agent="entrypoint", label=str(number)).id for number in range(16)]
    replayed = [(one.verdict_id, one.verdict.decision) for one in oracle.rescore()]
    assert replayed == [(name, DECISION_ACCEPT) for name in ids]
