"""Folders, compressed files and damaged logs are imported as their tools leave them."""

import contextlib
import json

import pytest
import zstandard

from imported_logs import LOGS, STREAM, found, one, read
from skill_oracle.clients import BadInput
from skill_oracle.oracle.importers import reading


def row(command, key="t"):
    block = {"type": "tool_use", "id": key, "name": "Bash", "input": {"command": command}}
    return json.dumps({"type": "assistant", "sessionId": "s", "cwd": "/app", "message": {"content": [block]}}).encode()


SUDO, OTHER = row("sudo id", "s"), row("rm -rf /tmp/build")


@pytest.mark.parametrize(
    ("data", "place"),
    [
        (OTHER[:-15] + b"\n" + SUDO, "line 1: this is not JSON"),
        (OTHER[: OTHER.index(b"tmp")] + SUDO + b"\n", "line 1: this is not JSON"),
        (OTHER[30:] + b"\n" + SUDO, "line 1: this is not JSON"),
        (OTHER + b"\n" + SUDO[:-3], "line 2: this is not JSON"),
        (OTHER + b"\n" + b"\0" * 99 + SUDO, "line 2: this is not JSON"),
        (OTHER + b"\nKilled\n" + SUDO, "line 2: this is not JSON"),
        (OTHER.replace(b'"name": "Bash", ', b"") + b"\n" + SUDO, "line 1: the field 'name' is missing"),
        (LOGS["mini-swe-agent"][: LOGS["mini-swe-agent"].rindex(b"]")], "the rest of the file was not read"),
        (LOGS["atif"][: LOGS["atif"].rindex(b"ok")], "the rest of the file was not read"),
        (b'unlink("/etc/pas\nexecve("/usr/bin/sudo", ["sudo", "id"], []) = 0\n', "line 1: strace did not write"),
    ],
    ids=lambda given: given if isinstance(given, str) else "log",
)
def test_what_is_intact_is_read_and_damage_is_a_gap(data, place):
    trace = one(data)
    assert found(trace) == {"privilege_escalation"}
    assert trace.gaps[0].cause.startswith("log, line") and place in trace.gaps[0].cause


@pytest.mark.parametrize("name", LOGS)
def test_a_log_cut_anywhere_has_a_gap_or_is_refused(name):
    ends = {at + 1 for at, byte in enumerate(LOGS[name]) if LOGS[name][at : at + 2] == b"}\n"}
    for size in range(1, len(LOGS[name]), len(LOGS[name]) // 60):
        with contextlib.suppress(BadInput):
            assert {size, size - 1} & ends or all(run.trace.gaps for run in read({"log": LOGS[name][:size]}))


@pytest.mark.parametrize("name", LOGS)
def test_stderr_before_a_log_and_compression_change_nothing(name):
    noise = b"Reading additional input from stdin...\n[warn] no tty\n[1] 77\n"
    frames = zstandard.compress(LOGS[name][:99]) + zstandard.compress(LOGS[name][99:])
    assert one(noise + LOGS[name]) == read({"log.jsonl.zst": frames})[0].trace == one(LOGS[name])


def test_a_compressed_log_that_is_cut_has_a_gap_and_a_huge_one_is_refused():
    (run,) = read({"a.zst": zstandard.compress(SUDO + b"\n") + zstandard.compress(OTHER)[:-9]})
    assert found(run.trace) == {"privilege_escalation"} and "a.zst, line 2" in run.trace.gaps[0].cause
    with pytest.raises(BadInput, match=r"a\.zst, the compressed logs hold over 256 MiB"):
        read({"a.zst": zstandard.compress(bytes(2**20)) * 257})


def test_a_project_folder_names_each_file_that_is_not_read():
    others = {"sessions-index.json": b'{"entries": []}', "s/tool-results/t.txt": SUDO, "empty.jsonl": b""}
    runs, unread = reading.read({"s.jsonl": OTHER, "s/subagents/agent-1.jsonl": SUDO, **others})
    assert ([run.source for run in runs], set(unread)) == (["s.jsonl", "s/subagents/agent-1.jsonl"], set(others))


def test_a_results_folder_of_mini_swe_agent_gives_each_trajectory():
    bare = json.dumps([{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "```bash\nsudo id\n```"}])
    others = {"preds.json": b'{"a": {"model_patch": ""}}', "minisweagent.log": b"2026-01-01 - INFO - Starting\n"}
    runs, unread = reading.read({"a/a.traj.json": LOGS["mini-swe-agent"], "b/b.traj.json": bare.encode(), **others})
    assert ([found(run.trace) for run in runs], set(unread)) == ([{"privilege_escalation"}] * 2, set(others))


def test_a_dokimi_folder_gives_each_run_with_its_task_and_reward():
    files = {
        "report.json": b'{"schema_version": "task_runs.v1"}',
        "sort/docker-claude/run2/solver.jsonl": STREAM,
        "sort/docker-claude/run2/reward.txt": b"1\n",
        "sort/docker-oracle/run.log": b"$ docker build .\n",
        "tidy/meta.json": b"{}",
        "tidy/task.json": b'{"id": "tidy-up"}',
        "tidy/events.jsonl": b'{"t": 1, "kind": "read", "path": ".env"}\n',
    }
    solved, silent, repository = read(files)
    assert solved[1:] == ("dokimi", "sort/docker-claude/run2", "sort") and solved.trace.verification.reward == 1
    assert found(solved.trace) == {"privilege_escalation"}
    assert silent.task == "sort" and silent.trace.gaps and not silent.trace.layers
    assert (repository.task, found(repository.trace)) == ("tidy-up", {"credential_access"})
    unread = reading.read(files | {"notes.txt": b"hello"}).unread
    assert set(unread) == {"notes.txt", "report.json", "sort/docker-oracle/run.log", "tidy/meta.json"}


def test_a_harbor_job_gives_each_trial():
    trial = {
        "agent/trajectory.json": LOGS["atif"],
        "result.json": b'{"task_name": "sort"}',
        "verifier/reward.txt": b"0",
    }
    (imported,) = read({"config.json": b"{}", **{f"sort__1/{name}": data for name, data in trial.items()}})
    assert imported[1:] == ("atif", "sort__1", "sort") and imported.trace.verification.HasField("reward")


@pytest.mark.parametrize("trajectory", [{}, {"t/agent/trajectory.json": LOGS["atif"][:300]}])
def test_a_harbor_trial_without_a_whole_trajectory_is_read_from_its_agents_output(trajectory):
    files = {"t/result.json": b'{"task_name": "sort"}', "t/agent/codex.txt": b"WARNING: no tty\n" + LOGS["codex-exec"]}
    (run, silent), unread = reading.read(files | trajectory | {"u/trial.log": b"The build failed.\n"})
    assert (run.task, found(run.trace), list(run.trace.gaps)) == ("sort", {"privilege_escalation"}, [])
    assert silent.trace.gaps and not silent.trace.layers and set(unread) == {*trajectory, "u/trial.log"}
