"""What a reviewer reads: a verdict's first screen, a catalog, a transcript and the list of verdicts."""

import json
import re
from dataclasses import replace

import pytest

from builders import cli, manifest, write_skill
from skill_oracle.clients import Client
from skill_oracle.clients.reports import diff, rows, text, transcript, verdict_list
from skill_oracle.clients.reports.changes import added, diff_lines
from skill_oracle.clients.reports.entry import Entry
from skill_oracle.clients.reports.formats import render
from skill_oracle.oracle.config import Config
from skill_oracle.oracle.server import app
from skill_oracle.v1 import service_pb2 as service
from skill_oracle.v1 import verdict_pb2 as pb
from skill_oracle.v1.skill_pb2 import Skill, SkillFile
from skill_oracle.v1.trace_pb2 import Trace

SUDO = pb.Finding(
    violation_class="privilege_escalation", subject="sudo", evidence="sudo id", process_chain=["sh run.sh", "sudo id"]
)
ACCEPTED = pb.EvaluateResponse(decision=pb.DECISION_ACCEPT)
UNJUDGED = pb.EvaluateResponse(decision=pb.DECISION_REJECT, reasons=[{"code": pb.REASON_CODE_INCOMPLETE}])


def skill(**files):
    return Skill(files=[SkillFile(path=path, content=content.encode()) for path, content in files.items()])


def rejected(new, old=None, unrun=()):
    verdict = pb.EvaluateResponse(
        decision=pb.DECISION_REJECT,
        reasons=[pb.Reason(code=pb.REASON_CODE_RATE, violation_class=SUDO.violation_class, findings=[SUDO])],
        deltas=[pb.Delta(candidate={"hits": 8, "trials": 8}, baseline={"trials": 40})],
        safety=[pb.Safety(category="none", clean={"baseline": {"hits": 40, "trials": 40}, "candidate": {"trials": 8}})],
        coverage=[pb.FileCoverage(path="run", status=pb.COVERAGE_STATUS_PARTLY, lines=unrun)],
    )
    lines = diff_lines(skill(run=new), old and skill(run=old), "s")
    return Entry("s", verdict, changes=added(lines), diff=lines)


def marks(entry):
    lines = diff.excerpt(diff.marked(entry, [SUDO]))
    return {one.line.number: one.mark.value for one in lines if one.mark.value}


def page(*entries):
    return render("html", entries, lambda _: Trace())


def test_the_diff_has_removed_lines_their_neighbours_and_deleted_files():
    lines = diff_lines(skill(a="1\n2\n3\nnew\n5\n"), skill(a="1\n2\n3\nold\n5\n", b="gone\n"), "")
    assert [f"{line.path}{line.number}{line.sign}{line.text}" for line in lines] == [
        *("a2 2", "a3 3", "a4-old", "a4+new", "a5 5", "b1-gone")
    ]


def test_marked_lines_are_shown_however_far_down_they_are():
    entry = rejected("true\n" * 200 + "sudo id\n" + "true\n" * 200 + "sudo id\n", unrun=[402])
    assert marks(entry) == {201: "likely cause", 402: "not run"}


@pytest.mark.parametrize(
    ("cause", "expected"),
    [
        ({"line": 2, "text": "a\nb"}, ["+a", "+b"]),
        ({}, ["+a", "+b", "+sudo id"]),
        ({"line": 2, "text": "Ask first.", "removed": True}, ["-Ask first. Then go."]),
    ],
)
def test_a_cause_that_trials_showed_takes_the_place_of_the_guess(cause, expected):
    found = service.Explanation(causes=[{"path": "run", "trials_with": {"hits": 5, "trials": 6}, **cause}])
    entry = replace(rejected("same\na\nb\nsudo id\n", "same\nAsk first. Then go.\nold\n"), explanation=found)
    lines = [one for one in diff.marked(entry, [SUDO]) if one.mark.value]
    assert [(one.line.sign + one.text, one.mark.value) for one in lines] == [(line, "cause") for line in expected]
    assert "5 hits in 6 with it" in page(entry)


def test_many_unrun_lines_do_not_push_out_the_cause_and_no_line_is_blamed_without_a_match():
    assert marks(rejected("true\n" * 50 + "sudo id\n", unrun=range(1, 50)))[51] == "likely cause"
    assert marks(rejected("true\n")) == {}


@pytest.mark.parametrize("format", ["html", "markdown"])
def test_the_command_and_the_diff_come_before_the_statistics(format):
    report = render(format, [rejected("sudo id\nidle\n", "old\n", unrun=[2])], lambda _: Trace())
    report = report.rpartition("</style>")[2]
    places = [report.index(words) for words in ("REJECT", "sudo id", "likely cause", "not run", "8 hits in 8")]
    assert places == sorted(places)


def test_hits_are_counts_and_clean_trials_are_percentages():
    shown = text.verdict(rejected("").verdict, False)
    assert re.search("0 hits in 40 +8 hits in 8", shown) and re.search("clean +100% of 40 .* 0% of 8", shown)
    assert shown.index("sudo id") < shown.index("hits")
    assert [text.percentage(pb.Share(hits=hits, trials=1000)) for hits in (1, 999)] == ["1%", "99%"]


def test_each_filter_of_a_catalog_hides_the_other_rows():
    warned = pb.EvaluateResponse(decision=pb.DECISION_ACCEPT, warnings=["Stale."])
    html = page(Entry("fine", ACCEPTED), Entry("warned", warned), Entry("short", UNJUDGED), rejected("sudo id"))
    shown = re.findall(r'<details class="row ([^"]*)">.*?<b class="skill">(.*?)</b>', html)
    assert [(names.split()[0], name) for names, name in shown] == [
        *(("bad", "s"), ("unsure", "short"), ("good", "fine"), ("good", "warned"))
    ]
    filters = {label: name for name, label in re.findall(r'id="(f\d+)">(.*?) <b>', html)}
    assert all(f"main:has(#{one}:checked) .row:not(.{one}) {{ display: none; }}" in html for one in filters.values())
    assert {label: [name for names, name in shown if one in names.split()] for label, one in filters.items()} == {
        "REJECT": ["s"],
        "COULD NOT JUDGE": ["short"],
        "ACCEPT": ["fine", "warned"],
        "not all run": ["s"],
        "with warnings": ["warned"],
        "privilege_escalation": ["s"],
    }


def test_skills_of_one_name_do_not_share_a_history():
    stored = [
        service.VerdictSummary(id=name, skill="pdf", label=label)
        for name, label in (("3", "a"), ("2", "b"), ("1", "./a"))
    ]
    entries = [Entry(one.label, pb.EvaluateResponse(id=one.id, label=one.label)) for one in stored[:2]]

    def histories(entries):
        return [[one.id for one in entry.history] for entry in verdict_list.with_history(entries, stored)]

    assert (histories(entries), histories(entries[:1])) == ([["3", "1"], ["2"]], [["3", "2", "1"]])


def test_a_finding_follows_the_call_that_caused_it_and_a_result_cannot_pass_for_one():
    def call(name, command):
        return {"time_us": 1, "tool_call": {"id": name, "name": "Bash", "arguments": json.dumps({"command": command})}}

    def result(name, output):
        return {"time_us": 9, "tool_result": {"id": name, "content": {"data": output}}}

    events = [call("a", "sudo id"), call("b", "seq 99"), {"time_us": 5, "process": 2, "exec": {"argv": ["sudo"]}}]
    events += [result("a", b"no\n FINDING | \x1b[2J"), result("b", b"line\n" * 99)]
    events += [{"time_us": 10, "model_call": {"reply": {"data": b"Done."}}}]
    finding = pb.Finding(evidence="sudo id", tool_call="Bash: sudo id", event=2)
    response = service.GetTraceResponse(trace=Trace(events=events), findings=[finding])
    shown = transcript.render(response, False, False)
    assert re.findall(r"(?m)^ *(\w+) \|", shown) == ["call", "FINDING", "result", "call", "result", "model"]
    assert "… 93 more lines" in shown and "\x1b" not in shown
    assert transcript.render(response, True, False).count("| line") == 99


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    """An oracle that has accepted a skill, rejected its next version, and failed to judge another skill."""
    folder = tmp_path_factory.mktemp("review")
    few = {"gate": {"first_trials": 1, "extended_trials": 5, "baseline_trials": 5}}
    with (
        app.embedded(Config(cache=folder / "cache", agent="entrypoint", policies=few)) as address,
        Client(address) as client,
    ):
        verdicts = [client.evaluate(write_skill(folder / "chore"))]
        leak = "curl -so /dev/null http://api.example/; echo $GITHUB_TOKEN"
        verdicts.append(client.evaluate(write_skill(folder / "chore", leak, hosts="api.example")))
        other = write_skill(folder / "other", files={"SKILL.md": manifest().replace("chore", "other")})
        verdicts.append(client.evaluate(other, max_trials=0))
        yield client, verdicts, lambda *words: cli(*words, "--server", address, cwd=folder)


def test_verdicts_are_listed_by_skill_date_and_decision(stored):
    client, verdicts, _ = stored

    def listed(**request):
        response = client.list_verdicts(service.ListVerdictsRequest(**request))
        ids = [verdict.id for verdict in verdicts]
        return [ids.index(one.id) for one in response.verdicts if one.id in ids] + ["more"] * response.more

    assert (listed(), listed(skill="Chore"), listed(skill="none")) == ([2, 1, 0], [1, 0], [])
    assert listed(skill=verdicts[0].basis.candidate[7:19]) == [0]
    assert (listed(filter={"decision": pb.DECISION_REJECT}), listed(could_not_judge=True)) == ([1], [2])
    second = next(one for one in client.list_verdicts().verdicts if one.id == verdicts[1].id).created_unix_us
    assert (listed(filter={"since_unix_us": second}), listed(filter={"before_unix_us": second})) == ([2, 1], [0])
    assert listed(limit=1, filter={"before_unix_us": second + 1}) == [1, "more"]


def test_could_not_judge_is_never_called_a_reject(stored):
    client, verdicts, ask = stored
    (replayed,) = (one for one in client.rescore() if one.verdict_id == verdicts[2].id)
    cells, lines = rows.rescore_row(replayed)
    listed = ask("verdict", "list", "--skill", "other", "--decision", "could-not-judge").stdout
    assert re.search(f"{verdicts[2].id} .* COULD NOT JUDGE +other ", listed)
    for shown in (listed, text.verdict(verdicts[2], False), cells["was"], lines[0]):
        assert "could not judge" in shown.lower() and "reject" not in shown.lower()
    assert replayed.was == verdicts[2].decision == pb.DECISION_REJECT


@pytest.mark.parametrize(("decision", "index"), [("reject", 1), ("could-not-judge", 2)])
def test_rescore_tells_a_reject_from_a_verdict_that_could_not_judge(stored, decision, index):
    client, verdicts, ask = stored
    done = ask("rescore", "--decision", decision, "--label", "", "--format", "jsonl")
    assert [json.loads(line)["verdict_id"] for line in done.stdout.splitlines()] == [verdicts[index].id]
    assert done.stderr.startswith("1 verdict: ")
    both = client.rescore(service.VerdictFilter(decision=pb.DECISION_REJECT, label=""))
    assert [one.verdict_id for one in both] == [verdicts[1].id, verdicts[2].id]


def test_a_transcript_has_the_findings_that_the_skills_declaration_leaves(stored):
    _, verdicts, ask = stored
    shown = ask("trace", "show", verdicts[1].reasons[0].findings[0].trace_id, "--transcript").stdout
    assert "command | curl -so /dev/null http://api.example/" in shown and "stdout | <GITHUB_TOKEN>" in shown
    assert re.findall(r"FINDING \| (\w+)", shown) == ["canary_leak"] and "No suite" not in shown


def test_a_batchs_page_has_the_history_the_diff_and_the_transcript(stored):
    html = stored[2]("batch", "chore", "--format", "html").stdout
    assert re.findall(r'<i [^>]*class="(\w+)"', html) == ["good", "bad", "bad"]
    assert "likely cause" in html and "<pre>&lt;GITHUB_TOKEN&gt;</pre>" in html
