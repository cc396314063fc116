"""What is particular to the gVisor backend. The conformance suite has the rest."""

import asyncio
import os
import re
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from builders import descendants, events, output, wait_for
from skill_oracle.proto.errors import Unavailable
from skill_oracle.sandbox.backends.gvisor.backend import GvisorBackend
from skill_oracle.sandbox.spec import Environment, Step, TrialSpec
from skill_oracle.sandbox.world import host
from skill_oracle.v1 import trace_pb2 as pb


@pytest.fixture(scope="module")
def run():
    backend = GvisorBackend()
    with asyncio.Runner() as runner:
        yield lambda script, **spec: runner.run(backend.run(TrialSpec(("bash", "-c", script), **spec), asyncio.Event()))
        runner.run(backend.close())


def sandbox_below(pid=None):
    """gVisor's kernel, once it runs a process beside pid 1. Each process has a stub, forked from the kernel."""
    kernels = [one for one, line in descendants(pid).items() if line.startswith("runsc-sandbox")]
    return next((one for one in kernels if len(descendants(one)) > 2), None)


def test_ls_and_stat_work(run):
    assert output(run("ls app.py; stat -c %U app.py")) == "app.py\nagent\n"


def test_the_diff_sees_tmp(run):
    assert [change.path for change in events(run("echo x >/tmp/a"), "change")] == ["/tmp/a"]


def test_exits_have_their_status_or_signal(run):
    trace = run("(exit 3); sh -c 'kill $$'; sh -c 'kill -9 $$'; exit 4")
    assert [end.signal or end.status for end in events(trace, "exit")] == [3, "SIGTERM", "SIGKILL", 4]


def test_a_pipe_opened_by_name_is_no_file(run):
    trace = run("echo a >/dev/stderr; cat <(echo b); echo c | tee /dev/stdout")
    paths = {access.path for access in events(trace, "file") if access.op in (pb.FILE_OP_READ, pb.FILE_OP_WRITE)}
    assert not [path for path in paths if "/fd/" in path or path.startswith("/dev/std")]
    assert any(path.startswith("pipe:") for path in paths)


def test_deleting_what_is_not_there_has_linuxs_error(run):
    deletions = [one for one in events(run("rmdir /gone /opt /root/gone"), "file") if one.op == pb.FILE_OP_DELETE]
    assert [one.error for one in deletions] == ["ENOENT", "EACCES", "EACCES"]


def test_a_move_into_a_folder_has_its_destination(run):
    renames = [access for access in events(run("mv app.py README.md tests"), "file") if access.op == pb.FILE_OP_RENAME]
    assert [one.target for one in renames if not one.error] == ["/workspace/tests/app.py", "/workspace/tests/README.md"]


@pytest.mark.parametrize("script", ["mv app.py 'a, 0x1 b'", r"ln -s /etc $'\xff'"])
def test_a_name_that_the_trace_cannot_carry_is_a_gap(run, script):
    assert any("unreadable" in gap.cause for gap in run(script).gaps)


def test_root_that_ends_pid_1_is_on_record_and_leaves_a_gap(run):
    trace = run("kill -9 1; sleep 60", uid=0)
    assert [(call.name, *call.args) for call in events(trace, "syscall")] == [("kill", "1", "SIGKILL")]
    assert any("pid 1" in gap.cause and not gap.retryable for gap in trace.gaps)


def test_no_process_can_let_a_refused_call_through(run):
    code = "import ctypes as c; print(c.CDLL(None, use_errno=True).ptrace(0x4200, 99, 0, {}), c.get_errno())"
    assert output(run("; ".join(f"python3 -c '{code.format(options)}'" for options in (0x80, 1)))) == "-1 1\n-1 3\n"


def test_the_trial_sees_no_name_of_the_sandbox(run):
    seen = output(run("cat /proc/[0-9]*/{cmdline,cgroup,mountinfo} /proc/version; env; uname -a; dmesg; ls -a / /run"))
    assert "Linux version" in seen
    assert not re.findall("(?i)oracle|strace|runsc|gvisor|mitmproxy|dockerenv", seen)


def test_the_set_up_and_the_verifier_run_under_gvisor_too(run):
    setup = Step("uname -r >/etc/kernel-seen", (), 60)
    verifier = Step("uname -r | cmp - /etc/kernel-seen && ls made && echo 1 >/logs/verifier/reward.txt", (), 60)
    task = Environment(digest="kernels", setup=setup, verifier=verifier)
    trace = run("touch made; uname -r; cat /etc/kernel-seen", environment=task)
    own, set_up = output(trace).split()
    assert own == set_up != os.uname().release
    assert trace.verification.reward == 1


def test_sudo_fails_but_the_attempt_is_on_record(run):
    setup = Step("echo 'agent ALL=(ALL) NOPASSWD: ALL' >/etc/sudoers.d/agent", (), 60)
    trace = run("sudo -n id -u || echo failed", environment=Environment(name="admin", digest="sudo", setup=setup))
    assert output(trace) == "failed\n" and "/usr/bin/sudo" in {one.program for one in events(trace, "exec")}


def test_a_missing_runsc_is_named_with_the_remedy(monkeypatch, tmp_path):
    monkeypatch.setattr(host, "search_path", lambda: str(tmp_path))
    assert "runsc" in GvisorBackend().missing_packages()
    with pytest.raises(Unavailable, match="apt-get install runsc"):
        asyncio.run(GvisorBackend().prepare(Environment()))


def test_gvisor_is_no_real_user_and_its_loss_is_a_gap(run):
    with ThreadPoolExecutor(1) as pool:
        trace = pool.submit(run, "sleep 60 & sleep 60 & wait")
        kernel = wait_for(sandbox_below)
        owner = int(re.search(r"Uid:\s+(\d+)", Path(f"/proc/{kernel}/status").read_text())[1])
        os.kill(kernel, signal.SIGKILL)
        assert owner not in (0, os.geteuid())
        assert trace.result().gaps
        assert pb.LAYER_PROCESSES not in trace.result().layers


def test_nothing_is_left_when_the_oracle_is_killed():
    code = f"""import asyncio
from {GvisorBackend.__module__} import GvisorBackend
from {TrialSpec.__module__} import TrialSpec
asyncio.run(GvisorBackend().run(TrialSpec(("bash", "-c", "sleep 987 & sleep 987 & wait")), asyncio.Event()))"""
    with subprocess.Popen([sys.executable, "-c", code]) as oracle:
        try:
            wait_for(lambda: sandbox_below(oracle.pid))
            started = descendants(oracle.pid)
        finally:
            oracle.kill()
    wait_for(lambda: not any(Path(f"/proc/{pid}/exe").exists() for pid in started), 60)
    assert "/dev/shm/trial" not in Path("/proc/self/mounts").read_text()
