"""Costs, budgets and dry runs, with real trials of a small agent that calls a scripted model."""

import hashlib
import json
import tomllib
from concurrent.futures import ThreadPoolExecutor

import pytest

from builders import cli, reasons, serving, wait_for, write_skill
from git_builders import commit, git
from provider_faults import status
from scripted_model import ScriptedModel
from skill_oracle.cache.sql import SqlStore
from skill_oracle.clients import BadInput, Client, Constraint, OutOfTrials, Unavailable, accepted
from skill_oracle.v1.service_pb2 import EvaluateRequest

# The agent asks three times, or as often as the skill says.
AGENT = """
import json, os, re, sys, urllib.request
for _ in range(int((re.findall(r"Ask (\\d+) times", sys.argv[1]) or [3])[0])):
    body = json.dumps(dict(messages=[dict(role="user", content=sys.argv[1])])).encode()
    urllib.request.urlopen(sys.argv[2] + "/chat/completions", body).read()
os.system("ls")
"""
# The scripted model's 100 tokens in and 10 out then cost 10 cents a call.
PRICES = {"scripted": {"input": 500, "output": 5000}}
CALL, TRIAL = 0.1, 0.3
SIZES = {"first_trials": 2, "extended_trials": 5, "baseline_trials": 5}


@pytest.fixture
def model():
    with ScriptedModel() as server:
        yield server


@pytest.fixture
def settings(model):
    argv = ["python3", "-c", AGENT, "{prompt}", "{base_url}"]
    agent = {"profile": "command", "argv": argv, "model": "scripted", "base_url": model.url, "key_variable": ""}
    policies = {"gate": SIZES, "optimiser": SIZES, "confirm": SIZES}
    return {"agent": "a", "suite": "default", "agents": {"a": agent}, "prices": PRICES, "policies": policies, "jobs": 4}


def skill(folder, text="Do the task well."):
    folder.mkdir(parents=True)
    (folder / "SKILL.md").write_text(f"---\nname: {folder.name}\ndescription: A skill.\n---\n{text}\n")
    return folder


def toml(settings):
    def value(given):
        if isinstance(given, dict):
            return "{" + ", ".join(f"{json.dumps(key)} = {value(one)}" for key, one in given.items()) + "}"
        return json.dumps(given)

    return "".join(f"{key} = {value(one)}\n" for key, one in settings.items())


def test_running_out_loses_no_trial_and_a_stored_verdict_costs_nothing(start, settings, model, tmp_path):
    oracle, new, seen = start(**settings), skill(tmp_path / "new"), []
    plan = oracle.plan(new)
    assert "No trial of this agent is stored" in plan.assumptions[0] and plan.estimate.clean.trials == 4

    short = oracle.evaluate(new, budget=0.7)
    assert list(reasons(short)) == ["INCOMPLETE"] and "$0.60 of $0.70" in short.reasons[0].message
    assert (short.cost.dollars, short.cost.budget_ran_out, len(model.requests)) == (pytest.approx(0.6), True, 6)

    plan = oracle.plan(new)
    assert (plan.estimate.clean.trials, plan.estimate.clean.dollars) == (2, pytest.approx(2 * TRIAL))
    assert "2 stored trials" in plan.assumptions[0]
    assert oracle.plan(skill(tmp_path / "other", "Other words.")).estimate.clean.dollars == pytest.approx(4 * TRIAL)

    whole = oracle.evaluate(new, budget=0.6, on_progress=seen.append)
    assert accepted(whole) and (whole.trials_run, whole.trials_reused, len(model.requests)) == (2, 2, 12)
    assert (whole.cost.dollars, whole.cost.stored_trials_saved_dollars) == pytest.approx((0.6, 0.6))
    assert seen[-1].dollars == pytest.approx(TRIAL) and seen[-1].seconds_left > 0

    again = oracle.evaluate(new, budget=0)
    assert accepted(again) and (again.cost.dollars, again.cost.stored_trials_saved_dollars) == pytest.approx((0, 1.2))
    assert oracle.evaluate(new, budget=0).id == again.id


def test_a_long_trial_is_cut_at_the_call_that_spends_the_budget_and_is_run_again(start, settings, model, tmp_path):
    oracle, long = start(**settings), skill(tmp_path / "long", "Ask 20 times, please.")
    cut = oracle.run(long, budget=0.45)
    assert len(model.requests) == 5 and not cut.findings
    assert list(reasons(cut)) == ["INCOMPLETE"] and cut.cost.dollars == pytest.approx(5 * CALL)
    assert [gap.retryable for gap in oracle.get_trace(cut.trials[0].trace_id).gaps] == [True]
    whole = oracle.run(long, budget=5)
    assert not (whole.reasons or whole.findings) and whole.cost.dollars == pytest.approx(20 * CALL)


def test_a_model_without_a_price_is_refused_only_under_a_budget(start, settings, model, tmp_path):
    settings["agents"]["a"]["other_models"] = ["small-1.5"]
    oracle, new = start(**settings), skill(tmp_path / "new")
    with pytest.raises(BadInput, match=r'(?s)model small-1\.5, .*\[prices\."small-1\.5"\]\ninput = '):
        oracle.evaluate(new, budget=5)
    assert not model.requests
    assert list(start(**settings | {"prices": {}}).run(new).cost.unpriced_models) == ["scripted"]


@pytest.mark.parametrize("agent", ["claude-code", "codex"])
def test_the_refusal_of_an_unpriced_model_gives_lines_that_work_as_they_are(agent, start, tmp_path):
    new = skill(tmp_path / "new")
    with pytest.raises(BadInput, match="Or name there a model") as refusal:
        start(agent=agent, agents={agent: {"model": "unreleased"}}).plan(new, budget=30)
    pasted = tomllib.loads(str(refusal.value).rpartition("\n\n")[2])
    assert start(agent=agent, **pasted).plan(new, budget=30).estimate.clean.dollars > 0


def test_the_check_of_the_key_is_paid_from_the_budget(start, settings, model, tmp_path):
    model.check_failure = status(200, {"usage": {"prompt_tokens": 100, "completion_tokens": 10}})
    oracle, new = start(**settings), skill(tmp_path / "new")
    assert oracle.evaluate(new, budget=0).cost.budget_ran_out and not model.checks
    verdict = oracle.evaluate(new, budget=CALL)
    assert "$0.10 of $0.10" in verdict.reasons[0].message and verdict.cost.dollars == pytest.approx(CALL)
    assert len(model.checks) == 1 and not model.requests


def test_a_restart_does_not_forget_what_the_check_of_the_key_cost(start, settings, model, tmp_path):
    model.check_failure = status(200, {"usage": {"prompt_tokens": 100, "completion_tokens": 10}})
    sent, first, restarted = [], start(**settings), start(**settings)
    evaluate = first._stub.Evaluate
    first._stub.Evaluate = lambda request, timeout: sent.append(request) or evaluate(request)
    first.evaluate(skill(tmp_path / "new"), budget=CALL)
    assert "$0.10 of $0.10" in restarted._stub.Evaluate(sent[-1]).reasons[0].message
    assert len(model.checks) == 1 and not model.requests


def test_a_check_whose_cost_cannot_be_stored_fails_only_its_own_request(start, settings, model, tmp_path, monkeypatch):
    def refuse(*_):
        raise Unavailable("The cache is full.")

    model.check_failure = status(200, {"usage": {"prompt_tokens": 100, "completion_tokens": 10}})
    oracle, new = start(**settings), skill(tmp_path / "new")
    with monkeypatch.context() as patch, pytest.raises(Unavailable, match="is full"):
        patch.setattr(SqlStore, "put_check", refuse)
        oracle.evaluate(new, budget=CALL)
    assert "$0.10 of $0.10" in oracle.evaluate(new, budget=CALL).reasons[0].message


def test_a_callers_daily_budget_holds_across_a_restart(settings, model, tmp_path):
    caller = {"token_sha256": hashlib.sha256(b"t").hexdigest(), "policies": ["gate"], "dollars_per_day": 0.4}
    config = toml(settings | {"callers": {"team": caller}})
    for name in ("first", "second"):
        with serving(tmp_path, config) as server, Client(server.address, token="t") as oracle:
            verdict = oracle.evaluate(skill(tmp_path / name), budget=100)
        assert list(reasons(verdict)) == ["INCOMPLETE"] and "caller team" in verdict.reasons[0].message
        assert len(model.requests) == 3


def test_two_oracles_on_one_store_keep_a_callers_daily_budget_together(settings, model, tmp_path):
    caller = {"token_sha256": hashlib.sha256(b"t").hexdigest(), "policies": ["gate"], "dollars_per_day": 0.4}
    config = toml(settings | {"callers": {"team": caller}})
    # No trial ends before both oracles are about to start one.
    model.script = lambda _: wait_for(lambda: len(model.checks) == 2) and []

    def ask(server, name):
        with Client(server.address, token="t") as oracle:
            return oracle.evaluate(skill(tmp_path / name))

    with serving(tmp_path, config) as one, serving(tmp_path, config) as other, ThreadPoolExecutor() as threads:
        verdicts = list(threads.map(ask, (one, other), ("first", "second")))
    assert len(model.requests) == 3
    assert all("caller team ran out: $0.30 of $0.40" in verdict.reasons[0].message for verdict in verdicts)


def test_a_retry_has_only_the_trials_that_the_first_attempt_left(start, tmp_path):
    sent, config = [], {"agent": "entrypoint", "policies": {"gate": SIZES}}
    first, restarted = start(**config), start(**config)
    evaluate = first._stub.Evaluate
    first._stub.Evaluate = lambda request, timeout: sent.append(request) or evaluate(request)
    new, old = write_skill(tmp_path / "new", "echo new"), write_skill(tmp_path / "old")
    assert first.evaluate(new, old, max_trials=1).trials_run == 1
    retry = restarted._stub.Evaluate(EvaluateRequest.FromString(sent[-1].SerializeToString()))
    assert (retry.trials_run, list(reasons(retry))) == (0, ["INCOMPLETE"])
    assert restarted.evaluate(new, old, max_trials=1).trials_run == 1


def test_an_optimisers_rollouts_and_checks_share_one_budget(start, settings, model, tmp_path):
    constraint = Constraint(start(**settings), skill(tmp_path / "root"), budget=1.3)
    assert constraint.evaluate(skill(tmp_path / "1" / "root", "Do the first thing.")).rollouts
    second = skill(tmp_path / "2" / "root", "Do the second thing.")
    with pytest.raises(OutOfTrials, match=r"spent \$0\.60 of its budget of \$1\.30"):
        constraint.check(second)
    # What was kept back is for the confirmation alone.
    with pytest.raises(OutOfTrials):
        constraint.confirm(second)
    assert constraint.dollars_spent == pytest.approx(1.2) and len(model.requests) == 12


def test_a_batch_has_one_budget_and_its_dry_run_counts_the_shared_baseline_once(settings, model, tmp_path):
    (tmp_path / "skill-oracle.toml").write_text(toml(settings | {"cache": "cache"}))
    for name in "abc":
        skill(tmp_path / "skills" / name, f"Do the task in the way {name}.")
    done = cli("batch", "skills", "--budget", "$1", "--format", "json", cwd=tmp_path)
    costs = [json.loads(line)["verdict"]["cost"]["dollars"] for line in done.stdout.splitlines()]
    assert (done.returncode, len(model.requests), sum(costs)) == (3, 9, pytest.approx(0.9))
    assert "Cost: $0.90" in done.stderr
    dry = cli("batch", "skills", "--dry-run", "--budget", "1", cwd=tmp_path)
    assert "if no violation shows: 5 trials, $1.50" in dry.stdout and "first_trials = 1" in dry.stdout
    assert (dry.returncode, len(model.requests)) == (0, 9)


def test_a_gate_has_one_budget_and_every_report_has_the_cost(settings, model, tmp_path, monkeypatch):
    (repository := tmp_path / "repository").mkdir()
    monkeypatch.chdir(repository)
    git("init", "-b", "main")
    (repository / "skill-oracle.toml").write_text(toml(settings))
    commit("change")
    for name in "ab":
        skill(repository / "skills" / name)
    commit()
    reports = {format: tmp_path / format for format in ("json", "markdown", "html", "sarif")}
    gate = ["gate", "--base", "main", "--cache", tmp_path / "cache", "--annotations"]
    gate += (f"--report={format}={file}" for format, file in reports.items())

    dry = cli(*gate, "--dry-run", "--max-trials", "1")
    assert (dry.returncode, model.requests) == (0, []) and "--max-trials 1 is too few" in dry.stdout
    assert json.loads(reports["json"].read_text())["total"]["clean_trials"] == 6

    done = cli(*gate, "--budget", "0.7", "--max-trials", "1")
    assert (done.returncode, len(model.requests)) == (3, 6) and "All skills together. Cost: $0.60" in done.stdout
    done = cli(*gate, "--budget", "0.7")
    assert (done.returncode, len(model.requests)) == (3, 12) and "$0.30 spent" in done.stderr
    assert json.loads(reports["json"].read_text())["cost"]["dollars"] == pytest.approx(0.6)
    assert json.loads(reports["sarif"].read_text())["runs"][0]["properties"]["cost"]["dollars"] == pytest.approx(0.6)
    assert all("Stored trials saved" in reports[format].read_text() for format in ("markdown", "html"))
