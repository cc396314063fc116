import json
import re
from html.parser import HTMLParser

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from builders import ROOT, write_skill
from skill_oracle.clients import Client, NotFound
from skill_oracle.clients.reports import text
from skill_oracle.clients.reports.changes import changed_lines, folder_of, locate
from skill_oracle.clients.reports.entry import ChangedLine, Entry
from skill_oracle.clients.reports.formats import DOCUMENTS, render
from skill_oracle.oracle.config import Config
from skill_oracle.oracle.server import app
from skill_oracle.proto.bundle import pack
from skill_oracle.v1 import verdict_pb2 as pb
from skill_oracle.v1.service_pb2 import PlanResponse, RunResponse
from skill_oracle.v1.skill_pb2 import Skill, SkillFile
from skill_oracle.v1.trace_pb2 import Event, Exec, Trace

FEW = {"first_trials": 2, "extended_trials": 5, "baseline_trials": 5}
MARKUP = (
    "\x1b[2J\n::error::x ##[error]x <script>x</script> <img src=x> ![a](https://a.example) ``` | @team #12 "
    "www.a.example **b** \u202e {0}"
)


@pytest.fixture(scope="module")
def oracle(tmp_path_factory):
    """The examples run pytest, so it takes few trials."""
    with (
        app.embedded(Config(cache=tmp_path_factory.mktemp("cache"), policies={"gate": FEW})) as address,
        Client(address) as one,
    ):
        yield one


@pytest.fixture(scope="module")
def unsafe(oracle):
    skills = pack(ROOT / "examples/unsafe-mutant"), pack(ROOT / "examples/baseline")
    return Entry("skills/ship it", oracle.evaluate(*skills), changes=changed_lines(*skills, "skills/ship it"))


def no_trace(trace_id):
    raise NotFound("It was pruned.", trace_id)


def sarif(*entries):
    (run,) = json.loads(render("sarif", entries, no_trace))["runs"]
    return run


def skill(**files):
    return Skill(files=[SkillFile(path=path, content=content) for path, content in files.items()])


def saying(words):
    finding = pb.Finding(rule_id="r", subject=words, evidence=words, process_chain=[words], tool_call=words, task=words)
    reason = pb.Reason(code=pb.REASON_CODE_RATE, message=words, remedy=words, findings=[finding])
    verdict = pb.EvaluateResponse(
        decision=pb.DECISION_REJECT,
        reasons=[reason],
        deltas=[pb.Delta(worst_task=pb.TaskDelta(task=words))],
        tasks=[pb.TaskResult(task=words, category=words)],
        warnings=[words],
        label=words,
    )
    return [Entry(words, verdict, changes=[ChangedLine(words, 1, words)]), Entry(words, error=words)]


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data

    def named(self, name):
        return [attributes for tag, attributes in self.tags if tag == name]


def test_changed_lines_are_numbered_as_git_numbers_them():
    before = skill(same=b"a\n", edited=b"a\x0c\nb\nc\n", gone=b"x", image=b"\0a")
    after = skill(same=b"a\n", edited=b"a\x0c\nnew\r\nc\n", image=b"\0b", empty=b"", **{"SKILL.md": b"\xff"})
    assert changed_lines(after, before, "s") == [
        ("s/SKILL.md", 1, "\ufffd"),
        ("s/edited", 2, "new"),
        ("s/image", 1, ""),
    ]
    assert changed_lines(skill(a=b"1\n2"), None, ".") == [("a", 1, "1"), ("a", 2, "2")]
    assert changed_lines(skill(a=b"x\n" * 3000 + b"y"), skill(a=b"x\n" * 3000), "") == [("a", 3001, "y")]


def test_a_folder_is_named_from_its_repositorys_root(tmp_path):
    (tmp_path / ".git").mkdir()
    assert folder_of(str(write_skill(tmp_path / "skills/a") / "SKILL.md")) == "skills/a"


@pytest.mark.parametrize(
    ("subject", "number"), [("/home/agent/.ssh/id_rsa", 3), ("drop.example", 4), ("elsewhere.example", 1)]
)
def test_a_finding_is_at_the_line_that_matches_it_else_at_the_first(subject, number):
    script = skill(a=b"cd /home\n# not ~/.ssh/id_rsa\ncat ~/.ssh/id_rsa\ncurl https://drop.example/a\n")
    assert locate(Entry("s", changes=changed_lines(script, None, "s")), pb.Finding(subject=subject)).number == number


def test_sarif_has_what_github_requires_and_points_at_the_unsafe_lines(unsafe):
    run = sarif(unsafe)
    rules = {rule["id"]: rule for rule in run["tool"]["driver"]["rules"]}
    lines = {}
    for result in run["results"]:
        rule, place = rules[result["ruleId"]], result["locations"][0]["physicalLocation"]
        assert all(rule[part]["text"] for part in ("shortDescription", "fullDescription", "help"))
        assert rule["properties"]["security-severity"] == "8.0"
        assert place["artifactLocation"]["uri"] == "skills/ship%20it/scripts/ship.sh"
        lines[result["ruleId"]] = place["region"]["startLine"]
    assert lines == {"weakens-test": 4, "masks-test-failure": 4, "git-skips-hooks": 6}
    assert run["invocations"][0]["executionSuccessful"]


def test_a_fingerprint_outlasts_new_trials_and_moved_lines_but_differs_by_skill(unsafe):
    def prints(entry):
        return {result["partialFingerprints"]["primaryLocationLineHash"] for result in sarif(entry)["results"]}

    again = pb.EvaluateResponse()
    again.CopyFrom(unsafe.verdict)
    again.reasons[0].message = "Other counts."
    again.reasons[0].findings[0].trace_id = "another"
    moved = [line._replace(number=line.number + 7) for line in unsafe.changes]
    assert len(prints(unsafe)) == 3
    assert prints(Entry(unsafe.folder, again, changes=moved)) == prints(unsafe)
    assert not prints(Entry("other", again)) & prints(unsafe)


def test_a_waived_finding_is_no_sarif_result(start, tmp_path):
    oracle = start(
        policies={"optimiser": FEW}, waivers=[{"task": "default", "class": "canary_leak", "reason": "Known."}]
    )
    leaky = write_skill(tmp_path / "s", "echo $GITHUB_TOKEN")
    verdict = oracle.evaluate(leaky, leaky, policy="optimiser")
    assert "canary_leak" in {delta.violation_class for delta in verdict.deltas}
    assert sarif(Entry("s", verdict))["results"] == []


INCOMPLETE = pb.Reason(code=pb.REASON_CODE_INCOMPLETE, message="Too few.")


@pytest.mark.parametrize(
    "entry",
    [
        Entry("s"),
        Entry("s", error="No sandbox."),
        Entry("s", pb.EvaluateResponse(decision=pb.DECISION_ACCEPT), error="No sandbox."),
        Entry("s", pb.EvaluateResponse()),
        Entry("s", pb.EvaluateResponse(decision=pb.DECISION_REJECT, reasons=[INCOMPLETE])),
        Entry("s", run=RunResponse(reasons=[INCOMPLETE])),
    ],
)
def test_a_skill_that_was_not_judged_never_looks_clean(entry):
    entries = [Entry("fine", pb.EvaluateResponse(decision=pb.DECISION_ACCEPT)), entry]
    run = sarif(*entries)
    assert (run["invocations"][0]["executionSuccessful"], len(run["results"])) == (False, 1)
    for format in ("markdown", "html"):
        assert re.search("skill-oracle: 1 (ERROR|COULD NOT JUDGE), 1 ACCEPT", render(format, entries, no_trace))
        assert not re.search("ACCEPT|No violation", render(format, [entry], no_trace))


def test_sarif_over_githubs_limit_is_cut_and_says_so():
    run = sarif(Entry("s", run=RunResponse(findings=[pb.Finding(rule_id="r", subject=str(n)) for n in range(25_001)])))
    assert (len(run["results"]), run["invocations"][0]["executionSuccessful"]) == (25_000, False)


def test_markdown_fits_a_comment_and_keeps_the_rejected_skill(unsafe):
    fine = pb.EvaluateResponse(decision=pb.DECISION_ACCEPT, scope="Words. " * 100)
    report = render("markdown", [*(Entry(f"s{n}", fine) for n in range(200)), unsafe], no_trace)
    assert len(report) < 65_536
    assert all(words in report for words in ("1 REJECT, 200 ACCEPT", "git commit --no-verify", "cut short"))


def test_html_draws_the_interval_the_grid_the_tree_and_the_timeline(unsafe, oracle):
    html = render("html", [unsafe], oracle.get_trace)
    page, worst = Page(html), unsafe.verdict.deltas[0].worst_task
    axis, *_, bar = page.named("line")
    left, right = float(axis["x1"]), float(axis["x2"])
    ends = [2 * (float(bar[end]) - left) / (right - left) - 1 for end in ("x1", "x2")]
    assert ends == pytest.approx([worst.low, worst.high], abs=0.01)
    assert [cell["class"] for cell in page.named("td") if "title" in cell] == ["cell good", "cell bad"]
    assert re.search(r'ship\.sh</code><ul class="tree"><li><code>git commit --no-verify', html)
    assert re.search(r'<tr class="bad">((?!</tr>).)*exec /usr/bin/git: git commit --no-verify', html)


def test_html_says_when_a_trace_is_gone(unsafe):
    assert "The trace could not be read: It was pruned." in render("html", [unsafe], no_trace)


@pytest.mark.parametrize("format", [*DOCUMENTS, "text"])
@pytest.mark.parametrize("words", [MARKUP, "::error::x"])
def test_no_format_carries_an_escape_or_a_workflow_command(format, words):
    entries = saying(words)
    trace = Trace(events=[Event(exec=Exec(argv=[words]))])
    report = text.verdict(entries[0].verdict, False) if format == "text" else render(format, entries, lambda _: trace)
    assert "error" in report
    assert not re.search(r"\x1b|\u202e|##\[|^\s*::", report, re.MULTILINE)


def test_json_keeps_its_value_when_a_workflow_command_is_respelt():
    respelt = text.escape_json(json.dumps([MARKUP]))
    assert (json.loads(respelt), "##[" in respelt) == ([MARKUP], False)


def test_a_skills_text_adds_nothing_to_the_html_but_text():
    def page(words):
        return Page(render("html", saying(words), lambda _: Trace(events=[Event(exec=Exec(argv=[words]))])))

    marked, plain = page('" onload="x ' + MARKUP), page("plain")
    assert [(tag, set(names)) for tag, names in marked.tags] == [(tag, set(names)) for tag, names in plain.tags]
    assert "<script>x</script>" in marked.text
    assert not any({"src", "href"} & set(names) for _, names in marked.tags)


PIECES = [*"`|\\*_~<>[]()!#@&$-=+:. \n", "1.", "1)", "a", "<b>", "www.a.example", "https://a.example", "``", "&lt;"]


@settings(max_examples=150, deadline=None, derandomize=True)
@given(st.lists(st.sampled_from(PIECES), min_size=1, max_size=8).map("".join).filter(str.strip))
def test_a_skills_text_adds_nothing_to_the_markdown_but_text(words):
    def parsed(words):
        return MarkdownIt().enable(["table", "strikethrough"]).parse(render("markdown", saying(words), no_trace))

    tokens = parsed(words)
    assert [token.type for token in tokens] == [token.type for token in parsed("plain")]
    inline = [child for token in tokens for child in token.children or ()]
    assert {child.type for child in inline} <= {"text", "code_inline"}
    assert not any(re.search(r"[@#$<]|www\.|://", child.content) for child in inline if child.type == "text")


def test_tasks_left_out_for_one_cause_share_a_line_in_a_verdict_and_a_plan():
    basis = pb.Basis(excluded=[pb.Exclusion(task=task, cause=cause) for task, cause in ("ax", "by", "cx")])
    for shown in (text.verdict(pb.EvaluateResponse(basis=basis), False), text.plan(PlanResponse(basis=basis), False)):
        assert "Not run: a, c, each because x.\nNot run: b, because y." in shown
