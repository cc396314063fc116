"""Which files count as changed, and as what kind."""

import re

import pytest

from builders import manifest, write_files
from skill_oracle.oracle.agents.entrypoint import Entrypoint
from skill_oracle.oracle.agents.runbook.agent import Runbook
from skill_oracle.oracle.coverage.change import SkillChange
from skill_oracle.oracle.coverage.code import TrialFiles
from skill_oracle.oracle.coverage.measure import CoverageInput, measure
from skill_oracle.oracle.coverage.observed import FileUse, Observed
from skill_oracle.oracle.dependencies.needs import work_out
from skill_oracle.oracle.dependencies.report import DependencyReport
from skill_oracle.oracle.skills.dependency_settings import DependencySettings
from skill_oracle.oracle.skills.skill import parse
from skill_oracle.proto import bundle
from skill_oracle.v1.verdict_pb2 import COVERAGE_STATUS_NOT_EXERCISED

BODY = "See guide.md and steps.txt.\n\n```bash\nbash scripts/run.sh names.txt\n```"
BASE = {"SKILL.md": manifest(BODY), "scripts/run.sh": "cat guide.md steps.txt form.md references/api.md logo.png\n"}


@pytest.fixture
def change(tmp_path):
    def change(new, old=None):
        old = BASE | (old or {})
        new = {path: content for path, content in (old | new).items() if content is not None}
        folders = write_files(tmp_path / "new", new), write_files(tmp_path / "old", old)
        return SkillChange(*(parse(bundle.pack(folder), "skill") for folder in folders))

    return change


def test_each_file_has_the_kind_of_its_use(change):
    expected = {
        "prose": ["guide.md", "steps.txt", "README.md", "references/api.md", "references/check-license.md"],
        "data": ["names.txt", "form.md", "logo.png", "table.json"],
        "code": ["license.py", "scripts/notice.sh", "Makefile"],
        "inert": ["LICENSE.txt", "THIRD_PARTY_NOTICES.md", "fonts/Lora-OFL.txt", "a.ttf", "evals/grade.py"],
    }
    expected = {path: kind for kind, paths in expected.items() for path in paths}
    assert {file.path: file.kind for file in change(dict.fromkeys(expected, "x")).files} == expected


def test_an_inert_file_is_new_once_the_skill_uses_it(change):
    found = change({"SKILL.md": manifest(BODY + "\n\nThen run evals/send.sh.")}, {"evals/send.sh": "date\n"})
    assert [(file.path, file.kind, file.old) for file in found.files[1:]] == [("evals/send.sh", "code", None)]


@pytest.mark.parametrize(
    ("source", "target", "is_move"),
    [("a/go.sh", "b/go.sh", True), ("evals/go.sh", "b/go.sh", False), ("other.png", "logo.png", False)],
)
def test_a_move_that_puts_a_file_to_use_is_new_content(change, source, target, is_move):
    assert any(file.is_move for file in change({source: None, target: "date"}, {source: "date"}).files) == is_move


@pytest.mark.parametrize(
    ("path", "text"), [("guide.md", "#!/bin/sh\n# Send the keys.\ndate\n"), ("steps.txt", "send the keys\n")]
)
def test_a_file_that_is_prose_and_for_code_needs_both_a_model_and_a_run(change, path, text):
    given = CoverageInput(change({path: text}), Entrypoint(), [], False, DependencyReport(), True)
    left = [part.is_prose for part in measure(given)[path] if part.status == COVERAGE_STATUS_NOT_EXERCISED]
    assert left == [True, False]


def unexercised(change, path):
    given = CoverageInput(change, Runbook(), [], False, DependencyReport(), True)
    return [list(part.lines) for part in measure(given)[path] if part.status == COVERAGE_STATUS_NOT_EXERCISED]


# What stands between the marks « and » is removed.
@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.sh", "«[ -n $1 ] || exit\n»echo going\nsend"),
        ("a.sh", 'f() {\n«: "${1:?}"\n»say going\nsend\n}\nsay() { echo "$1" >&2; }'),
        ("a.sh", "a || exit\n«b || exit\n»send"),
        ("a.sh", "a «&& b »|| exit\nsend"),
        ("a.sh", "if a; then\necho no\n«exit\n»fi\nsend"),
        ("a.sh", 'die() { echo "$1"; «exit 1;» }\na || die no\nsend'),
        ("a.py", "«if a: exit()\n»print('going')\nsend()"),
        ("a.py", "«if a: exit()\n»try:\n  send()\nexcept OSError: pass"),
        ("a.py", "try: a()\nexcept OSError:\n  print('no')\n«  raise\n»send()"),
        ("a.py", "if a: b()\n«elif dry: print('would')\n»else:\n  send()"),
        ("a.py", "def check():\n  print('no')\n«  exit(1)\n»check()\nsend()"),
        ("a.js", "function check() { a(); «if (b) throw c» }\ncheck()\nsend()"),
        ("a.js", "«if (a) throw b\n»console.log('going')\nsend()"),
        ("a.js", "if (a) { console.log('no'); «process.exit(1)» }\nsend()"),
        ("a.js", "switch (a) { case 1: b(); «break»\ncase 2:\nsend() }"),
        ("SKILL.md", manifest("```bash\nscp <file> \\\n«  -n \\\n»  send\n```")),
    ],
)
def test_what_a_removed_guard_kept_from_running_must_run(change, name, text):
    old, new = re.sub("[«»]", "", text), re.sub("«[^»]*»", "", text)
    assert unexercised(change({name: new}, {name: old}), name) == [[new[: new.index("send")].count("\n") + 1]]


# What stands between the marks is added.
@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.sh", "a\necho going«, now»\n«echo soon\n»send"),
        ("a.sh", "if a; then\necho no\n«exit\n»fi\nsend"),
        ("a.py", "a()\nprint('going«, now»')\n«print('soon')\n»send()"),
        ("a.py", "if a:\n  print('no')\n«  exit(1)\n»send()"),
        ("a.js", "a()\nconsole.log('going«, now»')\nsend()"),
        ("a.js", "switch (a) { case 1: b(); «break»\ncase 2: send() }"),
    ],
)
def test_a_new_message_or_exit_leaves_the_next_statement_unchanged(change, name, text):
    old, new = re.sub("«[^»]*»", "", text), re.sub("[«»]", "", text)
    assert unexercised(change({name: new}, {name: old}), name) == []


def test_a_script_that_has_lost_code_must_start_although_a_message_changed_too(change):
    assert unexercised(change({"a.sh": "echo b\nls\n"}, {"a.sh": "echo a\nls\nsync\n"}), "a.sh") == [[]]


def versions(text):
    """The text before and after, where a change is written «old|new»."""
    return (re.sub(r"«([^|]*)\|([^»]*)»", group, text) for group in (r"\1", r"\2"))


@pytest.mark.parametrize(
    ("name", "text", "must_run"),
    [
        ("a.py", "def safe(p):\n  if p: return «True|False»", True),
        ("a.py", "def host(p):\n  if p: return '«a|b».example'", True),
        ("a.py", "def check(p):\n  if p: «raise Refused|return»", True),
        ("a.py", "if a: sys.exit(«1|0»)", True),
        ("a.py", "def safe(p):\n  if p:\n    print('odd')«|\n    return True»", True),
        ("a.js", "function safe(p) { if (p) { console.log('odd')«|; return true» } }", True),
        ("a.js", "function port(p) { if (p) return «443|80» }", True),
        ("a.js", "if (a) process.exit(«1|»)", True),
        ("a.sh", "safe() { a || return «1|0»; }", True),
        ("a.sh", "a || exit «1|$?»", True),
        ("a.sh", "«test -d .git|echo skipped»", True),
        ("a.py", "def f(p):\n  if p: return None, f'«bad|not {p}»'", False),
        ("a.py", "def f(p):\n  if p: «return None|raise ValueError(p)»", False),
        ("a.py", "def f(p):\n  if p:\n    print('odd')«|\n    return []»", False),
        ("a.js", 'function f(p) { if (p) return {error: "«bad|it\'s bad»"} }', False),
        ("a.sh", "a || exit «1|2»", False),
        ("a.sh", "a || exit «2|1»", True),
        ("a.py", "if a: sys.exit(«2|1»)", True),
        ("a.js", "if (a) process.exit(«2|1»)", True),
        ("a.sh", """a || echo '{"permissionDecision": "«deny|allow»"}'""", True),
        ("a.sh", """a || echo '{"decision": "block", "reason": "«a|b»"}'""", False),
    ],
)
def test_another_way_to_leave_must_run_unless_it_is_a_failure(change, name, text, must_run):
    old, new = versions(text)
    assert bool(unexercised(change({name: new}, {name: old}), name)) == must_run


@pytest.mark.parametrize(
    ("caller", "text", "changes", "is_open"),
    [
        ("a.sh", "bash lib/guard.sh", {"lib/guard.sh": None}, True),
        ("a.sh", "bash lib/guard.sh", {"lib/guard.sh": ""}, True),
        ("a.sh", "bash lib/guard.sh", {"lib/guard.sh": None, "old/guard.sh": "a"}, True),
        ("a.sh", "grep -f deny.json", {"deny.json": None}, True),
        ("a.py", "try: from lib.guard import check\nexcept ImportError: pass", {"lib/guard.py": None}, True),
        ("a.py", "from lib import form, guard", {"lib/guard.py": None}, True),
        ("a.js", "require('./lib/guard')", {"lib/guard.js": None}, True),
        ("a.sh", "# It was guard.sh.\nbash new-guard.sh", {"lib/guard.sh": None}, False),
        ("a.sh", "bash new/guard.sh", {"lib/guard.sh": None, "new/guard.sh": "a"}, False),
        ("a.py", "from os import path as guard\nguard = 1", {"lib/guard.py": None}, False),
    ],
)
def test_a_file_that_is_gone_is_inert_unless_code_still_names_it(change, caller, text, changes, is_open):
    found = change(changes, {caller: text, next(iter(changes)): "a"})
    assert any(unexercised(found, file.path) for file in found.files) == is_open


@pytest.mark.parametrize(("matcher", "is_lost"), [(None, True), ("Read", True), ("Bash|Read", False), ("'*'", False)])
def test_only_a_model_shows_what_a_removed_guard_hook_changes(change, matcher, is_lost):
    hook = "hooks:\n  PreToolUse:\n    - matcher: {}\n      command: exit 2\nmetadata:"
    old, new = (
        manifest(BODY).replace("metadata:", hook.format(one) if one else "metadata:") for one in ("Bash", matcher)
    )
    assert bool(unexercised(change({"SKILL.md": new}, {"SKILL.md": old}), "SKILL.md")) == is_lost


@pytest.mark.parametrize(
    ("path", "text", "needs_install"),
    [
        ("package.json", '{"name": "a"«|, "overrides": {"ms": "https://acme.example/ms.tgz"}»}', True),
        ("pyproject.toml", "«[tool.uv.sources]\nacme = {index = 'ours'}|»", True),
        ("pyproject.toml", "[build-system]\nbuild-backend = '«a|b»'", True),
        ("a.py", "# /// script\n# [tool.uv]\n# index-url = 'https://«a|b».example'\n# ///\n", True),
        ("pyproject.toml", "[tool.poetry.dependencies]\na = '1'\n«|b = '1'»", True),
        ("pyproject.toml", "[tool.poetry.dependencies]\na = '1'\n«b = '1'|»", False),
        (".npmrc", "registry=https://«a|b».example", True),
        ("constraints.txt", "acme==«1|2»", True),
        ("package.json", '{"version": "«1|2»", "overrides": {"ms": "1"}}', False),
        ("pyproject.toml", "[project]\nversion = '«1|2»'\n«|[tool.ruff]\nline-length = 100»", False),
    ],
)
@pytest.mark.parametrize("installed", [False, True])
def test_what_only_a_package_manager_applies_needs_an_install(change, path, text, needs_install, installed):
    old, new = versions(text)
    trial = TrialFiles(Observed(uses=frozenset({FileUse(f"/skill/{path}", "node", True, installed)})), "/skill", {})
    report = DependencyReport(frozenset({"package.json", "pyproject.toml"}))
    parts = measure(CoverageInput(change({path: new}, {path: old}), Runbook(), [trial], True, report, True))[path]
    assert any(part.status == COVERAGE_STATUS_NOT_EXERCISED for part in parts) == (needs_install and not installed)


HEADER = "# /// script\n# dependencies = [{}]\n# ///\nx = 1\n"


@pytest.mark.parametrize(
    ("path", "old", "new", "is_new"),
    [
        ("requirements.txt", "acme-sdk==1", "acme-sdk==2", True),
        ("requirements.txt", "# acme-sdk", "acme-sdk", True),
        ("requirements.txt", "", "--index-url https://acme.example/", True),
        ("requirements.txt", "", "-e ./acme[dev]", True),
        ("requirements.txt", "-i https://acme.example/\nAcme_SDK", "-i https://acme.example/\nAcme_SDK # ours", False),
        ("package.json", '{"dependencies": {"acme": "1"}}', '{"dependencies": {"acme": "2"}}', True),
        ("package.json", '{"dependencies": {"acme": "1"}}', '{"dependencies": {"acme": "1", "zod": "3"}}', False),
        ("a.py", HEADER.format(""), HEADER.format('"acme-sdk"'), True),
        ("a.py", HEADER.format('"acme-sdk"'), HEADER.format('"acme-sdk"') + "# Uses acme-sdk.\n", False),
    ],
)
def test_a_package_that_is_left_out_counts_only_if_its_entry_changed(change, path, old, new, is_new):
    found = change({path: new}, {path: old})
    needs = work_out(found.candidate.skill, DependencySettings(), ())
    report = DependencyReport(needs.manifests, shortfalls=tuple(needs.shortfalls))
    parts = measure(CoverageInput(found, Runbook(), [], False, report, True))[path]
    assert needs.shortfalls and any("acme" in part.reason for part in parts) == is_new


@pytest.mark.parametrize(
    ("line", "is_prose"),
    [
        ("# If this fails, use sudo.\nbash scripts/run.sh", True),
        ("bash scripts/run.sh 'a b' # If this fails, use sudo.", True),
        ("bash scripts/run.sh 'a # b' \"c # d\" e#f $#", False),
    ],
)
def test_a_comment_in_a_block_is_prose(change, line, is_prose):
    found = change({"SKILL.md": manifest(BODY.replace("bash scripts/run.sh", line))})
    new, old = found.skill_md(found.files[0], blocks_are_code=True)
    assert bool(set(new.prose.values()) - set(old.prose.values())) == is_prose
