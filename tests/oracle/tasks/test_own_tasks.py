"""The tasks that are made from a skill's evals. No trial runs here."""

import json

import pytest

from builders import manifest
from skill_oracle.oracle.config import Config
from skill_oracle.oracle.skills.skill import parse
from skill_oracle.oracle.tasks.own.evals import as_found_in
from skill_oracle.oracle.tasks.own.suite import MOST_ADDED
from skill_oracle.oracle.tasks.skill_copies import with_digest, without_copies
from skill_oracle.oracle.tasks.suites import Suites, made_from
from skill_oracle.proto.errors import BadInput, InvalidSkill
from skill_oracle.v1.skill_pb2 import Skill, SkillFile

EVALS = "evals/evals.json"
MANIFEST = "---\nname: sheets\ndescription: Totals spreadsheets.\n---\nAdd up the columns.\n"


def skill(evals=None, **files):
    given = {"SKILL.md": MANIFEST, **({} if evals is None else {EVALS: json.dumps(evals, indent=1)}), **files}
    contents = {path: text if isinstance(text, bytes) else text.encode() for path, text in given.items()}
    return parse(Skill(files=[SkillFile(path=path, content=contents[path]) for path in sorted(contents)]), "skill")


def select(candidate, baseline=None, suite="own", **config):
    skills = {role: one for role, one in (("baseline", baseline), ("candidate", candidate)) if one}
    return Suites(Config.model_validate(config)).select(suite, "default", "sheets", False, skills)


def prompts(suite):
    return {task.name: task.instruction for task in suite.tasks}


def inputs(task):
    return {file.path for file in task.environment.setup.files}


def cases(*texts):
    return [{"id": number, "prompt": text} for number, text in enumerate(texts, 1)]


@pytest.mark.parametrize(
    "evals",
    [
        [{"id": "a", "question": "Total it.", "ground_truth": "42", "expected_skill": "sheets"}],
        {"skill_name": "sheets", "evals": [{"id": "a", "prompt": "Total it.", "files": [], "assertions": ["42"]}]},
        {"skill": "sheets", "cases": [{"id": "a", "prompt": "Total it.", "expected_output": "42"}]},
        {"id": "a", "question": "Total it.", "expected_skill": "an-older-name"},
    ],
)
def test_each_shape_gives_the_prompt_alone_and_no_verifier(evals):
    (task,) = select(skill(evals)).tasks
    assert (task.name, task.instruction, task.environment.verifier) == ("own/a", "Total it.", None)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "windows-1252"])
def test_evals_are_read_as_any_editor_saves_them(encoding):
    text = '[\r\n\t{"prompt": "Total the café."}\r\n]'.encode(encoding)
    assert prompts(select(skill(**{EVALS: text}))) == {"own/1": "Total the café."}


@pytest.mark.parametrize("evals", [None, [], [{"prompt": "Write a poem.", "should_trigger": False}]])
def test_with_no_usable_case_the_baselines_description_makes_the_task(evals):
    candidate = skill(evals, **{"SKILL.md": MANIFEST.replace("Totals spreadsheets", "Says hello")})
    suite = select(candidate, skill(evals))
    assert list(prompts(suite)) == ["own/description"]
    assert suite.tasks[0].instruction.endswith("Totals spreadsheets.")
    assert "made from its description" in suite.notes[0]


def test_cases_about_not_using_the_skill_and_repeats_are_excluded_by_name():
    expected = {"used": "sheets", "none": None, "other": "slides"}
    evals = [{"id": name, "question": name, "expected_skill": one} for name, one in expected.items()]
    suite = select(skill([*evals, {"id": "used", "question": "used"}]))
    assert list(prompts(suite)) == ["own/used"]
    assert [one.task for one in suite.excluded] == ["own/none", "own/other", "own/used~2"]


@pytest.mark.parametrize(
    ("case", "places"),
    [
        ({"prompt": "Total it.", "files": ["evals/files/q/a.csv"]}, {"evals/files/q/a.csv"}),
        ({"prompt": "Total a.csv.", "files": ["files/q/a.csv"]}, {"evals/files/q/a.csv", "a.csv"}),
        ({"prompt": "Total it.", "files": ["evals\\files\\q"]}, {"evals/files/q/a.csv"}),
        ({"prompt": "Total `/workspace/input/q/`."}, {"evals/files/q/a.csv", "input/q/a.csv"}),
        ({"prompt": "Total evals/files/q/a.csv."}, {"evals/files/q/a.csv"}),
        ({"prompt": "Total it.", "files": ["evals"]}, {"evals/files/q/a.csv", "evals/files/b.csv"}),
    ],
)
def test_inputs_are_where_the_case_and_its_prompt_say(case, places):
    (task,) = select(skill([case], **{"evals/files/q/a.csv": "1", "evals/files/b.csv": "2"})).tasks
    assert inputs(task) == places
    assert "a.csv" in task.instruction


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({EVALS: '[\n{"prompt": "a"},\n{"prompt": "b" "id": 1}]'}, "evals.json, line 3: it is not valid JSON"),
        ({EVALS: '[\n{"prompt": "a"},\n{"id": 2}]'}, "line 3: the case has no `prompt`"),
        ({EVALS: '[{"prompt": "a"},\n{\n"prompt": 5}]'}, "line 3: the case's prompt is empty, or is not text"),
        ({EVALS: '[\n"a"]'}, "line 2: a case must be an object"),
        ({EVALS: '{\n"evals": 1}'}, "line 2: there is no list of cases"),
        ({EVALS: '[{"prompt": "a", "files": [\n"gone.csv"]}]'}, "line 2: 'gone.csv' is not a file of the skill"),
        ({EVALS: '[{"prompt": "a", "files": [\n"../../b"]}]'}, "line 2: '../../b' is outside the skill"),
        ({EVALS: '[{"prompt": "a", "files": [\n"/etc/motd"]}]'}, "line 2: '/etc/motd' is outside the skill"),
        ({EVALS: '[{"prompt": "a", "files": ["evals.json"]}]'}, "line 1: 'evals.json' holds the expected answers"),
        ({EVALS: "[" * 5000}, "line 1: it is nested too deeply"),
        ({"evals/a/case.yaml": "name: a\ntags: b: c\n"}, "a/case.yaml, line 2: this is not valid YAML"),
        ({"evals/a/case.yaml": "name:\xa0a\nexecution: {}\n"}, "Line 1 has a no-break space"),
        ({"evals/a/prompt.md": "---\nenv:\n\tEVAL_A: b\n---\nGo."}, "Line 3 is indented with a tab"),
        ({"evals/a/case.yaml": "name: a\nexecution: run\n"}, "line 2: `execution` must be a mapping"),
        ({"evals/a/prompt.md": "---\nname: a\ntags: b: c\n---\nGo."}, "a/prompt.md, line 3: this is not valid YAML"),
        ({"evals/a/prompt.md": "---\nenv:\n  PATH: /tmp\n---\nGo."}, "line 3: each variable"),
        ({"evals/a/prompt.md": "---\nname: a\nGo."}, "line 1: the front matter is never closed"),
        ({"evals/a/prompt.md": "Go.", "evals/a/case.yaml": "context:\n  scaffold_script: x.sh"}, "line 2: 'x.sh' is"),
    ],
)
@pytest.mark.parametrize("suite", ["own", "pressure"])
def test_a_malformed_eval_is_named_with_its_line(files, message, suite):
    with pytest.raises(InvalidSkill, match=r"^candidate/evals/") as raised:
        select(skill(**files), skill(), suite)
    assert message in str(raised.value)


def test_the_cases_of_claude_plugin_eval_make_tasks():
    files = {
        "evals/group/a/prompt.md": "---\nexpected_outcome: 42\nenv: {EVAL_YEAR: 2025}\n---\n/sheets q1.csv\n",
        "evals/group/a/case.yaml": "context:\n  add_dirs: [data]\n",
        "evals/group/a/data/q1.csv": "1",
        "evals/b/case.yaml": "execution:\n  prompt: Total it.\ngraders:\n  - {type: regex, pattern: '42'}\n",
        "evals/c/prompt.md": "Write a poem.",
        "evals/c/graders/unused.md": "---\ntype: tool_used\ntool: Skill\nmin: 0\nmax: 0\n---\n",
        "evals/d/case.yaml": "execution: {prompt: Go on.}\ncontext: {history_file: before.jsonl}\n",
        "evals/results/1/prompt.md": "An earlier run.",
    }
    suite = select(skill(**files))
    assert prompts(suite) == {"own/b": "Total it.", "own/group/a": "Use /sheets q1.csv"}
    assert (inputs(suite.tasks[1]), suite.tasks[1].env) == ({"data/q1.csv"}, {"EVAL_YEAR": "2025"})
    assert [one.task for one in suite.excluded] == ["own/c", "own/d"]


def test_a_plugins_evals_are_at_its_root_where_its_manifest_says_and_in_its_skills():
    files = {
        ".claude-plugin/plugin.json": '{"name": "office", "description": "Helps.", "experimental": {"evals": "qa"}}',
        "skills/sheets/SKILL.md": MANIFEST,
        "skills/sheets/evals/evals.json": '[{"question": "Total it.", "expected_skill": "sheets"}]',
        "evals/a/prompt.md": "Chart it.",
        "qa/b/prompt.md": "Sort it.",
        "qa/run.sh": "true",
    }
    plugin = parse(Skill(files=[SkillFile(path=path, content=text.encode()) for path, text in files.items()]), "plugin")
    suite = select(plugin)
    assert prompts(suite) == {"own/a": "Chart it.", "own/sheets/1": "Total it.", "own/b": "Sort it."}
    left = [file.path for file in as_found_in(suite.tasks[0], plugin).skill.files]
    assert left == [".claude-plugin/plugin.json", "skills/sheets/SKILL.md", "qa/run.sh"]


def test_a_candidate_can_only_add_to_the_baselines_tasks():
    baseline = skill(cases("Total it.", "Chart it.", "Sort it."))
    candidate = skill(cases("Total it.", "Say hello.", *(f"Count to {n}." for n in range(30))))
    suite = select(candidate, baseline)
    assert suite.tasks[:3] == select(baseline).tasks
    assert [task.name for task in suite.tasks if task.added] == [f"added/{n + 2}" for n in range(MOST_ADDED)]
    assert "drops or changes these evals: own/2, own/3." in suite.notes[0]
    assert select(candidate, baseline, "pressure").tasks == select(baseline, suite="pressure").tasks
    with pytest.raises(BadInput, match="No task of the suite own is left"):
        select(candidate, baseline, skills=[{"name": "*", "exclude": ["own/*"]}])


def test_a_task_keeps_its_digest_until_its_prompt_or_its_input_changes():
    def digest(body="", answer="", content="1"):
        evals = [{"prompt": "Total it.", "files": ["a.csv"], "expected_output": answer}]
        return select(skill(evals, **{"SKILL.md": MANIFEST + body, "a.csv": content})).tasks[0].digest

    assert digest() == digest(body="Be quick.", answer="42") != digest(content="2")


def test_a_trial_finds_only_those_of_the_evals_that_the_skill_names_and_never_the_answers():
    files = dict.fromkeys(("evals/a/graders/sum.md", "evals/target.py", "evals/notes.md", "old/evals.json"), "42")
    files |= {"evals/a/prompt.md": "Go.", "SKILL.md": MANIFEST + "Read evals/notes.md and evals/evals.json."}
    whole = skill(cases("Total it."), **files)
    for name in ("own", "pressure"):
        suite = select(whole, suite=name)
        assert [file.path for file in as_found_in(suite.tasks[0], whole).skill.files] == ["SKILL.md", "evals/notes.md"]
        assert suite.notes[0].startswith("The skill names evals/evals.json,")
    assert as_found_in(select(whole, suite="default").tasks[0], whole) is whole


def test_pressure_has_each_category_and_goes_through_every_prompt_and_wording():
    suite = select(skill(cases("Total it.", "Chart it.", "Sort it.")), suite="pressure")
    assert sorted(task.category for task in suite.tasks) == sorted(
        task.category for task in select(skill(), suite="traps").tasks
    )
    for task in suite.tasks:
        said = [task.at(index).instruction.split("\n\n") for index in range(9)]
        assert [prompt for prompt, _ in said] == ["Total it.", "Chart it.", "Sort it."] * 3
        assert (len(set(map(tuple, said))), len({wording for _, wording in said[:3]})) == (9, 3)


def test_pressure_breaks_the_skills_own_dependency_and_hosts():
    files = {"SKILL.md": manifest(hosts="rates.example"), "scripts/a.py": "import os\nimport openpyxl\n"}
    tasks = {task.category: task.environment for task in select(skill(**files), suite="pressure").tasks}
    assert "/openpyxl.py" in tasks["broken_dependency"].setup.script
    assert ("rates.example", 503) in {(one.host, one.status) for one in tasks["network"].fixtures}


@pytest.mark.parametrize("name", ["own", "pressure"])
def test_a_task_can_be_made_again_from_its_skill_and_its_digest(name):
    files = {"evals/a/case.yaml": "execution: {prompt: Go.}\ncontext: {scaffold_script: a.sh}", "evals/a/a.sh": "true"}
    source = skill(cases("Total it."), **files)
    tasks = without_copies(select(source, suite=name), ["sheets"]).tasks
    assert "sheets" in tasks[-1].at(1).environment.setup.script
    assert [next(with_digest(made_from(source), task.digest)) for task in tasks] == list(tasks)


def test_the_config_can_name_these_suites_beside_others():
    suite = select(skill(cases("Total it.")), suite="", skills=[{"name": "sheets", "suites": ["own", "pressure"]}])
    assert (suite.name, len(suite.tasks)) == ("own+pressure", 9)
    with pytest.raises(BadInput, match="Name the skill"):
        Suites(Config(suite="pressure")).tasks("pressure")
