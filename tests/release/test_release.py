"""What the first release offered keeps working, and what it stored keeps opening."""

import contextlib
import json
import os
import shutil
import sqlite3
import subprocess
import sys
from pathlib import Path

import grpc
import psycopg
import pytest
from release.make_fixtures import CONFIG, FIXTURES, checksum, options

from builders import ROOT, cli
from skill_oracle.cache.location import open_store, parse_place
from skill_oracle.oracle.config import Config
from skill_oracle.oracle.server import app
from skill_oracle.v1.cache_pb2 import ExportRequest
from skill_oracle.v1.cache_pb2_grpc import CacheServiceStub

ENV = os.environ | {"PATH": f"{os.path.dirname(sys.executable)}:{os.environ['PATH']}"}
STORED = {kind: sorted(sums) for kind, sums in json.loads((FIXTURES / "checksums.json").read_text()).items()}


@pytest.fixture(params=["sqlite", "postgres"])
def store(request, tmp_path):
    """The release's store. In PostgreSQL it has the same tables and rows, with that database's types."""
    path = shutil.copy(FIXTURES / "store.sqlite3", tmp_path)
    if request.param == "sqlite":
        return path
    url, serial = request.getfixturevalue("postgres"), "BIGINT GENERATED ALWAYS AS IDENTITY PRIMARY KEY"
    with contextlib.closing(sqlite3.connect(path)) as source, psycopg.connect(url) as target:
        for (text,) in source.execute("SELECT sql FROM sqlite_master WHERE name NOT LIKE 'sqlite%' ORDER BY rowid"):
            target.execute(text.replace("INTEGER PRIMARY KEY AUTOINCREMENT", serial).replace("BLOB", "BYTEA"))
        for table in ("skills", "traces", "verdicts"):
            for _, *row in source.execute(f"SELECT * FROM {table} ORDER BY serial"):
                target.execute(f"INSERT INTO {table} VALUES (DEFAULT{', %s' * len(row)})", row)
        target.execute("CREATE TABLE skill_oracle_format AS SELECT 1 AS version")
    return url


def contents(address):
    found = {kind: [] for kind in STORED}
    with grpc.insecure_channel(address) as channel:
        for response in CacheServiceStub(channel).Export(ExportRequest()):
            kind = response.record.WhichOneof("kind")
            found[kind].append(checksum(getattr(response.record, kind)))
    return {kind: sorted(sums) for kind, sums in found.items()}


def test_its_store_opens_whole(store):
    with app.embedded(Config.model_validate({"cache": store})) as address:
        assert contents(address) == STORED


def test_its_store_is_migrated_once_and_finds_each_trace_by_its_key(store):
    for _ in range(2):
        with contextlib.closing(open_store(parse_place(store))) as opened:
            traces = list(map(opened.get_trace, opened.trace_ids()))
            assert len(traces) == len(STORED["trace"]) and opened.open_attempts() == []
            for trace in traces:
                assert (trace.id, trace.key) in opened.attempts(trace.key.skill, trace.key.task, trace.key.agent)


def test_its_export_is_imported_whole(place):
    with app.embedded(Config.model_validate({"cache": place})) as address:
        done = cli("cache", "import", FIXTURES / "export.zst", "--server", address)
        assert done.returncode == 0, done.stderr
        assert contents(address) == STORED


def test_its_verdicts_are_unchanged_and_say_what_their_traces_could_not_show(store):
    done = cli("rescore", "--config", CONFIG, "--cache", store, "--format", "jsonl")
    lines = [json.loads(line) for line in done.stdout.splitlines()]
    assert [line for line in lines if line["change"] != "CHANGE_UNCHANGED"] == [] and done.returncode == 0
    assert all("line coverage" in line["not_shown"] for line in lines if line["label"] != "imported")
    assert {line["label"]: line["was"].removeprefix("DECISION_") for line in lines} == {
        **dict.fromkeys(("accept", "no-baseline", "runbook", "model"), "ACCEPT"),
        **dict.fromkeys(("rate", "critical", "imported"), "REJECT"),
    }


@pytest.mark.slow
def test_a_script_written_against_it_passes(tmp_path):
    script = Path(__file__).with_name("client_script.py")
    done = subprocess.run([sys.executable, script], cwd=tmp_path, env=ENV, capture_output=True, text=True)
    assert done.stdout == "passed\n", done.stderr


def test_its_commands_and_options_are_still_there():
    today, released = options(), json.loads((FIXTURES / "options.json").read_text())
    assert released.keys() <= today.keys()
    assert [(name, flag) for name, flags in released.items() for flag in flags if flag not in today[name]] == []


def test_no_change_to_the_protos_breaks_its_clients():
    command = ["buf", "breaking", ROOT / "proto", "--against", FIXTURES / "protos.binpb"]
    done = subprocess.run(command, env=ENV, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, "")
