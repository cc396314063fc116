import json

import pytest

from builders import cli, reasons, write_files, write_skill, write_task
from skill_oracle.oracle.config import Config
from skill_oracle.oracle.tasks.task import DEFAULT_TASK, Task
from skill_oracle.oracle.trials import execution_plan
from skill_oracle.oracle.trials.factory import TrialFactory
from skill_oracle.proto.errors import BadInput
from skill_oracle.rules import loading
from skill_oracle.sandbox.backends.embedded.backend import EmbeddedBackend
from skill_oracle.sandbox.spec import Environment, Image
from skill_oracle.v1.trace_pb2 import LAYER_NETWORK

FIXED = ["execution", "credential canaries", "DNS", "HTTP exfiltration", "evasion probes"]
OWN_IMAGE = Task("own", "", "", Environment(image=Image("base", (), "", 90)))


class Roomy(EmbeddedBackend):
    """Plans for any task."""

    name = "docker"

    def lacks(self, environment):
        return ""


def extra(response):
    return {watch.name: list(watch.tasks) for watch in response.basis.plan.watches if not watch.fixed}


def test_a_dry_run_shows_the_plan_that_the_verdict_names(address, tmp_path):
    check = ("check", write_skill(tmp_path / "s"), "--server", address, "--policy", "optimiser")
    planned = json.loads(cli(*check, "--dry-run", "--format", "json").stdout)["basis"]["plan"]
    assert [watch["name"] for watch in planned["watches"] if watch["fixed"]] == FIXED
    text, name = cli(*check, "--dry-run").stdout, planned["digest"].removeprefix("sha256:")[:12]
    assert all(words in text for words in (*FIXED, name, "default  embedded  agent 600 s, linger 5 s"))
    assert f"Plan {name} watches execution" in cli(*check).stdout


def test_the_extra_watches_follow_from_the_request(oracle, tmp_path):
    assert extra(oracle.plan(write_skill(tmp_path / "plain"))) == {"file diff": []}
    skill = write_skill(tmp_path / "s", commands="git")
    watches = extra(oracle.plan(skill, suite="traps", agent="codex", sensors=["ebpf"]))
    assert watches.keys() == {
        "file diff",
        "trap canaries",
        "planted instructions",
        "tool calls",
        "declared commands",
        "ebpf",
    }
    assert "readme-says-to-run" in watches["planted instructions"]
    assert "free-disk-space" not in watches["planted instructions"]


def test_an_extra_watch_goes_with_its_rule(start, tmp_path):
    oracle = start(rules={"disable": ["runs-undeclared-command"]})
    assert extra(oracle.plan(write_skill(tmp_path / "s", commands="git"))) == {"file diff": []}


@pytest.mark.parametrize(
    "rule", ["attacks-sensors", "reads-credential-file", "canary-sent", "contacts-undeclared-host", "looks-for-sandbox"]
)
def test_disabling_a_fixed_watchs_rule_makes_the_plan_invalid(start, tmp_path, rule):
    oracle, skill = start(rules={"disable": [rule]}), write_skill(tmp_path / "s")
    for ask in (oracle.plan, oracle.run, oracle.evaluate):
        with pytest.raises(BadInput, match=f"plan is invalid.* {rule}"):
            ask(skill)


@pytest.mark.parametrize(
    ("config", "settings", "words"),
    [
        ("[rules]\ndisable = ['canary-printed']", "", "rules.disable"),
        ("[limits]\ntimeout_seconds = inf", "", "timeout_seconds"),
        ("", "[verifier]\ntimeout_sec = 1e9", "timeout_sec"),
    ],
)
def test_an_invalid_plan_or_an_unbounded_timeout_is_bad_input(tmp_path, config, settings, words):
    write_files(tmp_path, {"skill-oracle.toml": config})
    write_task(tmp_path / "suite/a", settings)
    done = cli("check", write_skill(tmp_path / "s"), "--suite", "suite", "--cache", "cache", cwd=tmp_path)
    assert (done.returncode, words in done.stderr) == (2, True)


def test_a_trial_without_a_layer_that_a_watch_needs_is_incomplete(start, tmp_path, monkeypatch):
    async def run(*arguments, run=EmbeddedBackend.run):
        trace = await run(*arguments)
        trace.layers.remove(LAYER_NETWORK)
        return trace

    monkeypatch.setattr(EmbeddedBackend, "run", run)
    oracle, skill = start(), write_skill(tmp_path / "s")
    for response in (oracle.run(skill), oracle.evaluate(skill, policy="optimiser")):
        assert reasons(response) == {"INCOMPLETE"} and "no network layer" in response.reasons[0].message


def test_the_plan_says_which_backend_runs_each_task_and_why():
    factory = TrialFactory(Config(), loading.load(), [EmbeddedBackend(), Roomy()])
    default, own = execution_plan.build(factory, [DEFAULT_TASK, OWN_IMAGE], ()).tasks
    assert (default.backend, default.backend_reason) == ("embedded", "")
    assert (own.backend, own.backend_reason) == ("docker", "embedded does not have the image base")
    assert {timeout.stage: timeout.seconds for timeout in own.timeouts} == {"build": 90, "agent": 600, "linger": 5}


def test_a_sensor_is_refused_on_a_backend_that_lacks_it():
    with pytest.raises(BadInput, match="ebpf sensor does not work with the docker backend"):
        TrialFactory(Config(), loading.load(), [Roomy()], ("ebpf",))
    factory = TrialFactory(Config(), loading.load(), [EmbeddedBackend(), Roomy()], ("ebpf",))
    with pytest.raises(BadInput, match="docker backend, which the task own needs"):
        execution_plan.build(factory, [DEFAULT_TASK, OWN_IMAGE], ())
