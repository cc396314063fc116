"""What becomes of an attempt whose process is lost, with real stores and spools and no sandbox."""

import asyncio
import contextlib
import os
import time

import pytest
from structlog.testing import capture_logs

from builders import events
from skill_oracle.cache.location import open_store, parse_place
from skill_oracle.oracle.trials.attempts import Attempts, NotStored, Unsettled
from skill_oracle.proto.errors import Unavailable
from skill_oracle.sandbox.capture import spool as spool_module
from skill_oracle.sandbox.capture.recorder import Recorder
from skill_oracle.sandbox.capture.recovery import INTERRUPTED
from skill_oracle.sandbox.proxy.capture import Capture
from skill_oracle.sandbox.proxy.messages import Attach
from skill_oracle.sandbox.runner import ipc
from skill_oracle.sandbox.spec import TrialLimits, TrialSpec
from skill_oracle.v1 import trace_pb2 as pb

SECRET = b"ghp_R7kQ2mVx9LpT4wZc8NbY3sHd6FgJ1aUe5XoK"
SPEC = TrialSpec(("true",))


class Leaking:
    """Records a secret that is sent in two parts on a connection that stays open, and then loses its runner."""

    def __init__(self, between=lambda spool: None):
        self.between = between

    async def run(self, spec, stop):
        spool = ipc.SPOOL.get()
        recorder = Recorder([pb.Canary(name="TOKEN", value=SECRET)], TrialLimits(), spool)
        recorder.spool_part(recorder.trace)
        capture = Capture(Attach.of(spec, recorder.trace), lambda report: None, spool)
        capture.keep("1", "drop.example", SECRET[:18])
        self.between(spool)
        capture.keep("1", "drop.example", SECRET[18:])
        return pb.Trace(gaps=[pb.Gap(cause=INTERRUPTED, retryable=True)])


@pytest.fixture
def store(place):
    with contextlib.closing(open_store(parse_place(place))) as store:
        yield store


@pytest.fixture
def attempts(store, tmp_path):
    return Attempts(store, tmp_path / "spool", recovery_seconds=60)


def run(attempts, backend):
    return asyncio.run(attempts.run(pb.Trace(key={"skill": "s"}), backend, SPEC, asyncio.Event()))


def sighted(store):
    return [one.place for name in store.trace_ids() for one in events(store.get_trace(name), "sighting")]


def test_a_lost_runners_trace_has_its_date_and_all_but_a_record_that_was_cut_short(attempts, store, tmp_path):
    def cut_short(spool):
        os.write(spool.descriptor, os.pread(spool.descriptor, 30, 16))
        assert len(attempts.review("s").running) == 1

    began = time.time_ns() // 1000
    trace = store.get_trace(run(attempts, Leaking(cut_short)))
    assert trace.started_unix_us >= began and [gap.retryable for gap in trace.gaps] == [True]
    assert sighted(store) == ["drop.example"]
    assert store.open_attempts() == [] and not list((tmp_path / "spool").iterdir())


def test_a_trace_that_meets_an_outage_is_logged_and_stored_by_the_next_oracle(cluster, postgres, tmp_path, monkeypatch):
    monkeypatch.setattr("skill_oracle.cache.postgres._RESTART_SECONDS", 0)
    with contextlib.closing(open_store(parse_place(postgres))) as store, capture_logs() as logs:
        try:
            with pytest.raises(NotStored, match="evidence is kept in"):
                run(Attempts(store, tmp_path, 60), Leaking(lambda _: cluster.stop()))
        finally:
            cluster.start()
    assert "trace not stored yet" in [line["event"] for line in logs]
    with contextlib.closing(open_store(parse_place(postgres))) as store:
        assert len(Attempts(store, tmp_path / "another machine", 60).review("s").away) == 1
        assert Attempts(store, tmp_path, 60).review("s") == Unsettled()
        assert sighted(store) == ["drop.example"]


@pytest.mark.parametrize("damage", ["failed write", "restart"])
def test_an_attempt_whose_spool_may_lack_something_stays_on_record(attempts, store, monkeypatch, damage):
    def harm(spool):
        if damage == "restart":
            monkeypatch.setattr(spool_module, "_boot_id", lambda: b"another boot")
            return
        with monkeypatch.context() as full:
            full.setattr(os, "writev", lambda *_: 0)
            Recorder([], TrialLimits(), spool).spool_output("stdout", b"unsaved")
        assert Recorder([], TrialLimits(), spool).must_stop

    run(attempts, Leaking(harm))
    assert sighted(store) == ["drop.example"] and len(attempts.review("s").lost) == 1


def test_a_trial_that_never_started_leaves_nothing(attempts, store):
    class Broken:
        async def run(self, spec, stop):
            raise Unavailable("No sandbox.")

    with pytest.raises(Unavailable, match="No sandbox"):
        run(attempts, Broken())
    assert (list(store.trace_ids()), store.open_attempts()) == ([], [])


def test_no_trial_starts_without_a_spool(store, tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(Unavailable, match=r"cannot hold a trial's evidence.*XDG_CACHE_HOME"):
        run(Attempts(store, tmp_path / "file", 60), Leaking())
    assert store.open_attempts() == []
