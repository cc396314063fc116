"""A real `serve` on each kind of store: killed, short of disk, and beside another."""

import contextlib
import ctypes
import os
import random
import signal
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from postgres import PASSWORD, execute

import builders
import forked
import needs
from builders import descendants, serving, wait_for, write_skill
from skill_oracle.cache.location import open_store, parse_place
from skill_oracle.clients import Client
from skill_oracle.proto.errors import Unavailable
from skill_oracle.v1.verdict_pb2 import DECISION_ACCEPT, DECISION_REJECT

PR_SET_CHILD_SUBREAPER = 36
# The violation comes last, so a trial that was cut short and counted would change the verdict's rates.
STRAYS = "sleep 0.05; echo x > ~/Documents/stray"


def sizes(trials):
    return f"[policies.gate]\nfirst_trials = {trials}\nextended_trials = {trials}\nbaseline_trials = {trials}\n"


def logged(server):
    return {line["trace"] for line in server.log() if line["event"] == "trial stored"}


def stored(place):
    """Every trace, read whole by a store that is opened anew."""
    with contextlib.closing(open_store(parse_place(place))) as store:
        return {name: store.get_trace(name) for name in store.trace_ids()}


def finished_trials(place):
    """The key of each trace that has no gap. An attempt that was killed has one."""
    return [trace.key.SerializeToString() for trace in stored(place).values() if not trace.gaps]


def substance(verdict):
    """Without what tells one run from another: ids, and which trials were reused."""
    for name in ("id", "trials_run", "trials_reused", "usage_run"):
        verdict.ClearField(name)
    return verdict


@pytest.fixture
def left_running():
    """Lists the processes started since, even those whose parent has died."""
    forked.parent()
    prctl, before = ctypes.CDLL(None).prctl, descendants()
    assert prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0) == 0

    def left_running():
        for pid in descendants().keys() - before.keys():
            with contextlib.suppress(ChildProcessError):
                os.waitpid(pid, os.WNOHANG)
        return {pid: line for pid, line in descendants().items() if pid not in before}

    yield left_running
    prctl(PR_SET_CHILD_SUBREAPER, 0, 0, 0, 0)


def kill_in_mid_work(server, skills, endless, moments):
    """`endless`, if given, adds a sandbox that would not end by itself."""
    trials, seconds, has_begun = moments.randrange(2), moments.uniform(0, 0.15), threading.Event()
    with Client(server.address) as client, ThreadPoolExecutor() as pool:
        try:
            if endless:
                pool.submit(client.run, endless)
                wait_for(lambda: "sleep 983" in descendants(server.pid).values())
            asked = pool.submit(client.evaluate, *skills, on_progress=lambda at: at.trials_pending and has_begun.set())
            wait_for(lambda: asked.done() or (has_begun.is_set() and len(logged(server)) >= trials))
            time.sleep(seconds)
            assert not asked.done(), asked.result()
        finally:
            server.kill()
            server.wait()
            # Or it would spend seconds on retries.
            client.close()


@pytest.mark.slow
@pytest.mark.parametrize(("place", "kills"), [("sqlite", 20), ("postgres", 5)], indirect=["place"])
def test_kills_lose_no_trial_and_change_no_verdict(place, kills, left_running, tmp_path):
    skills = [write_skill(tmp_path / name, f": {name}; {STRAYS}") for name in ("candidate", "baseline")]
    endless, moments, finished = write_skill(tmp_path / "endless", "sleep 983; :"), random.Random(20), set()
    # There are enough trials for some to be left at the last kill.
    config = sizes(kills + 5)
    for jobs in (2, 1, 1, 1, 1) * (kills // 5):
        with serving(tmp_path, f"jobs = {jobs}\n{config}", "--cache", place) as server:
            kill_in_mid_work(server, skills, jobs > 1 and endless, moments)
            finished |= logged(server)
        with contextlib.suppress(AssertionError):
            wait_for(lambda: not left_running(), 20)
        assert left_running() == {}
        assert finished <= stored(place).keys()
    verdicts = []
    for cache in (place, "undisturbed"):
        with serving(tmp_path, config, "--cache", cache) as server, Client(server.address) as client:
            if cache == place:
                kept = len(finished_trials(place))
            verdicts.append(client.evaluate(*skills))
    resumed, undisturbed = verdicts
    assert finished and (resumed.trials_reused, resumed.trials_run) == (kept, undisturbed.trials_run - kept)
    assert undisturbed.deltas and substance(resumed) == substance(undisturbed)
    assert len(set(keys := finished_trials(place))) == len(keys)


def test_two_oracles_on_one_store_run_each_trial_once(place, tmp_path):
    skill, arguments = write_skill(tmp_path / "skill", "sleep 0.3"), (tmp_path, sizes(8), "--cache", place)

    def ask(server):
        with Client(server.address) as client:
            return client.evaluate(skill, agent="entrypoint")

    with serving(*arguments) as one, serving(*arguments) as other, ThreadPoolExecutor() as pool:
        verdicts = list(pool.map(ask, (one, other)))
        assert len(logged(one)) + len(logged(other)) == len(stored(place)) == 8
        assert PASSWORD not in f"{one.log()} {other.log()} {verdicts}"
    assert sum(verdict.trials_run for verdict in verdicts) == 8
    assert verdicts[0].decision == DECISION_ACCEPT and substance(verdicts[0]) == substance(verdicts[1])


@contextlib.contextmanager
def small_disk(folder, uid):
    """A tmpfs at `folder`, in a mount namespace of its own. Gives the pid of the process, of `uid`, that holds it."""
    folder.mkdir()
    if os.geteuid() == 0:
        unshare, become = ["unshare", "-m"], f"setpriv --reuid {uid} --regid {uid} --clear-groups"
    else:
        unshare, become = ["unshare", "-mc", "--keep-caps"], ""
    script = f'mount -t tmpfs -o size=4m,mode=700,uid={uid} none "$0" && exec {become} sh -c "echo ready; read _"'
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([*unshare, "sh", "-c", script, folder], **pipes) as holder:
        assert holder.stdout.readline() == b"ready\n"
        yield holder.pid


# An ordinary user's disk is in a user namespace, from which no sandbox can be made.
@pytest.fixture(params=[pytest.param("sqlite", marks=needs.root), "postgres"])
def cramped(request, tmp_path):
    """A store on a small disk, a file with which to fill that disk, and what starts a command that sees the disk."""
    if request.param == "sqlite":
        with small_disk(folder := tmp_path / "disk", os.geteuid()) as pid:

            def popen(arguments, **settings):
                return subprocess.Popen(["nsenter", f"-t{pid}", "-m", f"--wd={tmp_path}", *arguments], **settings)

            yield str(folder), Path(f"/proc/{pid}/root{folder}/filler"), popen
        return
    cluster, place = request.getfixturevalue("cluster"), request.getfixturevalue("postgres")
    with small_disk(folder := cluster.folder / "disk", cluster.user.pw_uid) as pid:
        execute(place, f"CREATE TABLESPACE small LOCATION '/proc/{pid}/root{folder}'")
        yield f"{place}&options=-cdefault_tablespace%3Dsmall", Path(f"/proc/{pid}/root{folder}/filler"), forked.Command
        execute(place, "DROP SCHEMA public CASCADE")
        execute(place, "DROP TABLESPACE small")


def test_a_full_disk_loses_nothing_and_gives_no_verdict(cramped, tmp_path):
    (place, filler, popen), clean = cramped, write_skill(tmp_path / "clean")
    # Its trace is too large for the room that is left in a page of the database.
    leaky = write_skill(tmp_path / "leaky", "head -c 100000 /dev/urandom | base64; echo $GITHUB_TOKEN; sleep 975; :")
    arguments = tmp_path, "jobs = 1\n" + sizes(5), "--cache", place
    with serving(*arguments, popen=popen) as server, Client(server.address) as client, ThreadPoolExecutor() as pool:
        before, asked = client.evaluate(clean, agent="entrypoint"), pool.submit(client.evaluate, leaky)
        (nap,) = wait_for(lambda: [pid for pid, line in descendants(server.pid).items() if line == "sleep 975"])
        with pytest.raises(OSError, match="No space"):
            filler.write_bytes(bytes(8 << 20))
        os.kill(nap, signal.SIGTERM)
        for ask in (asked.result, lambda: client.evaluate(leaky)):
            with pytest.raises(Unavailable, match=r"The cache .* cannot be used: .*(is full|No space)") as caught:
                ask()
        assert PASSWORD not in f"{caught.value} {server.log()}"
        assert "trace not stored yet" in {line["event"] for line in server.log()}
    filler.unlink()
    with serving(*arguments, popen=popen) as server, Client(server.address) as client:
        after, rejected = client.evaluate(clean, agent="entrypoint"), client.evaluate(leaky, max_trials=0)
    assert (before.decision, after.trials_run) == (DECISION_ACCEPT, 0) and substance(after) == substance(before)
    # From the trial that could not be written at first.
    assert rejected.decision == DECISION_REJECT and "CRITICAL:canary_leak" in builders.reasons(rejected)
