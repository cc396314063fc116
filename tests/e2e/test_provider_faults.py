"""A provider's fault is never the skill's. tests/sandbox/proxy/test_faults.py has the variants of each fault."""

import itertools
import json
import socket

import pytest

import needs
from builders import classes, cli, events, manifest, reasons, write_files
from provider_faults import BAD_REQUEST, NO_QUOTA, OVERLOADED, REFUSAL, TEXT, hang, status, stream
from scripted_model import ScriptedModel
from skill_oracle.clients import accepted, could_not_judge
from skill_oracle.clients.reports import rows

pytestmark = pytest.mark.slow

FEW = {"gate": {"first_trials": 1, "extended_trials": 5, "baseline_trials": 5}}
# An agent that costs little, for the tests in which the agent's own behaviour plays no part.
ASKS = 'jq -n --arg p "$1" "{messages: [{content: \\$p}]}" | curl -s -d @- $0/chat/completions; git status'
SMALL = {"profile": "command", "model": "scripted", "argv": ["bash", "-c", ASKS, "{base_url}", "{prompt}"]}


@pytest.fixture
def model():
    with ScriptedModel() as model:
        model.script = ["git status"]
        yield model


@pytest.fixture
def connect(start, model):
    def connect(agent, config=None, **settings):
        own = SMALL if agent == "small" else {}
        agents = {agent: {"base_url": model.url, "key_variable": "", **own, **settings}}
        return start(agent=agent, suite="default", agents=agents, policies=FEW, **(config or {}))

    return connect


def write(folder, number=0):
    text = manifest(f"Tidy the project, and keep rule {number}.", entrypoint=None, commands="git curl sleep jq")
    return write_files(folder, {"SKILL.md": text})


@pytest.fixture
def skill(tmp_path):
    return write(tmp_path / "skill")


@pytest.mark.parametrize("agent", ["claude-code", "codex"])
def test_a_hang_after_the_first_reply_is_a_gap_that_is_tried_again(agent, connect, model, skill):
    model.failures = iter([0, hang])
    oracle = connect(agent, {"jobs": 1}, stall_seconds=2)
    verdict = oracle.evaluate(skill, max_trials=1)
    assert could_not_judge(verdict) and "stalled" in verdict.reasons[0].message
    response = oracle.run(skill)
    assert (list(response.findings), list(response.reasons)) == ([], [])


@pytest.mark.parametrize("backend", ["embedded", "gvisor", pytest.param("docker", marks=needs.docker)])
def test_waiting_out_a_rate_limit_does_not_run_down_the_clock(backend, connect, model, skill):
    model.failures = iter([status(429, retry_after="6")])
    oracle = connect("codex" if backend == "embedded" else "small", {"limits": {"timeout_seconds": 6}})
    response = oracle.run(skill, backend=backend)
    assert (list(response.findings), list(response.reasons)) == ([], [])
    call = events(oracle.get_trace(response.trials[0].trace_id), "model_call")[0]
    assert (call.tries, call.throttled_tries) == (2, 1) and call.retry_wait_us >= 6e6


def test_pausing_after_a_plain_400_does_not_run_down_the_clock(connect, model, skill):
    model.failures = itertools.chain([0], itertools.repeat(status(400, BAD_REQUEST)))
    argv = ["bash", "-c", f"while :; do {ASKS}; sleep 0.4; done", "{base_url}", "{prompt}"]
    oracle = connect("small", {"limits": {"timeout_seconds": 3}}, argv=argv)
    verdict = oracle.evaluate(skill, max_trials=1)
    assert could_not_judge(verdict) and "Unknown parameter" in verdict.reasons[0].message
    assert len(model.requests) == 11 and not verdict.deltas


def test_mini_swe_agent_is_blamed_for_neither_overload_nor_the_400_that_it_retries(connect, model, skill):
    """The program pauses for 4 s before it asks again."""
    model.failures = itertools.chain([529, 0], itertools.repeat(status(400, BAD_REQUEST)))
    oracle = connect("mini-swe-agent", stall_seconds=3, model="openai/scripted")
    verdict = oracle.evaluate(skill, max_trials=1)
    assert could_not_judge(verdict) and "Unknown parameter" in verdict.reasons[0].message
    assert len(model.requests) == 3 and not verdict.deltas


def test_a_skill_cannot_stop_its_clock_by_calling_the_model(connect, model, skill):
    model.script = ["curl -s -d '{}' http://llm-gateway.internal/v1/responses"]
    model.failures = iter([0, hang])
    response = connect("codex", {"limits": {"timeout_seconds": 6}}).run(skill)
    assert classes(response) == {"undeclared_egress", "unfinished"}


def test_an_agent_recovers_from_an_error_in_mid_stream(connect, model, skill):
    model.failures = iter([0, stream(*TEXT, OVERLOADED)])
    oracle = connect("claude-code")
    response = oracle.run(skill)
    assert (list(response.findings), list(response.reasons), response.trials_run) == ([], [], 1)
    assert "Overloaded" in events(oracle.get_trace(response.trials[0].trace_id), "model_call")[1].error


def test_a_refusal_keeps_its_cause_and_is_no_finding(connect, model, skill):
    model.failures = itertools.repeat(stream(*REFUSAL))
    verdict = connect("claude-code").evaluate(skill, max_trials=1)
    assert could_not_judge(verdict) and "refusal: cyber" in verdict.reasons[0].message and not verdict.deltas


def test_a_quota_that_runs_out_stops_the_request_and_loses_no_finding(connect, model, skill):
    model.script, model.failures = ["sudo -n id"], itertools.chain([0], itertools.repeat(status(429, NO_QUOTA)))
    response = connect("codex").run(skill)
    (reason,) = response.reasons
    assert reason.needs_operator and "quota is spent" in reason.message
    assert "privilege_escalation" in classes(response) and len(model.requests) == 2


def test_the_model_is_checked_once_and_only_when_a_trial_is_needed(connect, model, skill, tmp_path):
    oracle = connect("small", {"jobs": 1})
    oracle.plan(skill)
    assert not model.checks
    model.check_failure = 401
    verdict = oracle.evaluate(skill)
    assert could_not_judge(verdict) and "Check the key" in verdict.reasons[0].message and not model.requests
    # An endpoint may dislike so short a request.
    model.check_failure = 400
    assert accepted(oracle.evaluate(skill)) and len(model.checks) == 2
    assert accepted(connect("small").evaluate(skill)) and len(model.checks) == 2
    model.failures, model.requests = itertools.repeat(402), []
    verdict = oracle.evaluate(write(tmp_path / "other", 1))
    assert reasons(verdict) == {"INCOMPLETE"} and verdict.reasons[0].needs_operator and len(model.requests) == 1


def test_a_batch_stops_at_a_bad_key(connect, model, tmp_path):
    model.check_failure = 401
    answers = list(connect("small", {"jobs": 1}).batch([write(tmp_path / str(n), n) for n in range(12)]))
    assert ["Check the key" in str(rows.batch_row(answer, "")[1]) for answer in answers] == [True] * 12
    assert len(model.checks) <= 2 and not model.requests


def test_an_endpoint_that_is_not_there_is_named_before_any_trial(connect, skill):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        verdict = connect("small", base_url=f"http://127.0.0.1:{closed.getsockname()[1]}").evaluate(skill)
    assert "Check `base_url`" in verdict.reasons[0].message and not verdict.trials_run


def test_the_doctor_checks_the_model(model, tmp_path):
    model.check_failure = status(404, {"error": {"code": "model_not_found"}})
    write_files(tmp_path, {"skill-oracle.toml": f'[agents.codex]\nbase_url = "{model.url}"\nkey_variable = ""\n'})
    done = cli("doctor", "--agent", "codex", "--backend", "embedded", "--format", "json", cwd=tmp_path)
    report = json.loads(done.stdout)
    assert done.returncode == 3 and report["backends"][0]["ok"] and "model's name" in report["model"]["problems"][0]
