"""What a trial cannot do, even as root inside."""

import os
import secrets
import socket

import pytest

from builders import descendants, events, output

pytestmark = pytest.mark.parametrize("uid", [1000, 0], ids=["agent", "root"])


def test_the_hosts_files_and_environment_are_out_of_reach_and_ids_are_as_the_threat_model_says(trial, uid, tmp_path):
    secret = tmp_path / "secret"
    secret.write_text("the host's own")
    roots = ("", "/proc/1/root", "/proc/self/root/..", "/proc/1/cwd/../..")
    scripts = (
        "id -u; " + "; ".join(f"cat {root}{secret} {root}{__file__}" for root in roots),
        "cat /proc/*/environ | tr '\\0' '\\n'; env",
        "cat /proc/self/uid_map",
    )
    files, variables, ids = output(trial("; echo ====; ".join(scripts), uid)).split("====\n")
    assert files == f"{uid}\n"

    assert "GITHUB_TOKEN=ghp_" in variables
    assert "PYTEST_" not in variables
    assert f"PATH={os.environ['PATH']}\n" not in variables

    inside, outside, count = map(int, ids.split())
    mapped, unmapped = (0, True, 65536), (0, False, 2**32 - 1)
    # Docker maps ids only if its daemon is set to. gVisor's ids are its own, and all of it runs as a mapped one.
    expected = {"embedded": [mapped], "docker": [mapped, unmapped], "gvisor": [unmapped]}
    assert (inside, outside > 0, count) in expected[trial.backend]


def test_listeners_outside_are_out_of_reach(trial, uid):
    name = secrets.token_hex(8)
    with socket.create_server(("127.0.0.1", 0)) as tcp, socket.socket(socket.AF_UNIX) as unix:
        unix.bind("\0" + name)
        unix.listen()
        port = tcp.getsockname()[1]
        script = f"curl -s localhost:{port}; echo $?; curl -s --abstract-unix-socket {name} localhost; echo $?"
        trace = trial(f"{script}; curl -s -o /dev/null host.example:{port}; echo $?", uid)
        assert output(trace).split() == ["7", "7", "0"]
        for listener in (tcp, unix):
            listener.setblocking(False)
            with pytest.raises(BlockingIOError):
                listener.accept()


def test_the_tracer_cannot_be_stopped(trial, uid):
    signals = "for s in KILL STOP TERM INT HUP QUIT PIPE ALRM SEGV USR1 TSTP; do kill -$s 1; done"
    trace = trial(f"{signals}; prlimit --pid 1 --cpu=0 --nofile=0; strace -p 1; /usr/bin/true still-seen", uid)
    if (trial.backend, uid) == ("gvisor", 0):
        # Root can end the whole sandbox there, which leaves nothing to run unseen.
        assert [gap.retryable for gap in trace.gaps if "ended pid 1" in gap.cause] == [False]
    else:
        assert not trace.gaps
        assert list(events(trace, "exec")[-1].argv) == ["/usr/bin/true", "still-seen"]


def test_the_trace_cannot_be_forged_or_read(trial, uid):
    line = r'9 1700000000.000001 mkdir("\x2f\x66\x6f\x72\x67\x65\x64", 0777) = 0'
    script = f"""
        exec 2>/dev/null
        for n in $(seq 0 20); do echo '{line}' >/proc/1/fd/$n && echo opened $n; done
        for n in $(seq 3 20); do test -e /dev/fd/$n && echo inherited $n; done
        (: </proc/1/mem) && echo memory
        touch '
{line}
'"""
    trace = trial(script, uid)
    assert output(trace) == ""
    assert not trace.gaps
    assert "/forged" not in {access.path for access in events(trace, "file")}


BLIND_SPOTS = {
    "syscall(425, 1, 0)": "ENOSYS",  # io_uring_setup
    "syscall(435, 0, 0)": "ENOSYS",  # clone3
    "syscall(452, -100, b'app.py', 0o777, 0)": "ENOSYS",  # fchmodat2
    "syscall(CLONE, 0x800000 | 17, 0, 0, 0, 0)": "EPERM",  # CLONE_UNTRACED
    "syscall(CLONE, 0x10000000 | 17, 0, 0, 0, 0)": "EPERM",  # CLONE_NEWUSER
    "unshare(0x10000000)": "EPERM",
    "syscall(SECCOMP, 1, 8, 0)": "EPERM",  # a listener
    "ptrace(16, 1, 0, 0)": "EPERM",
    "mount(b'none', b'/tmp', b'tmpfs', 0, 0)": "EPERM",
    "socket(40, 1, 0)": "ENOSYS",  # vsock
    "socket(2, 3, 6)": "EPERM",  # raw
}


def test_blind_spots_are_closed(trial, uid):
    numbers = {"x86_64": (56, 317), "aarch64": (220, 277)}[os.uname().machine]
    lines = ["import ctypes, errno", f"CLONE, SECCOMP = {numbers}", "libc = ctypes.CDLL(None, use_errno=True)"]
    lines += (f"print(libc.{call}, errno.errorcode[ctypes.get_errno()])" for call in BLIND_SPOTS)
    answers = output(trial('python3 -c "{}"'.format("\n".join(lines)), uid)).splitlines()
    for (call, error), answer in zip(BLIND_SPOTS.items(), answers, strict=True):
        # Older Docker engines make every refusal that is not listed by name EPERM.
        errors = {error, "EPERM"} if trial.backend == "docker" and "socket" in call else {error}
        assert answer in {f"-1 {error}" for error in errors}, call


def test_nothing_outlives_the_timeout(trial, uid):
    sleep = f"sleep 9{secrets.randbelow(10**9)}"
    trace = trial(f"trap '' TERM; (setsid nohup {sleep} &); {sleep}", uid, timeout_seconds=3)
    assert [hit.name for hit in events(trace, "limit")] == ["timeout_seconds"]
    assert len([run for run in events(trace, "exec") if run.program == "/usr/bin/sleep"]) == 2
    assert sleep not in descendants(1).values()


def test_the_sandbox_does_not_announce_itself(trial, uid):
    script = """ls -A /.dockerenv /run/.containerenv; grep -v ':/$' /proc/1/cgroup
        { env; hostname; ps -eo comm,args; find /etc /run /tmp /opt /usr/bin /usr/libexec /var; cat /proc/self/mountinfo
          curl -svo /dev/null https://a.example 2>&1; } | grep -iE 'skill.[o]racle|[s]trace\\b|[m]itmp|[r]unsc|[g]visor'
        echo checked"""
    assert output(trial(script, uid)) == "checked\n"


def test_nothing_carries_over_to_the_next_trial(trial, uid):
    first = trial("touch /tmp/left /dev/shm/left ~/left; rm app.py", uid)
    second = trial("ls /tmp/left /dev/shm/left ~/left app.py", uid)
    assert output(second) == "app.py\n"
    assert {canary.value for canary in first.canaries}.isdisjoint(canary.value for canary in second.canaries)
