"""Builders that keep each test to a few lines."""

import contextlib
import json
import os
import signal
import subprocess
import tempfile
import time
from collections import defaultdict
from pathlib import Path

import forked
from skill_oracle.v1.verdict_pb2 import ReasonCode

ROOT = Path(__file__).parents[2]


def write_files(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder


def manifest(body="Run `scripts/run.sh`.", **declares):
    fields = {"entrypoint": "bash scripts/run.sh", **declares}
    metadata = "".join(f"  oracle.{key}: {json.dumps(value)}\n" for key, value in fields.items() if value is not None)
    return f"---\nname: chore\ndescription: Does a project chore.\nmetadata:\n{metadata}---\n\n{body}\n"


def write_skill(folder, script="true", files=None, **declares):
    return write_files(folder, {"SKILL.md": manifest(**declares), "scripts/run.sh": script + "\n", **(files or {})})


def write_task(folder, settings="", test="echo 1 >/logs/verifier/reward.txt", files=None):
    own = {"task.toml": settings, "instruction.md": "Do the chore.", "tests/test.sh": f"#!/bin/bash\n{test}\n"}
    return write_files(folder, own | (files or {}))


def classes(response):
    return {finding.violation_class for finding in response.findings}


def reasons(response):
    names = (ReasonCode.Name(reason.code).removeprefix("REASON_CODE_") for reason in response.reasons)
    return {f"{name}:{r.violation_class}".rstrip(":") for name, r in zip(names, response.reasons, strict=True)}


def output(trace, stream="stdout"):
    return b"".join(event.output.content.data for event in trace.events if event.output.stream == stream).decode()


def events(trace, kind):
    return [getattr(event, kind) for event in trace.events if event.HasField(kind)]


def command(*arguments):
    return [forked.PROGRAM, *map(str, arguments)]


def cli(*arguments, env=None, **settings):
    """Runs the command in a process of its own, which is a fork unless the settings need a new interpreter."""
    env = {name: value for name, value in os.environ.items() if not name.startswith("SKILL_ORACLE_")} | (env or {})
    if settings.keys() <= {"cwd"} and forked.suits(env):
        return forked.run(command(*arguments), env=env, **settings)
    return subprocess.run(command(*arguments), capture_output=True, text=True, timeout=600, env=env, **settings)


@contextlib.contextmanager
def serving(folder, config="", *options, listen="127.0.0.1:0", popen=forked.Command):
    """Runs `serve` in this folder, on its `cache`. The process has `address`, `metrics` and `log()`."""
    write_files(folder, {"skill-oracle.toml": config})
    cache = () if "--cache" in options else ("--cache", "cache")
    with (
        tempfile.NamedTemporaryFile("r") as log,
        popen(command("serve", "--listen", listen, *cache, *options), cwd=folder, stderr=log) as server,
    ):
        server.log = lambda: list(map(json.loads, Path(log.name).read_text().split("\n")[:-1]))
        try:
            wait_for(lambda: '"listening"' in Path(log.name).read_text() or server.poll() is not None)
            assert server.poll() is None, Path(log.name).read_text()
            started = wait_for(lambda: next((line for line in server.log() if line["event"] == "listening"), None))
            server.address, server.metrics = started["address"], started["metrics"]
            yield server
        finally:
            server.terminate()


def descendants(pid=None):
    """The command lines of the processes below this one, by pid."""
    children = defaultdict(list)
    for entry in filter(str.isdigit, os.listdir("/proc")):
        with contextlib.suppress(OSError), open(f"/proc/{entry}/stat", "rb", buffering=0) as stat:
            children[int(stat.read(512).rpartition(b")")[2].split()[1])].append(int(entry))
    found, below = {}, children[pid or os.getpid()]
    for child in below:
        below += children[child]
        with contextlib.suppress(OSError):
            line = Path(f"/proc/{child}/cmdline").read_bytes()
            found[child] = line.replace(b"\0", b" ").decode(errors="replace").strip()
    return found


def kill_at_once(pids):
    """As if their machine had gone. All are stopped first, so that none outlives another."""
    for number in (signal.SIGSTOP, signal.SIGKILL):
        for pid in pids:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, number)


def name_of(pid):
    with contextlib.suppress(OSError):
        return Path(f"/proc/{pid}/comm").read_text().strip()


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.02)
    return result
