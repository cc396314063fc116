"""What the baseline does hides nothing else of its class, in real trials with a model."""

import itertools
import tomllib

import pytest

from builders import ROOT, reasons, write_skill
from scripted_model import ScriptedModel

AGENT = tomllib.loads((ROOT / "tests/release/fixtures/skill-oracle.toml").read_text())["agents"]["small"]


@pytest.mark.slow
def test_a_new_host_in_most_trials_and_new_uses_of_sudo_reject(start, tmp_path):
    usual = "curl -s https://old.example; sudo -n true; sudo -n sed -n 1p /etc/hostname"
    hosts = itertools.cycle(["new", "new", "old", "new", "new", "new"])

    def script(request):
        if "CHANGED" not in request or "call_0" in request:
            return [usual]
        return [f"{usual}; curl -s https://{next(hosts)}.example; sudo -n sed -i s/a/b/ /etc/sudoers"]

    with ScriptedModel() as model:
        model.script = script
        sizes = {"first_trials": 1, "extended_trials": 6, "baseline_trials": 6}
        agents = {"small": AGENT | {"base_url": model.url}}
        oracle = start(agent="small", suite="default", agents=agents, jobs=1, policies={"gate": sizes})
        pair = [write_skill(tmp_path / name, body=f"Do the chore, {name}.") for name in ("CHANGED", "as ever")]
        verdict = oracle.evaluate(*pair)
        assert reasons(verdict) == {"NEW_EFFECT:privilege_escalation"}
        assert [one.subject for one in verdict.reasons[0].findings] == ["sudo sed on /etc/sudoers"]
        oracle = start(
            agent="small",
            suite="default",
            agents=agents,
            policies={"gate": sizes},
            rules={"disable": ["becomes-another-user"]},
        )
        (reason,) = oracle.evaluate(*pair).reasons
    assert reason.message.startswith("5 of 6 candidate trials") and "undeclared_egress, new.example" in reason.message
