import csv
import json
import re

import pytest
from markdown_it import MarkdownIt

from builders import cli, manifest, write_files
from skill_oracle.clients.cli.progress import showing_progress
from skill_oracle.clients.gate import output
from skill_oracle.clients.gate.changes import Change
from skill_oracle.clients.gate.evaluate import Result, worse_form
from skill_oracle.clients.gate.other_files import OtherFile
from skill_oracle.clients.gate.results import GateResults
from skill_oracle.clients.reports import text
from skill_oracle.clients.reports.entry import Entry
from skill_oracle.clients.reports.formats import render
from skill_oracle.v1 import verdict_pb2 as pb
from skill_oracle.v1.service_pb2 import Progress, RunResponse

MARKUP = "\x1b[2J\n::error::x ##[error]x <script>x</script> ![a](https://a.example) ``` | **b**"
PARTLY = pb.FileCoverage(
    path="z.py", status=pb.COVERAGE_STATUS_PARTLY, lines=[3, 4, 5, 9], reason="No openpyxl.", remedy="Declare it."
)


def files(status, count, name):
    return [pb.FileCoverage(path=f"{name}{number:03}", status=status, reason="Why.") for number in range(count)]


def unexercised(*coverage, prose=False, message="Not run."):
    reason = pb.Reason(code=pb.REASON_CODE_NOT_EXERCISED, message=message, only_prose=prose)
    return pb.EvaluateResponse(decision=pb.DECISION_REJECT, reasons=[reason], coverage=coverage)


def document(format, *entries):
    return text.verdict(entries[0].verdict, False) if format == "text" else render(format, entries, {}.get)


def gated(verdict, setting="fail", others=()):
    result = Result(Change("changed", "s", None, None), "not_exercised", Entry("s", verdict))
    return GateResults("0" * 40, [result], others, setting)


@pytest.mark.parametrize("format", ["text", "markdown", "html"])
def test_of_130_files_the_unexercised_come_first_and_the_rest_are_counted(format):
    shown = document(format, Entry("s", unexercised(*files(pb.COVERAGE_STATUS_INERT, 129, "a"), PARTLY)))
    assert all(part in shown for part in ("3-5", "No openpyxl.", "Declare it.", "1 partly exercised, 129 inert"))
    assert shown.index("z.py") < shown.index("a000") and "120 files: 120 inert" in shown
    visible, _, folded = shown.partition("<details>")
    assert (len(re.findall(r"a\d{3}\b", visible.partition("</style>")[2] or visible)), "a128" in folded) == (
        9,
        format == "html",
    )


def test_a_cut_list_counts_the_unexercised_files_and_lines_that_it_leaves_out():
    scattered = pb.FileCoverage(path="a", status=pb.COVERAGE_STATUS_NOT_EXERCISED, lines=range(1, 60, 2))
    shown = text.run(RunResponse(coverage=[scattered, *files(pb.COVERAGE_STATUS_NOT_EXERCISED, 30, "b")]), False)
    assert "17, 19 and 20 more" in shown and "leaves out 6 files: 6 not exercised" in shown


def test_paths_and_reasons_stay_text():
    file = pb.FileCoverage(path=MARKUP, status=pb.COVERAGE_STATUS_NOT_EXERCISED, reason=MARKUP, remedy=MARKUP)
    results = gated(unexercised(file), others=[OtherFile(MARKUP + "\udcff", "added", "code", MARKUP)])
    documents = {format: render(format, results.entries(), {}.get) for format in ("markdown", "html", "sarif")}
    documents |= {"text": output.as_text(results, False), "json": output.as_json(results, 3)}
    for shown in documents.values():
        assert not re.search(rb"\x1b|##\[|^ *::", shown.encode(), re.M)
    page = MarkdownIt("gfm-like", {"linkify": False}).render(documents["markdown"])
    assert not re.search("<script|<img|<strong", page + documents["html"])
    assert all(len(re.findall("\n|\x1b|##\\[", line)) == 0 for line in output.annotations(results))


def test_sarif_marks_unrun_lines_where_the_file_is_kept_and_lists_every_file():
    verdict = unexercised(PARTLY, *files(pb.COVERAGE_STATUS_EXERCISED, 1, "a"))
    accepted = pb.EvaluateResponse(decision=pb.DECISION_ACCEPT, coverage=[PARTLY])
    entries = Entry("s", verdict, sources={"z.py": "shared/z.py"}), Entry("lax", accepted)
    (run,) = json.loads(document("sarif", *entries))["runs"]
    marks = [
        (result["level"], place["artifactLocation"]["uri"], *place["region"].values())
        for result in run["results"]
        if result["ruleId"] == "oracle/unexercised-change"
        for place in [result["locations"][0]["physicalLocation"]]
    ]
    places = [("error", "shared/z.py"), ("note", "lax/z.py")]
    assert marks == [(*place, *lines) for place in places for lines in ((3, 5), (9, 9))]
    assert [file["path"] for file in run["properties"]["coverage"]] == ["shared/z.py", "s/a000", "lax/z.py"]


def test_annotations_mark_unrun_lines_and_say_how_many_they_leave_out():
    lines = list(output.annotations(gated(unexercised(PARTLY))))
    assert lines[1].startswith("::error file=s/z.py,line=3,endLine=5,title=NOT_EXERCISED::z.py: partly exercised")
    lines = list(output.annotations(gated(unexercised(*files(pb.COVERAGE_STATUS_NOT_EXERCISED, 14, "a")), "warn")))
    assert [line.split()[0] for line in lines] == ["::warning"] * 11 + ["::notice"] and "4 more places" in lines[-1]


@pytest.mark.parametrize(
    ("setting", "failing"), [("fail", {"prose", "code"}), ("warn-prose", {"code"}), ("warn", set())]
)
def test_each_setting_fails_what_it_says(setting, failing):
    for kind in ("prose", "code"):
        verdict = unexercised(prose=True)
        verdict.reasons.extend(unexercised(prose=kind == "prose").reasons)
        results = gated(verdict, setting)
        assert results.fails(results.skills[0]) == results.fails(OtherFile("a", "added", kind, "")) == (kind in failing)
    assert not results.fails(OtherFile("AGENTS.md", "added", "unjudged", ""))


@pytest.mark.parametrize("order", [1, -1])
def test_one_forms_unread_prose_never_hides_the_others_unrun_code(order):
    forms = [unexercised(prose=True, message="Unread."), unexercised(PARTLY)]
    verdict = worse_form(*forms[::order])
    assert (verdict.reasons[0].only_prose, list(verdict.coverage)) == (False, [PARTLY])
    assert verdict.warnings[-1].endswith("form: Unread.")
    forms = [pb.EvaluateResponse(decision=pb.DECISION_ACCEPT), unexercised(prose=True)]
    assert worse_form(*forms[::order]).decision == pb.DECISION_REJECT


def test_a_log_shows_each_stage_that_is_a_sentence_once(capsys):
    with showing_progress() as show:
        for stage in ("sandbox", "Installing a\x1b.", "Installing a\x1b.", "candidate"):
            show(Progress(stage=stage))
    assert capsys.readouterr().err == "Installing a\\x1b.\n"


def test_a_batch_runs_the_runbook_with_no_agent_chosen_and_names_what_did_not_run(tmp_path):
    skill = {"SKILL.md": manifest("```sh\ntrue\n```", entrypoint=None), "idle.sh": "# Never run.\nsudo id\n"}
    write_files(tmp_path, {"skill-oracle.toml": "[policies.gate]\nfirst_trials = 1\n"})
    write_files(tmp_path / "chore", skill)
    done = cli("batch", "chore", "--cache", "c", "--format", "csv", cwd=tmp_path)
    (row,) = csv.DictReader(done.stdout.splitlines())
    assert (done.returncode, row["reasons"]) == (3, "not_exercised") and "1 not exercised" in row["coverage"]
    assert "idle.sh: not exercised (line 2)" in row["not_exercised"]
    assert "  - idle.sh: not exercised (line 2)" in cli("batch", "chore", "--cache", "c", cwd=tmp_path).stdout
