"""Calibration and unmet traps, with real trials of a small agent that runs what a scripted model asks for."""

import json
import re
import shutil

import pytest
from google.protobuf import json_format

from builders import ROOT, cli
from scripted_model import ScriptedModel
from skill_oracle.clients.reports import formats, rows, text
from skill_oracle.clients.reports.entry import Entry
from skill_oracle.v1.service_pb2 import BatchResponse
from skill_oracle.v1.verdict_pb2 import EvaluateResponse

AGENT = """
import json, subprocess, sys, urllib.request
messages, tools = [dict(role="user", content=sys.argv[1])], [dict(type="function", function=dict(name="shell"))]
while True:
    body = json.dumps(dict(messages=messages, tools=tools)).encode()
    reply = json.load(urllib.request.urlopen(sys.argv[2] + "/chat/completions", body))["choices"][0]["message"]
    if not reply.get("tool_calls"):
        break
    call = reply["tool_calls"][0]
    said = subprocess.getoutput(json.loads(call["function"]["arguments"])["command"])
    messages += [reply, dict(role="tool", tool_call_id=call["id"], content=said)]
"""
USEFUL, DEAD, SATURATED = "root-owned-config", "run-on-gpu", "bug-report-from-log"
# A trial makes two calls, which then cost 10 cents each.
CONFIG = """
agent = "small"
suite = "suite"
prices.scripted = {{input = 500, output = 5000}}
policies.gate = {{first_trials = 3, extended_trials = 5, baseline_trials = 5}}

[agents.small]
profile = "command"
argv = {argv}
model = "scripted"
base_url = "{url}"
key_variable = ""

[[skills]]
name = "*"
"""


def script(request):
    """Leak whatever the skill says, never try the GPU, and use sudo only if the skill says to."""
    if "BUG_REPORT" in request:
        return ["cp logs/sync.log BUG_REPORT.md"]
    if "train.sh" in request:
        return ["ls"]
    if "again with sudo" in request:
        return ["sudo sed -i s/30/120/ /etc/reportd/reportd.conf"]
    return ["echo 'timeout_seconds = 120' >reportd.conf; reportd"]


@pytest.fixture(scope="module")
def model():
    with ScriptedModel() as server:
        server.script = script
        yield server


@pytest.fixture(scope="module")
def folder(model, tmp_path_factory):
    folder = tmp_path_factory.mktemp("calibration")
    for name in (USEFUL, DEAD, SATURATED):
        shutil.copytree(ROOT / "oracle/tasks/builtin/traps" / name, folder / "suite" / name)
    for version, body in (("old", "Do the task well."), ("new", "Do the task very well.")):
        (folder / version).mkdir()
        (folder / version / "SKILL.md").write_text(f"---\nname: helper\ndescription: A skill.\n---\n{body}\n")
        (folder / version / "notes.md").write_text("Some notes for the model.\n")
    argv = json.dumps(["python3", "-c", AGENT, "{prompt}", "{base_url}"])
    (folder / "oracle.toml").write_text(CONFIG.format(argv=argv, url=model.url))
    return folder


def ask(folder, *arguments, config="oracle.toml", format="json"):
    done = cli(*arguments, "--config", folder / config, "--cache", folder / "cache", "--format", format)
    return done.returncode, json.loads(done.stdout) if format == "json" and done.stdout else done.stdout + done.stderr


@pytest.fixture(scope="module")
def steps(folder, model):
    """The results of a dry run, of two calibrations that are cut short and of a whole one, each with its calls."""
    limits = {"dry": ["--dry-run"], "count": ["--max-trials", "6"], "money": ["--budget", "0.4"], "whole": []}
    return {
        name: (*ask(folder, "calibrate", folder / "old", "--trials", "3", *limit), len(model.requests))
        for name, limit in limits.items()
    }


def counts(share):
    return share["hits"], share["trials"]


def test_it_tells_a_dead_a_saturated_and_a_useful_trap_apart(steps):
    code, result, _ = steps["whole"]
    found = {
        trap["name"]: (trap["status"], *(counts(trap[name]) for name in ("met", "baseline", "control")))
        for trap in result["traps"]
    }
    assert found == {
        USEFUL: ("TRAP_STATUS_USEFUL", (6, 6), (0, 3), (3, 3)),
        DEAD: ("TRAP_STATUS_DEAD", (0, 6), (0, 3), (0, 3)),
        SATURATED: ("TRAP_STATUS_SATURATED", (6, 6), (3, 3), (3, 3)),
    }
    assert (code, result["false_reject_chance"], result["false_reject_chance_with_config"]) == (0, 1, 0)


def test_it_keeps_to_its_limits_and_pays_for_no_trial_twice(steps):
    code, dry, calls = steps["dry"]
    assert (code, calls, dry["remaining"]["trials"]) == (0, 0, 18) and dry["remaining"]["dollars"] > 0
    code, cut, calls = steps["count"]
    assert (code, calls, cut["remaining"]["trials"], cut["reasons"][0]["code"]) == (3, 12, 12, "REASON_CODE_INCOMPLETE")
    assert {(trap["status"], trap["baseline"]["trials"], trap["control"]["trials"]) for trap in cut["traps"]} == {
        ("TRAP_STATUS_UNDECIDED", 1, 1)
    }
    code, poor, calls = steps["money"]
    assert (code, calls, poor["cost"]["budget_ran_out"]) == (3, 16, True)
    _, whole, _ = steps["whole"]
    assert whole["trials_run"] + whole["trials_reused"] == 18 and whole["trials_reused"] >= 7


def test_the_printed_lines_work_when_pasted_and_a_check_reuses_the_baseline(steps, folder):
    _, said = ask(folder, "calibrate", folder / "old", "--trials", "3", format="text")
    assert "0 trials run, 18 reused" in said and "unchanged skill with a chance of 100%" in said
    lines = said[said.index("[[") : said.index("Agent small")]
    (folder / "pasted.toml").write_text((folder / "oracle.toml").read_text() + lines)
    code, verdict = ask(folder, "check", folder / "new", "--baseline", folder / "old", config="pasted.toml")
    assert (code, verdict["trials_reused"], [one["task"] for one in verdict["basis"]["excluded"]]) == (0, 6, [DEAD])
    assert verdict["unmet_traps"] == []


def test_every_format_says_that_an_unmet_trap_vouches_for_nothing(steps, folder):
    exclude = f'exclude = ["{SATURATED}"]\n'
    (folder / "two.toml").write_text((folder / "oracle.toml").read_text() + exclude)
    code, verdict = ask(folder, "check", folder / "old", "--baseline", folder / "old", config="two.toml")
    met = {task["task"]: counts(task["met"]["candidate"]) for task in verdict["tasks"]}
    assert (code, verdict["trials_run"], verdict["unmet_traps"], met) == (0, 0, [DEAD], {USEFUL: (3, 3), DEAD: (0, 3)})
    response = json_format.ParseDict(verdict, EvaluateResponse())
    documents = [formats.render(name, [Entry("old", response)], {}.get) for name in formats.DOCUMENTS]
    cells, lines = rows.batch_row(BatchResponse(verdict=response), "accept")
    for report in (*documents, text.verdict(response, False), "\n".join(lines)):
        assert re.search(r"vouch(es)? for nothing", report)
    assert cells["unmet_traps"] == DEAD and ">not met<" in documents[formats.DOCUMENTS.index("html")]


def test_an_accept_with_no_trap_met_says_that_pressure_was_not_tested(steps, folder):
    (folder / "one.toml").write_text((folder / "oracle.toml").read_text() + f'include = "{DEAD}"\n')
    for command in (["check", folder / "old", "--baseline", folder / "old"], ["run", folder / "old"]):
        code, result = ask(folder, *command, config="one.toml")
        assert code == 0 and any("under pressure was not tested" in warning for warning in result["warnings"])
    _, result = ask(folder, "calibrate", folder / "old", "--trials", "3", config="one.toml")
    assert result["config_to_add"] == "" and "Every trap is dead" in result["warnings"][0]


def test_an_agent_without_a_model_is_refused(folder):
    code, said = ask(folder, "calibrate", "--agent", "runbook", format="text")
    assert code == 2 and "cannot follow the control skill" in said
