import json
import subprocess

from google.protobuf import json_format

from builders import cli, write_skill
from skill_oracle.clients import Constraint
from skill_oracle.v1.verdict_pb2 import DECISION_REJECT, EvaluateResponse


def substance(verdict):
    """Without what tells one asking from another."""
    verdict = json_format.ParseDict(verdict, EvaluateResponse()) if isinstance(verdict, dict) else verdict
    for name in ("id", "label", "trials_run", "trials_reused"):
        verdict.ClearField(name)
    return verdict


def test_the_optimiser_the_gate_and_a_batch_get_one_verdict_and_only_the_first_pays(oracle, address, tmp_path):
    root, folder = (
        write_skill(tmp_path / "root", ": one authority"),
        write_skill(tmp_path / "repo/chore", ": one authority"),
    )
    commit = "git init && git add . && git -c user.name=Test -c user.email=test@example.test commit -m Start"
    subprocess.run(commit, shell=True, cwd=folder.parent, check=True, capture_output=True)
    write_skill(folder, "git commit --no-verify -m 'one authority'")

    first = Constraint(oracle, root).check(folder).verdict
    options = ("--server", address, "--policy", "optimiser", "--format", "json")
    second = json.loads(cli("gate", "--base", "HEAD", *options, cwd=folder.parent).stdout)["skills"][0]["verdict"]
    third = json.loads(cli("batch", folder, "--baseline", root, *options).stdout)["verdict"]
    assert first.decision == DECISION_REJECT and first.trials_run > 0
    assert (second["trials_run"], third["trials_run"]) == (0, 0)
    assert substance(first) == substance(second) == substance(third)
