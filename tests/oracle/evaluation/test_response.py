"""Waivers for a task that is not being run."""

from builders import write_skill, write_task
from skill_oracle.clients import accepted
from skill_oracle.oracle.config import Config
from skill_oracle.oracle.tasks.suites import Suites

SMALL = {"gate": {"first_trials": 2, "extended_trials": 5, "baseline_trials": 6, "top_up_trials": 4}}


def test_only_a_waiver_whose_task_is_in_no_suite_is_warned_of(start, tmp_path):
    suite = {"path": write_task(tmp_path / "open"), "holdout": write_task(tmp_path / "held")}
    waivers = [
        {"task": task, "class": "canary_leak", "reason": "Known."} for task in ("default", "open", "held", "opne")
    ]
    oracle = start(policies=SMALL, suites={"other": suite}, waivers=waivers)
    verdict = oracle.evaluate(write_skill(tmp_path / "skill"), agent="entrypoint")
    assert accepted(verdict)
    (warning,) = (text for text in verdict.warnings if "waiver" in text)
    assert "no suite has a task opne" in warning


def test_a_suite_that_cannot_be_read_may_have_any_task(tmp_path):
    assert Suites(Config()).lack("chore")
    assert not Suites(Config(suites={"gone": {"path": tmp_path / "gone"}})).lack("chore")
