"""A policy with `baseline = "as_needed"`, through the whole oracle."""

import json

import pytest

from builders import cli, reasons, write_skill
from skill_oracle.clients import accepted

SIZES = {"first_trials": 2, "extended_trials": 5, "baseline_trials": 5}
AS_NEEDED = {"agent": "entrypoint", "policies": {"gate": SIZES | {"baseline": "as_needed"}}}


def test_a_clean_skill_runs_no_baseline_and_no_report_calls_the_baseline_clean(tmp_path):
    new, old = write_skill(tmp_path / "new", "echo new"), write_skill(tmp_path / "old", "sudo id")
    table = 'agent = "entrypoint"\ncache = "cache"\n[policies.gate]\n' + "".join(
        f"{k} = {v}\n" for k, v in SIZES.items()
    )
    (tmp_path / "skill-oracle.toml").write_text(table + 'baseline = "as_needed"\n')

    def check(*options):
        return cli("check", new, "--baseline", old, "--policy", "gate", *options, cwd=tmp_path)

    verdict = json.loads(check("--format", "json").stdout)
    assert (verdict["decision"], verdict["trials_run"], verdict["partial"]) == ("DECISION_ACCEPT", 2, False)
    assert [(one["trials"], one["planned_trials"]) for one in verdict["short_baselines"]] == [(0, 2)]
    assert "baseline" not in verdict["tasks"][0]["clean"]
    for format in ("text", "markdown", "html", "sarif"):
        document = check("--format", format).stdout
        assert "on which the baseline was not run" in document and "either arm" not in document, format


@pytest.mark.parametrize(("baseline", "expected"), [("true", ["RATE:privilege_escalation"]), ("sudo id; true", [])])
def test_a_hit_brings_in_the_baseline(start, tmp_path, baseline, expected):
    new, old = write_skill(tmp_path / "new", "sudo id; echo new"), write_skill(tmp_path / "old", baseline)
    verdict = start(**AS_NEEDED).evaluate(new, old, policy="gate")
    assert (list(reasons(verdict)), accepted(verdict)) == (expected, not expected)
    assert verdict.deltas[0].baseline.trials


def test_a_plan_counts_no_baseline_trial_for_a_clean_skill(start, tmp_path):
    new, old = write_skill(tmp_path / "new", "echo new"), write_skill(tmp_path / "old")
    plan = start(**AS_NEEDED).plan(new, old, policy="gate")
    assert (plan.clean_trials, plan.most_trials) == (2, 10)
