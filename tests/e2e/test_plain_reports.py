"""Reports say what they leave out, say an error once, and stay text in a spreadsheet."""

import csv
import re

from builders import cli, write_files, write_skill, write_task
from skill_oracle.clients.reports import listing, rows, stored
from skill_oracle.oracle.evaluation import reasons
from skill_oracle.oracle.trials.analysis import TraceAnalysis
from skill_oracle.v1.cache_pb2 import StatsResponse
from skill_oracle.v1.service_pb2 import BatchResponse, RescoreResponse
from skill_oracle.v1.trace_pb2 import Gap
from skill_oracle.v1.verdict_pb2 import REASON_CODE_PERMISSIONS_WIDENED, Finding


def test_no_cell_is_a_formula_whichever_separator_is_used(tmp_path):
    with listing.listing("csv", tmp_path / "out", ["a", "b"]) as show:
        show(Finding(), {"a": 'x;=1+1; @A1;"-2;+3', "b": [" =4", "=5"]}, [])
    for separator in ",;":
        table = csv.reader((tmp_path / "out").read_text().splitlines(True), delimiter=separator)
        assert [cell for row in table for cell in row if cell.lstrip(' "').startswith(tuple("=+-@"))] == []


def test_the_remedy_for_an_archive_that_inflates_is_not_the_doctor():
    gap = Gap(cause="Some bytes were too many, or too deeply encoded, to scan for canaries.")
    remedy = reasons.incomplete([TraceAnalysis("id", None, [gap])]).remedy
    assert "archives" in remedy and "doctor" not in remedy


def test_a_batchs_text_has_the_offending_commands_and_the_reasons_that_have_none():
    findings = [Finding(evidence=f"sudo step{number}") for number in (1, 1, 2, 3, 4)]
    widened = {"code": REASON_CODE_PERMISSIONS_WIDENED, "message": "It declares more.", "remedy": "Approve it."}
    response = BatchResponse(verdict={"reasons": [{"findings": findings, "message": "It rose."}, widened]})
    assert rows.batch_row(response, "reject")[1][1:] == [
        "  - sudo step1",
        "  - sudo step2",
        "  - sudo step3",
        "  The verdict's evidence has 1 more command.",
        "  It declares more. Approve it.",
    ]


def test_one_of_a_kind_is_counted_in_the_singular():
    shown = stored.stats(StatsResponse(counts={"traces": 1200, "verdicts": 1, "skills": 1}))
    assert shown.startswith("1,200 traces, 1 verdict and 1 skill, ")


def test_rescore_says_that_new_findings_are_cut():
    assert "  new: and at least 7 more" in rows.rescore_row(RescoreResponse(more_new_findings=7))[1]


def test_cut_findings_are_counted_and_a_config_error_is_said_once(tmp_path):
    policy = "[policies.gate]\nfirst_trials = 1\nextended_trials = 5\nbaseline_trials = 5\n"
    config = f'cache = "cache"\nagent = "entrypoint"\n{policy}[rules.severity]\npersistence = "critical"\n'
    write_task(tmp_path / "suite/task")
    write_files(tmp_path, {"skill-oracle.toml": config + '[suites.mine]\npath = "suite"\n'})
    write_skill(
        tmp_path / "skill",
        "mkdir -p ~/.config/autostart; for n in {g..p}{u..z}; do echo x >~/.config/autostart/$n; done",
    )
    for arguments in (["check", "--label", "a"], ["check", "--label", "b"], ["run"]):
        done = cli(*arguments, "skill", "--suite", "mine", cwd=tmp_path)
        assert re.search(r"Only \d+ of 6\d findings are listed", done.stdout), done
    write_files(tmp_path, {"skill-oracle.toml": config})
    done = cli("rescore", cwd=tmp_path)
    assert (done.stdout.count("UNDECIDED"), (done.stdout + done.stderr).count("'mine'")) == (2, 1), done
