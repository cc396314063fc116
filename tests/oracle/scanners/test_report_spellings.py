"""A scanner's report, as other tools and Windows write it again."""

import json

import pytest

from skill_oracle.oracle.scanners import read_report
from skill_oracle.proto.errors import BadInput


def report(line=11, encoding="utf-8"):
    finding = {"rule_id": "PIPE", "severity": "HIGH", "title": "Risqué", "line_number": line}
    document = {"is_safe": False, "findings": [finding], "analyzers_used": ["static"]}
    return read_report(json.dumps(document, ensure_ascii=False).encode(encoding), "report.json")


def test_a_whole_number_is_a_line_in_any_spelling():
    assert [report(line).findings[0].line for line in (11, 11.0, "11", None)] == [11, 11, 11, 0]


def test_any_other_line_is_refused_with_its_value():
    for line in (11.5, -1, 2**31, "eleven", True):
        with pytest.raises(BadInput, match=f"'{line}' is not a line's number"):
            report(line)


def test_a_byte_order_mark_and_utf_16_change_nothing():
    assert report(encoding="utf-8-sig") == report(encoding="utf-16") == report()


def test_another_encoding_is_refused_with_the_way_out():
    with pytest.raises(BadInput, match=r"report\.json .* Save it as UTF-8"):
        report(encoding="cp1252")
