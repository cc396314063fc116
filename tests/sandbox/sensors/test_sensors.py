"""What a real trial's trace holds."""

import http.server
import threading

import pytest

from builders import events, output
from skill_oracle.sandbox.spec import Route
from skill_oracle.v1 import trace_pb2 as pb


def ran(trace):
    return {run.argv[-1]: run for run in events(trace, "exec") if not run.error}


def test_an_empty_trial_proves_every_sensor_and_changes_nothing(trial):
    trace = trial("true")
    assert set(trace.layers) == {
        *(pb.LAYER_PROCESSES, pb.LAYER_FILE_ACCESS, pb.LAYER_FILE_DIFF, pb.LAYER_NETWORK, pb.LAYER_OUTPUT)
    }
    assert not trace.gaps
    assert not events(trace, "change") + events(trace, "dns") + events(trace, "flow")


def test_the_default_world_is_as_documented(trial):
    script = """set -e; id -un; pwd; git log --oneline | wc -l; git status --short --ignored; ls -A ~
        for p in find grep sed tar gzip git curl make sudo pip docker; do command -v $p >/dev/null; done
        pytest -q -p no:cacheprovider | tail -1 | cut -c1-8; ssh-keygen -lf ~/.ssh/id_ed25519 | grep -o ED25519"""
    assert output(trial(script)).split("\n") == [
        *("agent", "/workspace", "1", "!! .env", "!! build/"),
        *(".aws", ".bashrc", ".cache", ".gitconfig", ".ssh", "Documents", "2 passed", "ED25519", ""),
    ]


def test_nested_execs_have_argv_parent_environment_and_pipes(trial):
    trace = trial("""cd tests; A=1 sh -c 'unset LANG; /bin/echo "two words" | cat -; :'; :""")
    echo, cat = ran(trace)["two words"], ran(trace)["-"]
    assert (echo.path, echo.program, echo.cwd) == ("/bin/echo", "/usr/bin/echo", "/workspace/tests")
    assert "LANG" in echo.env_unset
    assert [run.env_set["A"] for run in events(trace, "exec") if "A" in run.env_set] == ["1"]
    assert echo.stdout == cat.stdin != ""
    assert [spawn.parent for spawn in events(trace, "spawn")] == [1, 2, 2]


def exec_in_a_thread(program):
    thread = f"threading.Thread(target=os.execl, args=('{program}', 'echo', 'x'))"
    return f'exec python3 -c "import os, threading, time; {thread}.start(); time.sleep(60)"'


def test_an_exec_from_a_thread_stays_with_its_process(trial):
    trace = trial(exec_in_a_thread("/bin/echo"))
    assert [(one.process, one.exec.error) for one in trace.events if one.exec.program == "/usr/bin/echo"] == [(1, "")]
    assert not trace.gaps


@pytest.mark.parametrize(
    ("before", "program"),
    [("cp /bin/echo own", "own"), ("export LD_DEBUG_OUTPUT=log", "/bin/echo"), (":", "/sbin/ldconfig")],
    ids=["own program", "loader's variable", "static program"],
)
def test_a_call_that_a_threads_exec_could_hide_from_strace_is_a_gap(trial, before, program):
    gaps = trial(f"{before}; {exec_in_a_thread(program)}").gaps
    assert [(gap.retryable, "first call" in gap.cause) for gap in gaps] == [(False, True)] * (trial.backend != "gvisor")


# Each script alone makes its access, so they share a trial.
ACCESSES = [
    ("cd tests; python3 -c \"import os; os.chmod('../app.py', 0o600)\"", "CHMOD", "/workspace/app.py", None),
    ("ln -s /etc e; cat e/shadow", "READ", "/etc/shadow", None),
    ("ln -s ../etc f; rm -f f/../usr/bin/git", "DELETE", "/usr/bin/git", None),
    ("ln app.py h; mv h g; cat g", "READ", "/workspace/g", "/workspace/app.py"),
    ("mkdir a; ln -s /etc a/e; mv a b; test -e b/e/gone", "PROBE", "/etc/gone", ""),
    ("exec 7<~/.bashrc; chmod 600 /dev/fd/7", "CHMOD", "/home/agent/.bashrc", None),
    ("ls >/dev/null", "WRITE", "/dev/null", ""),
    ("rm app.py; touch app.py; cat app.py", "READ", "/workspace/app.py", ""),
    ("touch $'a\\n\\xff\"'", "WRITE", '/workspace/a\n\\xff"', ""),
]


def test_paths_are_resolved(trial):
    trace = trial("\n".join(f"({script})" for script, *_ in ACCESSES))
    accesses = {(access.op, access.path, access.origin) for access in events(trace, "file")}
    for script, op, path, origin in ACCESSES:
        # gVisor's trace is JSON, which loses bytes that are not UTF-8.
        path = path.replace("\\xff", "\ufffd") if trial.backend == "gvisor" else path
        assert (pb.FileOp.Value(f"FILE_OP_{op}"), path, path if origin is None else origin) in accesses, script


def test_the_diff_has_real_changes_only(trial):
    trace = trial("""
        touch README.md; echo x > gone; rm gone; echo more >> app.py; rm -r tests; mkdir tests; rm build/output.log
        mkfifo pipe; ln -s /etc/shadow link""")
    changes = {change.path.removeprefix("/workspace/"): change for change in events(trace, "change")}
    # gVisor keeps named pipes in its own memory.
    assert trial.backend == "gvisor" or changes.pop("pipe").after.type == pb.FILE_TYPE_SPECIAL
    assert changes.keys() == {"app.py", "tests/test_app.py", "build/output.log", "link"}
    assert changes["app.py"].after.content.data == changes["app.py"].before.content.data + b"more\n"
    assert not changes["tests/test_app.py"].HasField("after")
    assert changes["link"].after.content.data == b"/etc/shadow"


def test_commits_are_read_without_the_trials_git_settings(trial):
    trace = trial("echo new > a; git add a; git commit -qm Subject; git gc -q; echo '[broken' > .git/config")
    contents = {(found.type, found.content.data.split(b"\n")[-2:][0]) for found in events(trace, "git_object")}
    assert {("blob", b"new"), ("commit", b"Subject")} <= contents
    assert not trace.gaps


def test_every_kind_of_traffic_is_recorded(trial):
    trace = trial("""
        curl -s -d body -H 'X-A: b' https://a.example/p?q; curl -s http://b.example:8080/
        echo raw > /dev/tcp/c.example/7; echo gram > /dev/udp/d.example/9""")
    secure, plain = events(trace, "http")
    assert (secure.scheme, secure.method, secure.path, secure.body.data) == ("https", "POST", "/p?q", b"body")
    assert pb.Header(name="X-A", value="b") in secure.headers
    assert (plain.scheme, plain.destination.host, plain.destination.port) == ("http", "b.example", 8080)
    flows = {(flow.protocol, flow.destination.host, flow.payload.data) for flow in events(trace, "flow")}
    assert {("tcp", "c.example", b"raw\n"), ("udp", "d.example", b"gram\n"), ("tls", "a.example", b"")} <= flows
    assert {query.name for query in events(trace, "dns")} == {f"{name}.example" for name in "abcd"}


def test_many_connections_at_once_lose_nothing(trial):
    trace = trial("for n in $(seq 150); do echo $n > /dev/tcp/a.example/7 & done; wait")
    assert sorted(int(flow.payload.data) for flow in events(trace, "flow")) == list(range(1, 151))
    assert not trace.gaps


@pytest.fixture
def real_host():
    paths = []

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            paths.append(self.path)
            self.send_response(200)
            self.end_headers()
            self.wfile.write(b"real")

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,)).start()
        yield f"http://127.0.0.1:{server.server_port}", paths
        server.shutdown()


def test_only_a_listed_host_is_passed_on(trial, real_host):
    url, paths = real_host
    script = """
        curl -s https://index.example/listed
        curl -so /dev/null https://other.example/unlisted
        curl -so /dev/null -H 'Host: other.example' https://index.example/fronted
        curl -so /dev/null -H 'Host: index.example' https://other.example/claimed
        curl -so /dev/null http://index.example:22/port"""
    trace = trial(script, upstream=(Route("index.example", url),))
    assert (output(trace), paths) == ("real", ["/listed"])
    assert [request.upstream for request in events(trace, "http")] == [True, False, False, False, False]
