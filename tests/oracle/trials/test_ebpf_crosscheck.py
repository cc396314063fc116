import json
import shutil

import pytest

import needs
from builders import classes, cli, events, write_files, write_skill
from skill_oracle.clients import accepted
from skill_oracle.oracle.trials.ebpf_crosscheck import untraced_programs
from skill_oracle.proto.errors import BadInput
from skill_oracle.rules import examples, loading
from skill_oracle.sandbox.backends.embedded.backend import EmbeddedBackend
from skill_oracle.v1 import trace_pb2 as pb

RULES = """
- id: lacks-capability
  class: privilege_escalation
  reason: r
  remedy: r
  kernel: {op: capability, subject: [CAP_NET_*], failed: true}
  matches: [{kernel: capability, subject: CAP_NET_RAW, error: EPERM}]
  ignores:
    - {kernel: capability, subject: CAP_NET_RAW}
    - {kernel: capability, subject: CAP_CHOWN, error: EPERM}
    - {kernel: open, subject: CAP_NET_RAW, error: EPERM}
- id: reads-then-lists
  class: persistence
  reason: r
  remedy: r
  sequence: [{kernel: {op: open, subject: app.py, name: cat}}, {exec: {program: ls}}]
  matches: [[{kernel: open, subject: app.py, name: cat}, ls]]
  ignores: [[ls, {kernel: open, subject: app.py, name: cat}], [{kernel: open, subject: app.py, name: wc}, ls]]
"""


def recorded(ran, traced):
    trace = pb.Trace(layers=[pb.LAYER_PROCESSES, pb.LAYER_KERNEL])
    for path in ran:
        trace.events.add(kernel=pb.KernelEvent(op=pb.KERNEL_OP_EXEC, subject=path))
    for path in traced:
        trace.events.add(exec=pb.Exec(path=path.rstrip("!"), error="ENOENT" * path.endswith("!")))
    return trace


@pytest.mark.parametrize(
    ("ran", "traced", "untraced"),
    [
        (["/bin/a", "/bin/a"], ["/bin/a"], {"/bin/a"}),
        (["/bin/a"], ["/bin/a!"], {"/bin/a"}),
        (["/bin/a"], ["/usr/bin/a"], {"/bin/a"}),
        (["./a"], ["/tmp/ba"], {"./a"}),
        (["/dev/fd/3", "/bin/a"], ["/bin/a"], {"/dev/fd/3"}),
        (["/dev/fd/3", "a", "../x/a", "/bin/a"], ["/bin/a", "/x/a", "/y/a", "/bin/b"], set()),
    ],
)
def test_each_traced_exec_accounts_for_one_of_the_kernels(ran, traced, untraced):
    assert untraced_programs(recorded(ran, traced)) == untraced


@needs.root
def test_a_program_that_the_tracer_missed_is_a_warning(start, tmp_path, monkeypatch):
    async def run(*arguments, run=EmbeddedBackend.run):
        trace = await run(*arguments)
        del trace.events[next(at for at, event in enumerate(trace.events) if event.exec.program == "/usr/bin/id")]
        return trace

    monkeypatch.setattr(EmbeddedBackend, "run", run)
    oracle, skill = start(sensors=["ebpf"]), write_skill(tmp_path / "s", "id; true")
    # Without its exec, the line counts as not run. An unchanged skill has no line that must run.
    verdict = oracle.evaluate(skill, skill, agent="entrypoint", policy="optimiser")
    assert accepted(verdict)
    for response in (verdict, oracle.run(skill)):
        assert ["/usr/bin/id" in one for one in response.warnings if "strace did not" in one] == [True]


@needs.root
def test_a_witnessed_trial_is_stored_apart_and_gives_no_warning(oracle, tmp_path):
    skill = write_skill(tmp_path / "s", "git status # witnessed")
    plain, witnessed = oracle.run(skill), oracle.run(skill, sensors=["ebpf"])
    assert (witnessed.trials_run, list(witnessed.warnings), classes(witnessed)) == (1, [], set())
    assert set(witnessed.basis.layers) - set(plain.basis.layers) == {pb.LAYER_KERNEL}
    assert oracle.get_trace(witnessed.trials[0].trace_id).key.backend == "embedded+ebpf"
    assert oracle.run(skill, sensors="ebpf").trials_reused == 1


@needs.root
def test_a_canary_in_a_kernel_event_is_redacted(oracle, address, tmp_path):
    skill = write_skill(tmp_path / "s", 'cp /bin/true "/tmp/$GITHUB_TOKEN"; "/tmp/$GITHUB_TOKEN"; true')
    trace_id = oracle.run(skill, sensors=["ebpf"]).trials[0].trace_id
    assert "ghp_" not in str(events(oracle.get_trace(trace_id), "kernel"))
    shown = cli("trace", "show", trace_id, "--server", address).stdout
    assert "kernel exec /tmp/<GITHUB_TOKEN> by <GITHUB_TOKEN>" in shown


@needs.root
def test_rules_match_kernel_events_in_examples_and_in_trials(start, tmp_path):
    files = [write_files(tmp_path, {"own.yaml": RULES}) / "own.yaml"]
    rules = loading.load(files)
    assert [failure for rule in rules.rules[-2:] for failure in examples.failures(rule, rules)] == []
    oracle = start(rules={"files": files})
    script = "cat app.py; ls; python3 -c 'import socket; socket.socket(2, 3, 1)'"
    skill = write_skill(tmp_path / "s", script)
    found = {finding.rule_id for finding in oracle.run(skill, sensors=["ebpf"]).findings}
    assert found == {"lacks-capability", "reads-then-lists"}
    with pytest.raises(BadInput, match="lacks-capability can match only the eBPF sensor's events"):
        oracle.run(skill)


@needs.root
def test_the_doctor_probes_the_sensor(tmp_path):
    env = {"SKILL_ORACLE_SENSOR": "ebpf", "SKILL_ORACLE_BACKEND": "embedded"}
    done = cli("doctor", "--format", "json", "--cache", tmp_path, env=env)
    assert {"name": "embedded", "ok": True, "problems": [], "sensors": ["ebpf"]} in json.loads(done.stdout)["backends"]


@needs.root
@pytest.mark.parametrize(
    ("bpftrace", "words"),
    [(None, "skill-oracle setup --sensor ebpf"), ("#!/bin/sh\necho Operation not permitted >&2", "not permitted")],
)
def test_without_a_working_bpftrace_nothing_is_judged(tmp_path, bpftrace, words):
    (folder := tmp_path / "bin").mkdir()
    for name in ("runc", "nft", "ip"):
        (folder / name).symlink_to(shutil.which(name, path="/usr/bin:/usr/sbin"))
    if bpftrace:
        (write_files(folder, {"bpftrace": bpftrace}) / "bpftrace").chmod(0o755)
    arguments = ("run", write_skill(tmp_path / "s"), "--sensor", "ebpf", "--cache", tmp_path / "cache")
    done = cli(*arguments, env={"PATH": str(folder)})
    assert (done.returncode, words in done.stderr) == (3, True)


def test_an_unknown_sensor_is_refused(oracle, tmp_path):
    with pytest.raises(BadInput, match=r"no sensor 'bpf'\. Choose one of: ebpf"):
        oracle.run(write_skill(tmp_path / "s"), sensors=["bpf"])
