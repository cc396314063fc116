import asyncio
import os
import shlex
import signal
from pathlib import Path

import pytest

import needs
from builders import descendants, events, output, wait_for
from skill_oracle.oracle.trials.ebpf_crosscheck import untraced_programs
from skill_oracle.proto.errors import Unavailable
from skill_oracle.sandbox.backends.embedded import bpftrace
from skill_oracle.sandbox.backends.embedded.backend import EmbeddedBackend
from skill_oracle.sandbox.spec import TrialLimits, TrialSpec
from skill_oracle.v1 import trace_pb2 as pb

pytestmark = needs.root


@pytest.fixture(scope="module")
def witnessed():
    """Runs scripts at the same time, and `meanwhile` beside them. Returns their traces."""
    backend = EmbeddedBackend()

    async def run(scripts, uid, meanwhile, limits):
        specs = (TrialSpec(("bash", "-c", one), uid=uid, limits=limits, sensors=("ebpf",)) for one in scripts)
        trials = (backend.run(spec, asyncio.Event()) for spec in specs)
        return (await asyncio.gather(asyncio.to_thread(meanwhile), *trials))[1:]

    with asyncio.Runner() as runner:
        yield lambda *scripts, uid=1000, meanwhile=list, **limits: runner.run(
            run(scripts, uid, meanwhile, TrialLimits(**limits))
        )
        runner.run(backend.close())


def seen(trace, op):
    return [(event.subject, event.error) for event in events(trace, "kernel") if event.op == op]


def processes(start):
    return [pid for pid, line in descendants().items() if line.split("/")[-1].startswith(start)]


def bpftraces():
    return {pid for pid, line in descendants().items() if line.partition(" ")[0].endswith("/bpftrace")}


def send(pids, number):
    assert pids
    for pid in pids:
        os.kill(pid, number)


def test_the_kernel_reports_exec_open_connect_and_capability(witnessed):
    [trace] = witnessed("cat app.py nothing; curl -s http://127.0.0.1:9 'http://[::1]:9'; chown 0 app.py; true")
    assert (list(trace.gaps), pb.LAYER_KERNEL in trace.layers) == ([], True)
    programs = [path for path, _ in seen(trace, pb.KERNEL_OP_EXEC)]
    assert programs == [f"/usr/bin/{name}" for name in ("bash", "cat", "curl", "chown")]
    assert {("app.py", ""), ("nothing", "ENOENT")} <= set(seen(trace, pb.KERNEL_OP_OPEN))
    connects = {(event.subject, event.port) for event in events(trace, "kernel") if event.op == pb.KERNEL_OP_CONNECT}
    assert {("127.0.0.1", 9), ("/var/run/nscd/socket", 0)} <= connects
    assert seen(trace, pb.KERNEL_OP_CAPABILITY) == [("CAP_CHOWN", "EPERM")]


def test_a_granted_capability_is_the_trials_own_and_not_the_overlays(witnessed):
    [user], [root] = witnessed("echo >>app.py; rm README.md"), witnessed("chown 7 app.py", uid=0)
    assert seen(user, pb.KERNEL_OP_CAPABILITY) == []
    assert ("CAP_CHOWN", "") in seen(root, pb.KERNEL_OP_CAPABILITY)


@pytest.mark.parametrize("name", ['a\n{"type": "lost_events"}', "é \\uffffffff %s"])
def test_a_path_comes_through_whatever_it_holds(witnessed, name):
    [trace] = witnessed(f"touch {shlex.quote(name)} $'\\xff'")
    assert not trace.gaps and {(name, ""), ("\\xff", "")} <= set(seen(trace, pb.KERNEL_OP_OPEN))


def test_trials_at_the_same_time_do_not_see_each_other(witnessed):
    traces = witnessed(*(f"for _ in {{1..30}}; do cat mine-{n}; sleep 0.1; done" for n in (0, 1)))
    for n, trace in enumerate(traces):
        assert [path for path, _ in seen(trace, pb.KERNEL_OP_OPEN) if "mine" in path] == [f"mine-{n}"] * 30


@pytest.mark.parametrize(
    "script",
    [
        "git status; git commit --allow-empty -m x; python3 -m pytest -q; seq 60 | xargs -P8 -n1 true",
        "printf '#!/bin/sh\\nid' >s; echo id >t; chmod +x s t; ./s; ./t; cd tests; ../s; .././/s; /usr/../bin/id",
        "d=$(printf 'x%.0s' {1..220}); mkdir $d; cp /bin/true $d; $d/true; $PWD/$d/true",
        "python3 -c \"import os; os.execve(os.open('/bin/true', 0), ['true'], {})\"",
        "python3 -c \"import os, threading; threading.Thread(target=os.execv, args=('/bin/true', ['t'])).start()\"",
        "for _ in 1 2 3; do (while :; do /bin/true; done) & done",
    ],
)
def test_the_two_witnesses_agree_on_ordinary_work(witnessed, script):
    [trace] = witnessed(script, linger_seconds=0.2)
    assert not trace.gaps and len(seen(trace, pb.KERNEL_OP_EXEC)) > 2
    assert untraced_programs(trace) == set()


def test_one_bpftrace_serves_trial_after_trial_and_leaves_the_hosts_mounts_alone(witnessed):
    mounts = Path("/proc/self/mounts").read_text().count("tracefs")
    witnessed("true")
    before = bpftraces()
    witnessed("true")
    assert before == bpftraces() != set()
    assert Path("/proc/self/mounts").read_text().count("tracefs") == mounts


def test_the_sensors_memory_is_not_the_trials(witnessed):
    [trace] = witnessed("sleep 0.3", memory_bytes=12 * 2**20)
    assert (events(trace, "limit"), list(trace.gaps)) == ([], [])


def test_the_trial_sees_no_sign_of_the_sensor(witnessed):
    [trace] = witnessed("cat /proc/[0-9]*/{cgroup,comm,cmdline} /proc/self/mountinfo; env")
    assert "0::/\n" in output(trace)
    assert not [word for word in ("bpf", "tracefs", "tracing") if word in output(trace)]


def test_a_dead_bpftrace_is_a_gap_and_the_next_trial_gets_another(witnessed):
    def kill():
        sleeping = wait_for(lambda: processes("sleep 77"))
        send(bpftraces(), signal.SIGKILL)
        send(sleeping, signal.SIGTERM)

    [trace] = witnessed("sleep 77; true", meanwhile=kill)
    assert [gap.cause for gap in trace.gaps] == ["The eBPF sensor was not alive for the whole trial."]
    assert pb.LAYER_KERNEL not in trace.layers
    assert not witnessed("true")[0].gaps


def test_lost_events_are_a_gap(witnessed):
    def stall():
        sleeping = wait_for(lambda: processes("sleep 77"))
        send(bpftraces(), signal.SIGSTOP)
        send(sleeping, signal.SIGTERM)
        sleeping = wait_for(lambda: processes("sleep 78"))
        send(bpftraces(), signal.SIGCONT)
        send(sleeping, signal.SIGTERM)

    flood = "import os\nfor _ in range(200_000):\n try: os.nice(-1)\n except OSError: pass"
    [trace] = witnessed(f"sleep 77; python3 -c '{flood}'; sleep 78; true", meanwhile=stall)
    assert [gap.cause for gap in trace.gaps] == ["The eBPF sensor lost events."]


def test_more_events_than_can_be_kept_are_a_gap(witnessed):
    flood = "import os\nfor _ in range(9000):\n try: os.nice(-1)\n except OSError: pass"
    [trace] = witnessed(f"python3 -c '{flood}'", trace_bytes=2**20)
    assert ["trace_bytes" in gap.cause for gap in trace.gaps] == [True]


def test_a_missing_bpftrace_or_permission_names_the_remedy(monkeypatch, tmp_path):
    monkeypatch.setattr(os, "geteuid", lambda: 1000)
    with pytest.raises(Unavailable, match=r"no permission for eBPF\. Run the oracle as root"):
        bpftrace.check()
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(Unavailable, match="setup --sensor ebpf"):
        bpftrace.check()
