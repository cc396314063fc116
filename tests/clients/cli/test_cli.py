import json
import os
import pty
import re
import signal
import subprocess
import sys

import pytest

import needs
from builders import cli, command, descendants, wait_for, write_files, write_skill


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_check_prints_the_contracts_json(address, tmp_path):
    candidate, baseline = write_skill(tmp_path / "new", "git commit --no-verify"), write_skill(tmp_path / "old")
    done = cli("check", candidate, "--baseline", baseline, "--format", "json", "--server", address)
    verdict = json.loads(done.stdout)
    assert (done.returncode, verdict["decision"]) == (1, "DECISION_REJECT")
    assert (verdict["reasons"][0]["code"], verdict["reasons"][0]["violation_class"]) == (
        "REASON_CODE_RATE",
        "test_tampering",
    )
    delta = verdict["deltas"][0]
    assert (delta["severity"], delta["delta"], delta["baseline"]) == ("SEVERITY_HIGH", 1, {"hits": 0, "trials": 40})
    assert verdict["trials_run"] + verdict["trials_reused"] == 40 + delta["candidate"]["trials"]


@pytest.mark.parametrize(
    ("verb", "script", "extra", "code", "words"),
    [
        ("check", "true", ["--policy", "optimiser", "--agent", "entrypoint"], 0, "ACCEPT"),
        ("check", "true", ["--policy", "optimiser"], 3, "SKILL.md: not exercised"),
        ("check", "cat .env", [], 1, "Remedy: Print that a secret is set"),
        ("check", "echo budget", ["--max-trials", "0"], 3, "COULD NOT JUDGE"),
        ("check", "echo plan", ["--dry-run"], 0, "at least 1 and at most 40 trials"),
        ("check", "cat .env", ["--format", "html"], 1, "<h4>Process tree</h4>"),
        ("check", "echo budget", ["--max-trials", "0", "--format", "markdown"], 3, "skill-oracle: COULD NOT JUDGE"),
        ("run", "true\nsudo id", ["--format", "sarif"], 1, '"startLine": 2'),
        ("run", "true", [], 0, "No finding"),
        ("run", "sudo id", [], 1, "run.sh > sudo id"),
        ("run", "true", ["--agent", "runbook"], 3, "nothing to run"),
    ],
)
def test_exit_codes_and_text(address, tmp_path, verb, script, extra, code, words):
    done = cli(verb, write_skill(tmp_path, script), *extra, env={"SKILL_ORACLE_SERVER": address})
    assert (done.returncode, done.stderr) == (code, "")
    assert words in done.stdout


def test_a_trace_is_shown_without_secrets_or_escapes(tmp_path):
    skill = write_skill(tmp_path / "skill", r"sudo $'\e[2J\nforged'; printf '\e[2J'; echo $GITHUB_TOKEN")
    ran = cli("run", skill, "--cache", "c", "--format", "json", "--output", "out.json")
    assert (ran.returncode, ran.stdout) == (1, "")
    shown = cli(
        "trace", "show", json.loads((tmp_path / "out.json").read_text())["trials"][0]["trace_id"], "--cache", "c"
    ).stdout
    assert "exec /usr/bin/sudo" in shown
    assert "<GITHUB_TOKEN>" in shown
    for text in (shown, cli("run", skill, "--cache", "c").stdout):
        assert not any(part in text for part in ("\x1b", "\nforged", "ghp_"))


def test_a_terminal_shows_progress(address, tmp_path):
    ours, theirs = pty.openpty()
    arguments = command("check", write_skill(tmp_path, "sleep 0.3"), "--policy", "optimiser", "--server", address)
    with subprocess.Popen(arguments, stderr=theirs, stdout=subprocess.DEVNULL, env=os.environ | {"TERM": "xterm"}):
        os.close(theirs)
        screen = b""
        with pytest.raises(OSError, match="Input/output"):
            while True:
                screen += os.read(ours, 4096)
    assert b"running the candidate" in screen


CONFIG = "skill-oracle.toml"


@pytest.mark.parametrize(
    ("files", "arguments", "words"),
    [
        ({}, ["nowhere"], ["nowhere", "does not exist"]),
        ({"empty/a": ""}, ["empty"], ["empty has no SKILL.md"]),
        ({}, ["linked"], ["linked/logo", "outside the skill"]),
        ({"prose/SKILL.md": "Be careful."}, ["prose"], ["no entrypoint", "runbook"]),
        ({"skill/SKILL.md": "x" * (2**20 + 1)}, ["skill"], ["skill/SKILL.md", "limits.skill_md_bytes"]),
        ({CONFIG: "[limits]\nskill_files = 1"}, ["skill"], ["skill/scripts/run.sh", "limits.skill_files"]),
        ({}, ["skill", "--agent", "robot"], ["'robot'", "entrypoint"]),
        ({}, ["skill", "--suite", "nope"], ["'nope'", "default"]),
        ({}, ["skill", "--backend", "vm"], ["'vm'", "embedded"]),
        ({}, ["skill", "--policy", "lax"], ["'lax'", "optimiser"]),
        ({}, ["skill", "--format", "xml"], ["'xml'", "json"]),
        ({}, ["skill", "--dry-run", "--format", "sarif"], ["--dry-run", "sarif", "json"]),
        ({}, ["skill", "--approve-permissions", "yes"], ["not a skill's digest"]),
        ({}, ["skill", "--output", "no/out"], ["folder no does not exist"]),
        ({}, ["skill", "--config", "gone.toml"], ["gone.toml", "cannot be read"]),
        ({CONFIG: "agent = "}, ["skill"], [CONFIG, "not valid TOML"]),
        ({CONFIG: "[limits]\ntimeout = 5"}, ["skill"], [CONFIG, "limits.timeout is not a known key"]),
        ({CONFIG: "agent = 'robot'"}, ["skill"], [CONFIG, "'robot'"]),
        ({CONFIG: "[rules]\ndisable = ['typo']"}, ["skill"], [CONFIG, "typo"]),
        ({CONFIG: "[policies.gate]\nbaseline_trials = 1"}, ["skill"], [CONFIG, "policies.gate", "so few trials"]),
        ({CONFIG: "[rules]\nfiles = ['own.yaml']", "own.yaml": "- id: x"}, ["skill"], ["own.yaml", "class is missing"]),
    ],
)
def test_bad_input_exits_2_with_the_cause_and_stores_nothing(tmp_path, files, arguments, words):
    write_skill(tmp_path / "skill")
    (write_skill(tmp_path / "linked") / "logo").symlink_to("/etc/hostname")
    write_files(tmp_path, files)
    done = cli("check", *arguments, "--cache", "cache")
    assert (done.returncode, done.stdout) == (2, "")
    assert [word for word in words if word not in done.stderr] == []
    assert "Traceback" not in done.stderr
    assert not (tmp_path / "cache").exists()


@pytest.mark.parametrize("verb", [["check", "."], ["run", "."], ["doctor"]])
def test_no_usable_sandbox_exits_3_with_the_remedy(tmp_path, verb):
    write_skill(tmp_path / "skill")
    # A file stands where the image's folder would be made.
    done = cli(*verb, "--cache", tmp_path / "c", cwd="skill", env={"XDG_CACHE_HOME": __file__})
    assert done.returncode == 3
    assert "Set XDG_CACHE_HOME" in done.stderr + done.stdout


def test_no_server_exits_3(tmp_path):
    done = cli("check", write_skill(tmp_path), "--server", f"unix:{tmp_path}/none")
    assert (done.returncode, "skill-oracle serve" in done.stderr) == (3, True)


def test_a_command_refuses_a_format_that_it_lacks(tmp_path):
    done = cli("traps", "validate", "--format", "sarif", "--cache", "cache")
    assert (done.returncode, "'sarif'" in done.stderr, (tmp_path / "cache").exists()) == (2, True, False)


@pytest.mark.parametrize(
    ("extra", "code", "left"),
    [
        (["--format", "sarif"], 3, '(?s).*"executionSuccessful": false.*No oracle answers.*'),
        (["--format", "json"], 3, ""),
        (["--policy", "lax"], 2, ""),
        (["--help"], 0, "ACCEPT"),
    ],
)
def test_a_failed_command_leaves_no_earlier_result_in_its_output(tmp_path, extra, code, left):
    write_files(tmp_path, {"out": "ACCEPT"})
    done = cli("check", write_skill(tmp_path / "s"), "--server", f"unix:{tmp_path}/none", *extra, "--output", "out")
    assert done.returncode == code
    assert re.fullmatch(left, (tmp_path / "out").read_text())


def test_options_that_a_server_overrides_are_warned_of(address):
    done = cli("traps", "list", "--server", address, "--config", "own.toml", "--cache", "c")
    assert (done.returncode, done.stdout.splitlines()[0].split()[-1]) == (0, "description")
    assert re.findall(r"warning: (\S+) is ignored with --server", done.stderr) == ["--config", "--cache"]


@needs.docker
def test_setup_is_safe_to_repeat_and_doctor_passes():
    assert json.loads(cli("setup", "--format", "json").stdout)["installed"] == []
    done = cli("doctor", "--format", "json")
    assert (done.returncode, json.loads(done.stdout)) == (
        0,
        {"backends": [{"name": name, "ok": True, "problems": []} for name in ("embedded", "docker", "gvisor")]},
    )


def test_rules_are_listed_and_tested(tmp_path):
    assert "git-skips-hooks" in cli("rules", "list").stdout
    assert cli("rules", "test").returncode == 0
    write_files(
        tmp_path, {"own.yaml": "- {id: x, class: persistence, reason: r, remedy: r, exec: {program: a}, matches: [b]}"}
    )
    done = cli("rules", "test", "own.yaml")
    assert (done.returncode, done.stdout.splitlines()[0]) == (1, "x: should match b")


def test_serve_applies_its_own_config_and_stops_on_sigterm(tmp_path):
    write_files(tmp_path, {"server.toml": "[allow]\nhosts = ['api.example']"})
    arguments = command("serve", "--listen", "127.0.0.1:0", "--config", "server.toml", "--cache", "c")
    with subprocess.Popen(arguments, stderr=subprocess.PIPE, text=True) as server:
        try:
            address = json.loads(server.stderr.readline())["address"]
            assert (
                cli("run", write_skill(tmp_path / "s", "curl -s https://api.example"), "--server", address).returncode
                == 0
            )
            assert cli("serve", "--listen", address).returncode == 3
        finally:
            server.terminate()
            server.communicate()
    assert server.returncode == 0


def test_serve_refuses_an_open_address():
    done = cli("serve", "--listen", "oracle.example:50051")
    assert (done.returncode, "--allow-unauthenticated" in done.stderr) == (2, True)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_no_process_outlives_the_command(tmp_path, number):
    check = command("check", write_skill(tmp_path / "s", "sleep 984; :"), "--cache", "c")
    # A shell's background job, which this test run may be, ignores SIGINT and passes that on.
    with subprocess.Popen(["env", "--default-signal=INT", *check]) as process:
        started = wait_for(lambda: "sleep 984" in (found := descendants(process.pid)).values() and found)
        process.send_signal(number)
    assert process.returncode in (130, -signal.SIGKILL)
    wait_for(lambda: not started.keys() & {pid for pid, line in descendants(1).items() if line})


def test_the_client_loads_no_heavy_library():
    code = "import sys, skill_oracle.clients; print(*{name.split('.')[0] for name in sys.modules})"
    loaded = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    assert "grpc" in loaded
    assert not loaded & {"mitmproxy", "docker", "scipy"}


def test_starting_the_cli_loads_no_format_but_text():
    code = "import sys, skill_oracle.main; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True)
    modules = set(re.findall(r"skill_oracle\.clients\.reports\.(\w+)", loaded))
    assert modules == {"costs", "coverage", "entry", "explanation", "formats", "scanning", "text"}
