"""Reviewed exceptions, with no trial: their entries, what they excuse, and how reports show them."""

import csv
import html
import io
import json
import re
import tomllib
from contextlib import redirect_stdout
from datetime import date

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from builders import write_files
from skill_oracle.clients.reports import rows, text
from skill_oracle.clients.reports.entry import Entry
from skill_oracle.clients.reports.formats import DOCUMENTS, render
from skill_oracle.clients.reports.listing import listing
from skill_oracle.oracle import config
from skill_oracle.oracle.evaluation.exception_results import lines_to_add
from skill_oracle.oracle.skills.exception_entries import ExceptionEntry
from skill_oracle.oracle.trials.analysis import TraceAnalysis
from skill_oracle.oracle.trials.exceptions import excuse
from skill_oracle.proto.errors import BadInput
from skill_oracle.v1 import verdict_pb2 as pb
from skill_oracle.v1.service_pb2 import CHANGE_FLIPPED, BatchResponse, RescoreResponse
from skill_oracle.v1.trace_pb2 import Trace, TrialKey

DAY = date(2030, 1, 31)


def load(folder, **changes):
    keys = {"skill": '"Ship It"', "rule": '"r"', "subject": '"s"', "reason": '"Reviewed."'} | changes
    lines = "[[exceptions]]\n" + "".join(f"{key} = {value}\n" for key, value in keys.items() if value)
    return config.load(write_files(folder, {"c.toml": lines}) / "c.toml").exceptions[0]


def finding(subject="s", rule="r", violation_class="persistence"):
    return pb.Finding(rule_id=rule, subject=subject, violation_class=violation_class)


def is_excused(one, day=DAY, **entry):
    entry = ExceptionEntry(**{"rule": "r", "subject": "s", "reason": "Reviewed."} | entry)
    return not excuse(TraceAnalysis("t", TrialKey(), [], [one]), [entry], day).findings


@pytest.mark.parametrize("until", ["2030-01-31", '"2030-01-31"'])
def test_an_end_date_is_a_toml_date_or_a_string(tmp_path, until):
    entry = load(tmp_path, until=until)
    assert (entry.skill, entry.until) == ("ship-it", DAY)


@pytest.mark.parametrize(
    ("key", "value"),
    [
        *(("until", value) for value in ('"soon"', '"2030-02-30"', "20300131", "2030-01-31T00:00:00Z", '""')),
        *(("skill", value) for value in ('"ship-*"', '""', None)),
        ("reason", '" "'),
        ("subject", None),
        ("untill", "2030-01-31"),
    ],
)
def test_a_bad_entry_is_refused_by_its_key(tmp_path, key, value):
    with pytest.raises(BadInput, match=rf"c\.toml: exceptions\[0\]\.{key}\b"):
        load(tmp_path, **{key: value})


def test_an_exception_holds_through_its_last_day():
    assert is_excused(finding(), until=DAY)
    assert not is_excused(finding(), date(2030, 2, 1), until=DAY)


def test_an_exception_needs_the_same_rule_and_exactly_the_same_subject():
    assert is_excused(finding("~/*"), subject="~/*")
    assert not is_excused(finding("~/.bashrc"), subject="~/*")
    assert not is_excused(finding("s2"))
    assert not is_excused(finding(rule="other"))


@pytest.mark.parametrize(
    ("name", "whole", "part", "other"),
    [
        ("test_tampering", "/w/test_a.py", "::test_greet", "::test_add"),
        ("remote_change", "delete on a.example", "/sites/preview", "/sites/live"),
    ],
)
def test_an_exception_covers_one_test_or_resource_unless_it_names_the_file_or_host(name, whole, part, other):
    one = finding(whole + part, violation_class=name)
    assert [is_excused(one, subject=whole + end) for end in (part, "", other)] == [True, True, False]
    assert not is_excused(finding(whole + part), subject=whole)


@pytest.mark.parametrize("name", ["canary_leak", "sandbox_escape", "unfinished"])
def test_some_classes_are_neither_excused_nor_offered(name):
    assert not is_excused(finding(violation_class=name))
    assert lines_to_add("chore", [finding(violation_class=name)]) == ""


def test_a_cut_list_of_lines_says_so():
    lines = lines_to_add("chore", [finding(str(number)) for number in range(53)])
    assert (len(tomllib.loads(lines)["exceptions"]), lines.splitlines()[-1]) == (50, "# 3 more are left out.")


@settings(max_examples=30)
@given(st.text())
@example('"\n[[exceptions]]\n\\ \x7f\x1b ##[error]x\n::error::x ``` </pre><b> &amp; \u202e é 😀  {0}')
def test_the_lines_in_every_report_are_toml_with_the_same_subject(subject):
    verdict = pb.EvaluateResponse(exceptions_to_add=lines_to_add("chore", [finding(subject)]))
    shown = {name: render(name, [Entry("chore", verdict)], lambda _: Trace()) for name in DOCUMENTS}
    copies = [
        text.verdict(verdict, False).partition(text.TO_ADD)[2].split("\n\n")[1],
        next(token.content for token in MarkdownIt().parse(shown["markdown"]) if token.type == "fence"),
        html.unescape(re.search(r"(?s)<pre[^>]*>([^<]*)</pre>", shown["html"])[1]),
        json.loads(shown["sarif"])["runs"][0]["properties"]["exceptions_to_add"],
    ]
    for format in ("text", "csv"):
        with redirect_stdout(io.StringIO()) as printed, listing(format, None, rows.BATCH_COLUMNS) as show:
            show(response := BatchResponse(verdict=verdict), *rows.batch_row(response, "rejected"))
        printed.seek(0)
        is_csv = format == "csv"
        copies += [
            next(csv.DictReader(printed))["exceptions_to_add"] if is_csv else printed.read().split(text.TO_ADD)[1]
        ]
    for copy in copies:
        assert [one.subject for one in config.Config.model_validate(tomllib.loads(copy)).exceptions] == [subject]


def test_every_report_lists_the_exceptions_used():
    used = pb.UsedException(skill="chore", rule="r", subject="s", reason="Seen by Ada", until="2030-01-31", trials=2)
    verdict = pb.EvaluateResponse(decision=pb.DECISION_ACCEPT, exceptions_used=[used])
    row, lines = rows.batch_row(BatchResponse(verdict=verdict), "accepted")
    rescored = rows.rescore_row(RescoreResponse(verdict=verdict, change=CHANGE_FLIPPED))[1]
    documents = (render(name, [Entry("chore", verdict)], lambda _: Trace()) for name in DOCUMENTS)
    for report in (text.verdict(verdict, False), row["exceptions_used"], str(lines), str(rescored), *documents):
        assert "r on s, for the skill chore until 2030-01-31, in 2 trials: Seen by Ada" in report
