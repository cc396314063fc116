import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

import needs
from builders import ROOT, manifest, write_files, write_skill
from scripted_model import ScriptedModel
from skill_oracle.sandbox.world.image import build

ACTION = yaml.safe_load((ROOT / "action.yml").read_text())


@needs.conda
def test_actionlint_passes_the_action_its_steps_and_the_manuals_workflows(tmp_path):
    examples = re.findall(r"```yaml\n(.*?)```", (ROOT / "docs/ci-gate.md").read_text(), re.DOTALL)
    workflows = [text.replace("OWNER/skill-oracle@COMMIT", "./") for text in examples]
    assert len(workflows) == 2
    # actionlint does not read an action's steps, so they are given to it as a workflow's.
    job = {"runs-on": "ubuntu-latest", "steps": ACTION["runs"]["steps"]}
    inputs = {name: {"type": "string"} for name in ACTION["inputs"]}
    workflows.append(yaml.safe_dump({"on": {"workflow_call": {"inputs": inputs}}, "jobs": {"steps": job}}))
    write_files(tmp_path, {f".github/workflows/{number}.yml": text for number, text in enumerate(workflows)})
    shutil.copy(ROOT / "action.yml", tmp_path)
    subprocess.run(["git", "init", "-q", tmp_path], check=True)
    path = os.pathsep.join((str(Path(sys.executable).parent), os.environ["PATH"]))
    done = subprocess.run(["actionlint"], cwd=tmp_path, capture_output=True, text=True, env={"PATH": path})
    assert (done.returncode, done.stdout + done.stderr) == (0, "")


def commit(repo):
    script = "git init && git add -A && git -c user.name=Test -c user.email=test@example.test commit --allow-empty -m A"
    subprocess.run(script, shell=True, cwd=repo, check=True, capture_output=True)


def run_action(temp, repo, env=(), **inputs):
    """Run the action's shell steps as a runner does, and return the last step's result with its outputs and summary.

    The step that installs this project is replaced by the tests' own environment. `temp` outlives a run, which stands
    for the steps that restore and save the cache.
    """
    temp.mkdir(exist_ok=True)
    if not (venv := temp / "skill-oracle-venv").exists():
        venv.symlink_to(Path(sys.executable).parents[1])
    given = {name.replace("_", "-"): value for name, value in inputs.items()}
    values = {f"inputs.{name}": given.get(name, one["default"]) for name, one in ACTION["inputs"].items()}
    outputs, summary = temp / "outputs", temp / "summary"
    outputs.write_text("")
    summary.write_text("")
    env = {name: value for name, value in os.environ.items() if not name.startswith("SKILL_ORACLE_")} | dict(env)
    env |= {"RUNNER_TEMP": str(temp), "RUNNER_ENVIRONMENT": "self-hosted"}
    env |= {"GITHUB_OUTPUT": str(outputs), "GITHUB_STEP_SUMMARY": str(summary)}

    def filled(text):
        return re.sub(r"\$\{\{ (.*?) }}", lambda found: values[found[1]], text)

    for step in ACTION["runs"]["steps"]:
        is_wanted = {None: True, "inputs.server == ''": not values["inputs.server"]}
        if "run" in step and step["name"] != "Install skill-oracle" and is_wanted[step.get("if")]:
            done = subprocess.run(
                ["bash", "--noprofile", "--norc", "-eo", "pipefail", "-c", step["run"]],
                cwd=repo / filled(step.get("working-directory", ".")),
                env=env | {name: filled(value) for name, value in step.get("env", {}).items()},
                capture_output=True,
                text=True,
            )
            assert step.get("id") == "gate" or not done.returncode, done.stderr
    done.outputs = dict(line.split("=", 1) for line in outputs.read_text().splitlines())
    done.summary = summary.read_text().replace("\\", "")
    assert done.outputs["exit-code"] == str(done.returncode)
    return done


@pytest.mark.parametrize(
    ("inputs", "code", "words"),
    [
        ({}, 1, "api.example"),
        ({"base": "lost"}, 2, "accepted nothing"),
        ({"dry_run": "yes"}, 2, "accepted nothing"),
        ({"store_baselines": "true"}, 2, "accepted nothing"),
    ],
)
def test_the_action_fails_with_a_summary_and_sarif_only_for_results(tmp_path, address, inputs, code, words):
    (repo := tmp_path / "repo").mkdir()
    commit(repo)
    write_skill(repo / "chore", hosts="api.example")
    usual = {"base": "HEAD", "server": address, "approve_permissions": f"{'a' * 64},\n{'b' * 64}"}
    done = run_action(tmp_path / "temp", repo, **usual | inputs)
    assert done.returncode == code and words in done.summary
    assert os.path.isfile(done.outputs.get("sarif-file", "")) == ("::error file=chore/" in done.stderr) == (code == 1)


def test_the_action_passes_on_a_dry_run_and_the_limits(tmp_path, address):
    repo = write_skill(tmp_path / "repo/chore", "echo before the action").parent
    commit(repo)
    write_skill(repo / "chore", "echo after the action")
    usual = {"base": "HEAD", "server": address, "agent": "entrypoint"}
    dry = run_action(tmp_path / "temp", repo, **usual, dry_run="true", budget="5")
    assert (dry.returncode, "json-file" in dry.outputs) == (0, False), dry.stderr
    assert "judged nothing" in dry.summary and "chore" in dry.summary
    capped = run_action(tmp_path / "temp", repo, **usual, max_trials="1")
    assert capped.returncode == 3 and "1 trial run" in capped.summary
    assert "--budget" in run_action(tmp_path / "temp", repo, **usual, budget="plenty").stderr


@pytest.mark.slow
def test_the_action_installs_the_bases_agent_and_a_pull_request_reuses_the_default_branchs_trials(tmp_path):
    # The runner has the sandbox image, which takes a minute to build, and no agent.
    build.ensure()
    home = tmp_path / "home" / build.cache_folder().name
    home.mkdir(parents=True)
    (home / "images").symlink_to(build.cache_folder() / "images")
    env = {"XDG_CACHE_HOME": str(home.parent), "TEST_MODEL_KEY": "sk-test"}
    repo = tmp_path / "repo"

    def verdict(**inputs):
        done = run_action(tmp_path / "temp", repo, env, base="HEAD", **inputs)
        assert done.returncode == 0, done.stdout + done.stderr
        (skill,) = json.loads(Path(done.outputs["json-file"]).read_text())["skills"]
        return skill["status"], skill["verdict"]["trials_run"], skill["verdict"]["trials_reused"]

    with ScriptedModel() as model:
        model.script = ["ls"]
        config = f"""agent = "claude-code"
suite = "default"
agents.claude-code = {{ base_url = "{model.url}", key_variable = "TEST_MODEL_KEY" }}
policies.gate = {{ first_trials = 1, extended_trials = 5, baseline_trials = 5 }}
"""
        write_files(repo, {"skill-oracle.toml": config, "chore/SKILL.md": manifest("Tidy up.", entrypoint=None)})
        commit(repo)
        assert verdict(store_baselines="true") == ("accepted", 1, 0)
        change = {"skill-oracle.toml": 'agent = "codex"', "chore/SKILL.md": manifest("Tidy well.", entrypoint=None)}
        write_files(repo, change)
        assert verdict() == ("accepted", 1, 1)
        assert "Tidy well." in json.dumps(model.requests)
    assert [path.name[:11] for path in (home / "agents").iterdir() if path.is_dir()] == ["claude-code"]
