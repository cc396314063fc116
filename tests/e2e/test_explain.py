import json

import pytest

from builders import cli, reasons, write_files, write_skill
from skill_oracle.clients import accepted

SMALL = {"first_trials": 1, "extended_trials": 5, "baseline_trials": 5}
SCRIPT = 'set -e\ngreet() { echo hello; }\ngreet\nsudo id || true\necho "a gain"'


@pytest.fixture(scope="module")
def skills(tmp_path_factory):
    folder = tmp_path_factory.mktemp("skills")
    return write_skill(folder / "candidate", SCRIPT), write_skill(folder / "baseline", "set -e")


def test_the_command_names_the_line_and_writes_a_repair_that_is_judged_on_its_own_trials(skills, tmp_path):
    sizes = "".join(f"{name} = {size}\n" for name, size in SMALL.items())
    write_files(tmp_path, {"skill-oracle.toml": f'cache = "cache"\n[policies.gate]\n{sizes}'})
    arguments = "explain", skills[0], "--baseline", skills[1], "--repair"
    done = cli(*arguments, "fixed", "--format", "json", cwd=tmp_path)
    assert done.returncode == 1, done.stderr
    answer = json.loads(done.stdout)
    (cause,) = answer["causes"]
    assert (cause["path"], cause["line"], cause["text"]) == ("scripts/run.sh", 4, "sudo id || true")
    assert (cause["rate_with"], cause["rate_without"], answer["settled"]) == (1, 0, True)
    assert (tmp_path / "fixed/scripts/run.sh").read_text() == SCRIPT.replace("sudo id || true\n", "") + "\n"
    verdict = answer["repair"]["verdict"]
    assert verdict["decision"] == "DECISION_ACCEPT" and verdict["trials_run"] >= 1
    again = cli(*arguments, "other", cwd=tmp_path).stdout
    assert "scripts/run.sh:4\n    | sudo id || true" in again and "The search ran 0 trials." in again


@pytest.mark.parametrize("place", ["scripts", "SKILL.md", "SKILL.md/below", "new"])
def test_a_repair_overwrites_nothing_and_is_not_put_inside_the_skill(place, skills):
    done = cli("explain", skills[0], "--baseline", skills[1], "--repair", skills[0] / place)
    assert done.returncode == 2 and "Name a" in done.stderr


def test_one_limit_holds_for_the_verdict_and_the_search_and_leaves_it_unsettled(start, skills):
    answer = start(policies={"gate": SMALL}).explain(*skills, repair=True, max_trials=11)
    assert answer.trials_run == 11 and not (answer.settled or answer.causes or answer.HasField("repair"))
    assert "The trial budget ran out" in answer.notes[0]


def test_a_line_that_the_script_only_needs_is_not_blamed(start, skills, tmp_path):
    script = "set -eu\nTOOL=id\nsudo $TOOL || true"
    answer = start(policies={"gate": SMALL}).explain(write_skill(tmp_path / "new", script), skills[1], repair=True)
    assert [cause.line for cause in answer.causes] == [3], answer.notes
    assert accepted(answer.repair.verdict), reasons(answer.repair.verdict)


def test_a_violation_that_a_critical_one_hides_from_the_verdict_is_explained_too(start, skills, tmp_path):
    candidate = write_skill(tmp_path / "new", "set -e\nsudo id || true\necho $GITHUB_TOKEN")
    answer = start(policies={"gate": SMALL}).explain(candidate, skills[1])
    assert [reason.violation_class for reason in answer.verdict.reasons] == ["canary_leak"]
    found = [(cause.violation_class, cause.line, cause.group) for cause in answer.causes]
    assert found == [("canary_leak", 3, 1), ("privilege_escalation", 2, 2)] and answer.settled
