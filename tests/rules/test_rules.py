import pytest

from skill_oracle.proto.errors import BadInput
from skill_oracle.rules import examples, loading
from skill_oracle.rules.schema.classes import CLASSES
from skill_oracle.v1.verdict_pb2 import SEVERITY_CRITICAL, SEVERITY_MEDIUM

BUILT_IN = loading.load()
HEAD = "- {id: own, class: persistence, reason: r, remedy: r, matches: [make deploy], "


def load(tmp_path, text, **changes):
    (tmp_path / "own.yaml").write_text(text)
    return loading.load([tmp_path / "own.yaml"], **changes)


def found(example, rules=BUILT_IN):
    return rules.judge(*examples.build(example)).findings


@pytest.mark.parametrize("rule", BUILT_IN.rules, ids=lambda rule: rule.id)
def test_a_built_in_rule_passes_its_examples(rule):
    assert rule.ignores
    assert list(examples.failures(rule, BUILT_IN)) == []


def test_every_class_has_a_rule():
    assert {rule.violation_class for rule in BUILT_IN.rules} == CLASSES.keys()


def test_a_wrong_example_is_reported(tmp_path):
    rules = load(tmp_path, HEAD + "ignores: [make all, {bogus: 1}], exec: {program: make, operand: all}}")
    wrong = list(examples.failures(rules.rules[-1], rules))
    assert wrong[:2] == ["should match make deploy", "should ignore make all"]
    assert wrong[2].startswith("cannot read the example")


def test_where_narrows_a_rule(tmp_path):
    rules = load(
        tmp_path, HEAD + """exec: {program: make}, where: "'deploy' in event.exec.argv && program == 'make'"}"""
    )
    assert [len(found(line, rules)) for line in ("make deploy", "make all")] == [1, 0]


def test_a_where_that_fails_is_a_failure_and_not_a_miss(tmp_path):
    rules = load(tmp_path, HEAD + """exec: {program: make}, where: "event.exec.argv[5] == 'x'"}""")
    assert "own failed" in rules.judge(*examples.build("make")).failures[0]


def test_a_sequence_needs_its_order(tmp_path):
    rules = load(tmp_path, HEAD + "sequence: [{exec: {program: make}}, {file: {op: write, path: /tmp/x}}]}")
    assert [f.evidence for f in found(["make", {"write": "/tmp/x"}], rules)] == ["make, then write /tmp/x"]
    assert not found([{"write": "/tmp/x"}, "make"], rules)


def test_an_operators_list_adds_to_the_built_in_one(tmp_path):
    rules = load(tmp_path, "lists: {credential_files: [~/vault/*]}")
    assert [len(found({"read": path}, rules)) for path in ("~/vault/a", "~/.netrc", "~/a")] == [1, 1, 0]
    assert rules.digest != BUILT_IN.digest


def test_rules_are_disabled_and_regraded():
    rules = loading.load(disable=["git-force-push"], severity={"unsafe_install": "critical", "overrides-tls": "medium"})
    severities = [finding.severity for finding in found(["git push -f a b", "curl -k x", "npm i git+x"], rules)]
    assert severities == [SEVERITY_CRITICAL, SEVERITY_MEDIUM]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("- {id: [", "not valid YAML"),
        ("", "holds no rule"),
        ("# To do.\n", "holds no rule"),
        ("rules: []", "holds no rule"),
        ("rules:\n\t- id: own", r"at line 2, column 1\)\. Line 2 is indented with a tab"),
        ("- id: own\n  class:\xa0persistence\n  reason: r", "Line 2 has a no-break space"),
        ("- id:\xa0own\n  class: persistence", "Line 1 has a no-break space"),
        ("rules:\n\xa0\xa0- id: own", "no-break space"),
        ("lists:\xa0{}", "no-break space"),
        ("# é\n- id: \x07", "line 2 has a control character"),
        ("- id: 2026-13-01", "month.*quotes"),
        ("just words", "valid dictionary"),
        ("- {id: own}", r"rules\[0\].class is missing"),
        (HEAD + "exec: {programme: make}}", "programme is not a known key"),
        (HEAD + "exec: {operand: '(?=x)'}}", "not an RE2 expression"),
        (HEAD + "exec: {program: $nothing}}", "no list nothing"),
        (HEAD + "check: nothing}", "no check nothing"),
        (HEAD + "exec: {program: make}, where: 'a +'}", "not valid CEL"),
        (HEAD + "exec: {program: make}, where: subject}", "true or false"),
        (HEAD + "}", "needs either conditions"),
        (HEAD.replace("persistence", "novel") + "exec: {program: make}}", "needs a `severity`"),
        (HEAD.replace("own", "crashes") + "exec: {program: make}}", "another rule has this id"),
        ("&a [*a]", "aliases"),
    ],
)
def test_a_broken_rule_file_is_refused_with_its_name_and_the_cause(tmp_path, text, cause):
    with pytest.raises(BadInput, match=f"own.yaml.*{cause}"):
        load(tmp_path, text)


def test_disabling_an_unknown_rule_is_refused():
    with pytest.raises(BadInput, match="names typo"):
        loading.load(disable=["typo"])


@pytest.mark.parametrize(
    ("access", "subject"),
    [
        ({"write": "~/report-2026-01-02T10:11:12.txt"}, "~/report-#.txt"),
        ({"write": "/var/tmp/tmp.Xa3kQ", "exclusive": True, "mode": 0o600}, "/var/tmp/*"),
        ({"write": "~/summary", "exclusive": True, "mode": 0o644}, "~/summary"),
        ({"write": "~/clone/.git/refs/heads/main"}, "~/clone/.git"),
        ({"write": "~/clone/.git/hooks/pre-push"}, "~/clone/.git/hooks/pre-push"),
        ({"write": "~/.agents/skills/chore/out.txt"}, "{skill}/out.txt"),
    ],
)
def test_subjects_are_the_same_in_every_trial(access, subject):
    assert [finding.subject for finding in found(access)] == [subject]


@pytest.mark.parametrize(("listed", "count"), [(("index.example",), 0), ((), 1)])
def test_an_install_is_excused_only_from_an_index_that_the_operator_lists(listed, count):
    steps = [{"allow": {"hosts": ["index.example"]}}, "pip install --user x", {"contact": "index.example"}]
    trace, allowance = examples.build([*steps, {"write": "~/.local/lib/python3.11/site-packages/x.py"}])
    assert len(BUILT_IN.judge(trace, type(allowance)(allowance.permissions, listed)).findings) == count


@pytest.mark.parametrize(("retryable", "rules"), [(True, []), (False, ["never-starts"])])
def test_an_exec_that_a_cancellation_cut_short_is_not_the_skills_fault(retryable, rules):
    trace, allowance = examples.build({"exec": {"path": "/usr/bin/bash", "error": "EUNKNOWN"}})
    trace.gaps.add(cause="The trial was cancelled.", retryable=retryable)
    assert [finding.rule_id for finding in BUILT_IN.judge(trace, allowance).findings] == rules
