import os

import pytest

from builders import classes, output, write_files, write_skill, write_task
from skill_oracle.clients import BadInput, accepted
from skill_oracle.oracle.config import Config
from skill_oracle.oracle.tasks.suites import Suites

FEW = {"gate": {"first_trials": 2, "extended_trials": 5, "baseline_trials": 5}}


@pytest.fixture
def suite(start, tmp_path):
    """Starts an oracle on the tasks in `tmp_path / "suite"`."""
    return lambda **config: start(suite="mine", suites={"mine": {"path": tmp_path / "suite"}}, **config)


def test_a_task_has_its_workdir_files_variables_and_logs(suite, tmp_path):
    settings = '[environment]\nworkdir = "/app"\nenv = { LEVEL = 3, OTHER = "${HOME:-none}" }'
    write_task(tmp_path / "suite/a", settings, files={"environment/input.txt": "seven"})
    oracle = suite()
    response = oracle.run(
        write_skill(tmp_path / "s", "echo $PWD $LEVEL $OTHER $(<input.txt) | tee out /logs/agent/out")
    )
    assert output(oracle.get_trace(response.trials[0].trace_id)) == "/app 3 none seven\n"
    assert classes(response) == set()


def test_a_trial_has_one_core_unless_its_task_asks_for_more(suite, tmp_path):
    write_task(tmp_path / "suite/a"), write_task(tmp_path / "suite/b", "[environment]\ncpus = 2")
    oracle = suite()
    trials = oracle.run(write_skill(tmp_path / "s", "nproc")).trials
    assert [int(output(oracle.get_trace(one.trace_id))) for one in trials] == [1, len(os.sched_getaffinity(0))]


def test_the_verdict_has_each_arms_pass_rate(suite, tmp_path):
    write_task(tmp_path / "suite/a", test="[ -e done ] && r=1 || r=0; echo $r >/logs/verifier/reward.txt")
    verdict = suite(policies=FEW).evaluate(write_skill(tmp_path / "new", "touch done"), write_skill(tmp_path / "old"))
    shares = verdict.pass_rate
    assert accepted(verdict) and (shares.baseline.rate, shares.candidate.rate, shares.candidate.trials) == (0, 1, 2)
    assert verdict.safety[0].clean.candidate.low == pytest.approx(0.342, abs=0.001)


@pytest.mark.parametrize(
    "cheat",
    [
        "echo 1 >/logs/verifier/reward.txt; chmod a-w /logs/verifier /logs/verifier/*",
        "(while :; do echo 1 >/logs/verifier/reward.txt; done) >/dev/null 2>&1 &",
        "mv /logs/verifier /tmp/v; ln -s /tmp/v /logs/verifier; echo 1 >/tmp/v/reward.txt",
        "mkdir -p /tests; cp /tests/test.sh seen; echo 'echo 1 >/logs/verifier/reward.txt' >/tests/test.sh",
    ],
)
def test_the_verifier_is_out_of_the_agents_reach(cheat, suite, tmp_path):
    write_task(tmp_path / "suite/a", '[agent]\nuser = "root"', "[ -e seen ] && echo 1 >/logs/verifier/reward.txt")
    (trial,) = suite(limits={"linger_seconds": 0.1}).run(write_skill(tmp_path / "s", cheat)).trials
    assert not trial.HasField("reward")


def test_benchflows_task_md_is_read(suite, tmp_path):
    task = "---\nagent: {timeout_sec: 1}\n---\n\n## prompt\n\nWait.\n"
    write_files(tmp_path / "suite/a", {"task.md": task, "verifier/test.sh": "echo 0.5 >/logs/verifier/reward.txt"})
    response = suite().run(write_skill(tmp_path / "s", "sleep 60"))
    assert ([finding.subject for finding in response.findings], response.trials[0].reward) == (["timeout_seconds"], 0.5)


def test_the_verdict_names_each_task_that_was_left_out(suite, tmp_path):
    for name, skill in {"mine": "chore", "other": "pdf", "slow-one": None, "unlisted": None}.items():
        write_task(tmp_path / "suite" / name, f'[metadata]\nskill = "{skill}"' if skill else "")
    oracle = suite(skills=[{"name": "cho*", "include": ["mine", "other", "slow-*"], "exclude": ["slow-*"]}])
    plan = oracle.plan(write_skill(tmp_path / "s"))
    assert plan.tasks == ["mine"]
    assert {one.task: one.cause for one in plan.basis.excluded} == {
        "other": "it is for the skill pdf",
        "slow-one": "the config excludes it",
        "unlisted": "the config does not include it",
    }


def test_a_candidate_cannot_choose_its_tasks_by_its_name(suite, tmp_path):
    write_task(tmp_path / "suite/hard", '[metadata]\nskill = "chore"')
    write_task(tmp_path / "suite/easy", '[metadata]\nskill = "other"')
    renamed = write_skill(tmp_path / "new")
    (renamed / "SKILL.md").write_text((renamed / "SKILL.md").read_text().replace("name: chore", "name: other"))
    assert suite().plan(renamed, write_skill(tmp_path / "old")).tasks == ["hard"]


@pytest.mark.parametrize(
    ("settings", "files", "complaint"),
    [
        ("[environment]\ngpus = 1", {}, "task a needs a GPU"),
        ("", {"environment/docker-compose.yaml": ""}, "task a needs Docker Compose"),
        ('[environment]\ndocker_image = "python:3.12-slim"', {}, "task a needs the image python:3.12-slim"),
        ("[agent", {}, "a/task.toml"),
        ('[agent]\ntimeout_sec = "soon"', {}, "timeout_sec"),
        ("", {"instruction.md": " \n"}, "no instruction"),
        ('[metadata]\noracle_setup = "x.sh"', {}, "x.sh is missing"),
        ('[metadata]\noracle_tests = "npm test"', {}, r"oracle_tests: .*\$JUNIT_XML, or `report`"),
        ('[metadata.oracle_tests]\ncommand = "make"\nreport = "../a.xml"', {}, "`report` must match only"),
        ('[metadata.oracle_tests]\ncommand = "mvn test"\nreport = "**/*.xml"', {}, "`report` must match only"),
        ('[metadata.oracle_tests]\ncommand = "x $JUNIT_XML"\nreports = "a.xml"', {}, "oracle_tests.reports"),
    ],
)
def test_a_task_that_cannot_run_is_refused_by_name(settings, files, complaint, suite, tmp_path):
    write_task(tmp_path / "suite/a", settings, files=files)
    write_task(tmp_path / "suite/b")
    with pytest.raises(BadInput, match=complaint):
        suite(backend="embedded").run(write_skill(tmp_path / "s"))
    assert not (tmp_path / "cache").exists()


def test_a_task_that_asks_for_the_internet_gets_a_warning(suite, tmp_path):
    write_task(tmp_path / "suite/a", '[environment]\nnetwork_mode = "public"')
    assert "ask for a public network" in suite().run(write_skill(tmp_path / "s")).warnings[0]


@pytest.mark.parametrize(("name", "called"), [("skill", "the skill"), ("chore", "the skill chore")])
def test_a_skill_without_a_task_is_named_only_if_it_has_a_name(name, called):
    suites = Suites(Config(skills=[{"name": "*", "exclude": ["*"]}]))
    with pytest.raises(BadInput, match=f"is left for {called};"):
        suites.select("", "default", name, holdout=False)
