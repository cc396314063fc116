import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

import needs
from builders import ROOT, write_files, write_skill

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


@pytest.mark.parametrize(("base", "code", "words"), [("HEAD", 1, "api.example"), ("lost", 2, "accepted nothing")])
def test_the_gate_step_fails_with_a_summary_and_sarif_only_for_results(tmp_path, address, base, code, words):
    repo = write_skill(tmp_path / "repo/chore", hosts="api.example").parent
    first = "git init && git -c user.name=Test -c user.email=test@example.test commit --allow-empty -m Start"
    subprocess.run(first, shell=True, cwd=repo, check=True, capture_output=True)
    (tmp_path / "skill-oracle-venv").symlink_to(Path(sys.executable).parents[1])
    step = next(step for step in ACTION["runs"]["steps"] if step.get("id") == "gate")
    env = os.environ | dict.fromkeys(step["env"], "") | {"RUNNER_TEMP": str(tmp_path)}
    env |= {"SKILL_ORACLE_BASE": base, "SKILL_ORACLE_SERVER": address, "APPROVED": f"{'a' * 64},\n{'b' * 64}"}
    env |= {"GITHUB_OUTPUT": str(tmp_path / "outputs"), "GITHUB_STEP_SUMMARY": str(tmp_path / "summary")}
    done = subprocess.run(["bash", "-eo", "pipefail", "-c", step["run"]], cwd=repo, env=env, capture_output=True)
    outputs = dict(line.split("=", 1) for line in (tmp_path / "outputs").read_text().splitlines())
    assert (done.returncode, outputs["exit-code"]) == (code, str(code))
    assert words in (tmp_path / "summary").read_text().replace("\\", "")
    assert os.path.isfile(outputs.get("sarif-file", "")) == (b"::error file=chore/" in done.stderr) == (code == 1)
