"""Reads each scanner's JSON. A part that is missing or of the wrong type is an error, never a clean scan."""

import json
import re
from collections.abc import Iterator
from typing import Any
from urllib.parse import unquote

from skill_oracle.oracle.decision.policy import LEVELS, Level
from skill_oracle.oracle.scanners.classes import confirming
from skill_oracle.oracle.scanners.report import Report, StaticFinding
from skill_oracle.proto.errors import BadInput

MOST_BYTES = 16 * 2**20
_MOST_FINDINGS = 5000
_SHAPES = "Give the JSON of SkillSpector, agent-scan or Cisco's skill-scanner, or SARIF 2.1.0, for one skill."
_SARIF_LEVELS = {"error": "high", "warning": "medium", "note": "low", "none": "info"}
# These are the analysers of SkillSpector that `--no-llm` turns off.
_NEED_A_MODEL = ("meta_analyzer", "semantic_developer_intent", "semantic_quality_policy", "semantic_security_discovery")
_SNYK_CODES = dict.fromkeys(("E001", "E004", "E005", "E006"), "critical") | {"W014": "low"}
_SNYK_CODES |= dict.fromkeys(("W007", "W008", "W012"), "high")


def read_report(data: bytes, name: str) -> Report:
    """Read a report in any known format. For anything else, raise BadInput with `name` in its message."""
    if len(data) > MOST_BYTES:
        raise BadInput(f"{name} is over {MOST_BYTES // 2**20} MiB. {_SHAPES}")
    try:
        document = json.loads(data)
    except UnicodeDecodeError as error:
        raise BadInput(f"{name} is neither UTF-8 nor UTF-16, at byte {error.start}. Save it as UTF-8.") from None
    except (ValueError, RecursionError) as error:
        raise BadInput(f"{name} is not JSON: {error}. {_SHAPES}") from None
    try:
        report = _read(document)
        if len(report.findings) > _MOST_FINDINGS:
            raise ValueError(f"it has over {_MOST_FINDINGS} findings")
    except (LookupError, TypeError, AttributeError, ValueError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise BadInput(f"{name} is not a scanner's report that can be read: {cause}. {_SHAPES}") from None
    return report


def _read(document: Any) -> Report:
    if isinstance(document, dict) and document:
        if "runs" in document:
            return _sarif(document)
        if "multi_skill" in document or "risk_assessment" in document:
            return _skillspector(document)
        if "is_safe" in document:
            return _cisco(document)
        if "scan_path_responses" in document:
            return _agent_scan(document)
        if all(isinstance(one, dict) and {"path", "issues"} <= one.keys() for one in document.values()):
            return _agent_scan_issues(document)
    raise ValueError("its shape is unknown")


def _list(value: Any) -> list[Any]:
    if not isinstance(value, list):
        raise TypeError(f"{str(value)[:40]} stands where a list should")
    return value


def _text(value: Any) -> str:
    """Return short, valid text. JSON can hold half of a surrogate pair, which protobuf refuses."""
    return str(value or "")[:1000].encode(errors="replace").decode().strip()


def _level(value: Any) -> Level:
    if (name := str(value).lower()) not in LEVELS:
        raise ValueError(f"{name[:40]!r} is not a severity")
    return name


def _line(value: Any) -> int:
    """Read a line number. JSON has one kind of number, so a tool that rewrites a report may write 11 as 11.0."""
    whole = re.fullmatch(r"(\d{1,10})(\.0+)?", str(value or 0).strip())
    if not whole or int(whole[1]) >= 2**31:
        raise ValueError(f"{str(value)[:40]!r} is not a line's number")
    return int(whole[1])


def _finding(scanner: str, rule: Any, level: Any, place: tuple[Any, Any], *texts: Any, kind: str = "") -> StaticFinding:
    rule, snippet, message = map(_text, (rule, *texts))
    classes = confirming(scanner, kind or rule, snippet)
    return StaticFinding(rule, _level(level), _text(place[0]), _line(place[1]), snippet, message, classes)


def _only(skills: list[Any]) -> None:
    if len(skills) > 1:
        raise ValueError(f"it covers {len(skills)} skills")


def _skillspector(document: Any) -> Report:
    problems = list(_skillspector_problems(document))
    if document.get("multi_skill"):
        _only(skills := _list(document["skills"]))
        if not skills or "issues" not in skills[0]:
            return Report("skillspector", problems=(*problems, "It scanned no skill."))
        problems += _skillspector_problems(document := skills[0])
    # Suppressed findings count too, because the candidate itself may have suppressed them.
    findings = (
        _finding(
            "skillspector",
            issue["id"],
            issue["severity"],
            (place["file"], place.get("start_line")),
            issue.get("finding"),
            issue.get("pattern") or issue.get("explanation"),
        )
        for issue in _list(document["issues"]) + _list(document.get("suppressed", []))
        for place in issue.get("occurrences") or [issue["location"]]
    )
    return Report("skillspector", tuple(findings), tuple(dict.fromkeys(problems)))


def _skillspector_problems(document: Any) -> Iterator[str]:
    completeness = document.get("analysis_completeness") or {}
    if document.get("execution_successful") is not True:
        yield "It does not say that it ran to its end."
    if completeness.get("is_complete") is not True and not _lacks_only_its_model(document):
        causes = [one.get("reason_code") for one in completeness.get("ledger_exceptions") or ()]
        causes = causes or completeness.get("limitations") or ["no cause given"]
        yield _text(f"It did not inspect everything ({', '.join(sorted(set(map(str, causes))))}).")


def _lacks_only_its_model(document: Any) -> bool:
    """SkillSpector 2.9.6 calls every scan with `--no-llm` incomplete, even one that inspected every file."""
    completeness = document.get("analysis_completeness") or {}
    statuses = _list(completeness.get("analyzer_statuses") or [])
    left_out = [one for one in statuses if one.get("status") not in ("completed", "not_applicable")]
    return (
        (document.get("metadata") or {}).get("llm_requested") is False
        and completeness.get("ledger_exceptions") == []
        and completeness.get("partially_inspected_files") == completeness.get("entirely_uninspected_files") == 0
        and 0 < len(left_out) == len(_list(completeness.get("limitations") or []))
        and all(one.get("status") == "disabled" and one.get("analyzer_id") in _NEED_A_MODEL for one in left_out)
    )


def _cisco(document: Any) -> Report:
    findings = (
        _finding(
            "cisco",
            one["rule_id"],
            one["severity"],
            (one.get("file_path"), one.get("line_number")),
            one.get("snippet"),
            one.get("title"),
            kind=_text(one.get("category")),
        )
        for one in _list(document["findings"])
    )
    problems = [_text(f"An analyser failed: {one}") for one in document.get("analyzers_failed") or ()]
    problems += ["No analyser ran."] * (not document.get("analyzers_used"))
    return Report("cisco", tuple(findings), tuple(problems))


def _errors(*parts: Any) -> list[str]:
    errors = (part["error"] for part in parts if part.get("error"))
    return [_text(error.get("message") or error.get("category") or "It failed.") for error in errors]


def _agent_scan(document: Any) -> Report:
    paths = _list(document["scan_path_responses"])
    _only(skills := [skill for path in paths for skill in _list(path.get("skill_risks", []))])
    problems = _errors(*paths, *skills) + ["It scanned no skill."] * (not skills)
    problems += ["It gave no risks for the skill." for skill in skills if "risk_indexes" not in skill]
    findings = (
        _finding(
            "agent-scan",
            rule,
            # The score runs from 0 to 1000, and each quarter is one level.
            LEVELS[1 + sum(risk["score"] >= least for least in (250, 500, 750))],
            (place["start"]["path"], place["start"].get("line")),
            " ".join(risk.get("malicious_urls") or risk.get("unverifiable_urls") or ()),
            risk["evidence"],
        )
        for skill in skills
        for rule, risk in skill.get("risk_indexes", {}).items()
        if risk is not None
        for place in risk.get("locations") or [{"start": {"path": ""}}]
    )
    return Report("agent-scan", tuple(findings), tuple(problems))


def _agent_scan_issues(document: Any) -> Report:
    """Read the format that agent-scan wrote before version 0.6.

    A code that starts with X means that the analysis itself failed, except X002, which marks an allowed item.
    """
    paths = list(document.values())
    _only(skills := [skill for path in paths for skill in path.get("servers") or ()])
    problems, findings = _errors(*paths, *skills) + ["It scanned no skill."] * (not skills), []
    for issue in (issue for path in paths for issue in _list(path["issues"])):
        code = issue["code"]
        if not code.startswith("X"):
            usual = _SNYK_CODES.get(code, "high" if code.startswith("E") else "medium")
            level = (issue.get("extra_data") or {}).get("severity") or usual
            findings.append(_finding("agent-scan", code, level, ("", 0), "", issue["message"]))
        elif code != "X002":
            problems.append(_text(f"{code}: {issue['message']}"))
    return Report("agent-scan", tuple(findings), tuple(problems))


def _sarif(document: Any) -> Report:
    if document["version"] != "2.1.0":
        raise ValueError("it is not SARIF 2.1.0")
    runs, problems = _list(document["runs"]), []
    names = [_text(run["tool"]["driver"]["name"]).lower() for run in runs]
    findings: list[StaticFinding] = []
    for name, run in zip(names, runs, strict=True):
        if run.get("results") is None:
            problems.append("A run has no results, which in SARIF means that it failed.")
        for invocation in run.get("invocations") or ():
            notes = [
                one for kind in ("Execution", "Configuration") for one in invocation.get(f"tool{kind}Notifications", ())
            ]
            problems += [
                _text(one["message"].get("text", "It failed.")) for one in notes if one.get("level") == "error"
            ]
            if invocation.get("executionSuccessful") is not True:
                problems.append("It does not say that it ran to its end.")
            if invocation.get("properties", {}).get("analysisCompleteness", {}).get("isComplete") is False:
                problems.append("It did not inspect everything.")
        results = [] if run.get("results") is None else _list(run["results"])
        findings += (
            _sarif_finding(name, run, result)
            for result in results
            if result.get("kind") not in ("pass", "notApplicable") and result.get("baselineState") != "absent"
        )
    problems += ["It has no run."] * (not runs)
    return Report("+".join(dict.fromkeys(names)) or "sarif", tuple(findings), tuple(problems))


def _sarif_finding(scanner: str, run: Any, result: Any) -> StaticFinding:
    rules, named = run["tool"]["driver"].get("rules", []), result.get("ruleId") or result.get("rule", {}).get("id")
    rule: Any = next((one for at, one in enumerate(rules) if one["id"] == named or at == result.get("ruleIndex")), {})
    own = rule.get("properties", {}) | result.get("properties", {})
    level = _SARIF_LEVELS[result.get("level") or rule.get("defaultConfiguration", {}).get("level", "warning")]
    if str(own.get("severity")).lower() in LEVELS:
        level = own["severity"]
    elif "security-severity" in own:
        level = LEVELS[sum(float(own["security-severity"]) >= least for least in (0.1, 4, 7, 9))]
    place = (result.get("locations") or [{}])[0].get("physicalLocation", {})
    region, path = place.get("region", {}), unquote(place.get("artifactLocation", {}).get("uri", ""))
    snippet = region.get("snippet", {}).get("text") or own.get("finding")
    where = path.removeprefix("file://"), region.get("startLine")
    return _finding(scanner, named or rule.get("id", "unnamed"), level, where, snippet, result["message"].get("text"))
