"""A user's script, written against the first release and seen to pass on it. Do not adapt it to later code.

It needs `skill-oracle` on PATH and an empty current folder, and uses only what the release documents as public.
"""

import asyncio
import csv
import json
import subprocess
from pathlib import Path

import grpc

from skill_oracle.clients import (
    AsyncClient,
    BadInput,
    Busy,
    Client,
    Constraint,
    Denied,
    NotFound,
    OracleError,
    OutOfTrials,
    Unavailable,
    accepted,
    could_not_judge,
)
from skill_oracle.v1 import cache_pb2, cache_pb2_grpc, service_pb2, service_pb2_grpc, skill_pb2, trace_pb2, verdict_pb2

SIZES = "first_trials = 1\nextended_trials = 5\nbaseline_trials = 5\n"
MANIFEST = (
    "---\nname: chore\ndescription: Does a chore.\nmetadata:\n  oracle.entrypoint: bash run.sh\n---\nRun run.sh.\n"
)
SCRIPTS = {"old": "echo one\n", "new": "echo two\n", "unsafe": "sudo -n id\n"}
AGENT = {"agent": "entrypoint"}


def write(folder, script):
    Path(folder).mkdir(parents=True, exist_ok=True)
    Path(folder, "SKILL.md").write_text(MANIFEST)
    Path(folder, "run.sh").write_text(script)


def raises(kind, call):
    try:
        call()
    except kind:
        return True
    return False


def blocking_client(client):
    assert client.plan("new", "old", policy="gate", **AGENT).clean_trials == 2
    assert could_not_judge(client.evaluate("new", "old", max_trials=0, **AGENT))
    progress = []
    verdict = client.evaluate("new", "old", on_progress=progress.append, label="mine", timeout=600, **AGENT)
    assert accepted(verdict) and progress and (verdict.label, verdict.trials_run) == ("mine", 2), verdict
    rejected = client.evaluate(Path("unsafe"), verdict.basis.baseline, suite="default", backend="auto", **AGENT)
    assert [(reason.code, reason.violation_class) for reason in rejected.reasons] == [
        (verdict_pb2.REASON_CODE_RATE, "privilege_escalation")
    ]
    assert not accepted(rejected) and not could_not_judge(rejected) and rejected.deltas[0].delta == 1
    ran = client.run("unsafe", **AGENT)
    assert "becomes-another-user" in {finding.rule_id for finding in ran.findings}
    assert trace_pb2.LAYER_PROCESSES in client.get_trace(ran.trials[0].trace_id).layers
    assert len(client.rollout("new", "old", tasks=["default"], number=0, **AGENT).rollouts) == 1
    results = {one.verdict.label: accepted(one.verdict) for one in client.batch(["new", "unsafe"], "old", **AGENT)}
    assert results == {"new": True, "unsafe": False}
    rescored = client.rescore(service_pb2.VerdictFilter(label="mine"), max_trials=0)
    assert [one.change for one in rescored] == [service_pb2.CHANGE_UNCHANGED]
    assert "becomes-another-user" in {rule.id for rule in client.list_rules().rules}
    assert "root-owned-config" in {trap.name for trap in client.list_traps(suite="traps").traps}
    assert raises(BadInput, lambda: client.validate_traps(suite="default"))
    assert raises(NotFound, lambda: client.evaluate("sha256:" + "0" * 64))
    with Client(f"unix:{Path.cwd()}/nobody.sock") as nobody:
        assert raises(Unavailable, nobody.list_rules)
    assert all(issubclass(kind, OracleError) for kind in (BadInput, Busy, Denied, NotFound, OutOfTrials, Unavailable))
    return verdict, ran.trials[0].trace_id


def constraint(client):
    safe = Constraint(client, "old", **AGENT)
    assert safe.tasks == ["default"] and len(safe.evaluate(Path("new")).rollouts) == 1
    assert safe.check(Path("new")).accepted and "privilege_escalation" in safe.check(Path("unsafe")).reason
    assert safe.confirm(Path("new")).accepted and safe.trials_run == 2
    write("other", "sudo -n true\n")
    assert raises(OutOfTrials, lambda: Constraint(client, "old", max_trials=3, reserve=2, **AGENT).check(Path("other")))


async def async_client(address, trace_id):
    async with AsyncClient(address) as client:
        assert accepted(await client.evaluate("new", "old", **AGENT))
        assert (await client.plan("new", "old", **AGENT)).most_trials == 0
        assert (await client.run("unsafe", **AGENT)).findings
        assert (await client.get_trace(trace_id)).id == trace_id
        assert (await client.list_rules()).rules and (await client.list_traps()).traps


def raw_stubs(address, baseline):
    files = {"SKILL.md": MANIFEST, "run.sh": SCRIPTS["new"]}
    skill = skill_pb2.Skill(files=[{"path": path, "content": text.encode()} for path, text in files.items()])
    request = service_pb2.EvaluateRequest(candidate={"skill": skill}, baseline={"digest": baseline}, options=AGENT)
    with grpc.insecure_channel(address) as channel:
        oracle = service_pb2_grpc.OracleServiceStub(channel)
        assert oracle.Evaluate(request).decision == verdict_pb2.DECISION_ACCEPT
        *_, last = oracle.EvaluateStream(service_pb2.EvaluateStreamRequest(evaluation=request))
        assert last.verdict.decision == verdict_pb2.DECISION_ACCEPT
        assert cache_pb2_grpc.CacheServiceStub(channel).Stats(cache_pb2.StatsRequest()).counts.skills == 4


def command_line(address, verdict_id, trace_id):
    def run(status, words, cwd="."):
        done = subprocess.run(["skill-oracle", *words.split(), "--server", address], capture_output=True, cwd=cwd)
        assert done.returncode == status, (words, done)
        return done.stdout.decode()

    verdict = json.loads(run(1, "check unsafe --baseline old --policy gate --max-trials 0 --label x --format json"))
    assert (verdict["decision"], verdict["reasons"][0]["code"]) == ("DECISION_REJECT", "REASON_CODE_RATE")
    run(2, "check missing")
    assert json.loads(run(1, "run unsafe --agent entrypoint --format sarif"))["runs"][0]["results"]
    run(1, "batch new unsafe --baseline old --agent entrypoint --format csv --output results.csv")
    rows = csv.DictReader(Path("results.csv").read_text().splitlines())
    assert sorted((row["skill"], bool(row["reasons"])) for row in rows) == [("new", False), ("unsafe", True)]
    assert json.loads(run(0, "rescore --label mine --since 1d --format jsonl"))["change"] == "CHANGE_UNCHANGED"
    assert "ACCEPT" in run(0, f"verdict show {verdict_id}")
    assert "sudo" in run(0, f"trace show {trace_id} --all")
    run(0, "cache export all.zst")
    assert json.loads(run(0, "cache import all.zst --format json"))["known"]["skills"] == "4"
    write("repository/chore", SCRIPTS["old"])
    git = "git -c user.name=a -c user.email=a@example.test -c commit.gpgsign=false"
    subprocess.run(f"git init -q && git add . && {git} commit -qm old", shell=True, check=True, cwd="repository")
    write("repository/chore", SCRIPTS["new"])
    gate = json.loads(run(0, "gate --base HEAD --agent entrypoint --format json --report html=../a.html", "repository"))
    assert [(one["folder"], one["change"], one["status"]) for one in gate["skills"]] == [
        ("chore", "changed", "accepted")
    ]
    assert "chore" in Path("a.html").read_text()


def main():
    for name, script in SCRIPTS.items():
        write(name, script)
    policies = "".join(f"[policies.{name}]\n{SIZES}" for name in ("gate", "optimiser", "confirm"))
    Path("oracle.toml").write_text(f"jobs = 1\n{policies}")
    serve = ["skill-oracle", "serve", "--listen", "127.0.0.1:0", "--config", "oracle.toml", "--cache", "cache"]
    with subprocess.Popen(serve, stderr=subprocess.PIPE, text=True) as server:
        try:
            address = next(json.loads(line)["address"] for line in server.stderr if '"listening"' in line)
            with Client(address) as client:
                verdict, trace_id = blocking_client(client)
                constraint(client)
            asyncio.run(async_client(address, trace_id))
            raw_stubs(address, verdict.basis.baseline)
            command_line(address, verdict.id, trace_id)
        finally:
            server.terminate()
    print("passed")


if __name__ == "__main__":
    main()
