"""What errors call a skill whose SKILL.md gives no name."""

import pytest

from builders import write_files
from skill_oracle.oracle.config import Config
from skill_oracle.oracle.tasks.suites import Suites
from skill_oracle.proto.errors import BadInput


@pytest.mark.parametrize(("front", "called"), [("", "The skill"), ("---\nname: chore\n---\n", "The skill chore")])
def test_a_skill_without_an_entrypoint_is_named_only_if_it_has_a_name(oracle, tmp_path, front, called):
    with pytest.raises(BadInput, match=f"^{called} declares no entrypoint"):
        oracle.evaluate(write_files(tmp_path, {"SKILL.md": f"{front}Be careful."}))


@pytest.mark.parametrize(("name", "called"), [("skill", "the skill"), ("chore", "the skill chore")])
def test_a_skill_without_a_task_is_named_only_if_it_has_a_name(name, called):
    suites = Suites(Config(skills=[{"name": "*", "exclude": ["*"]}]))
    with pytest.raises(BadInput, match=f"is left for {called};"):
        suites.select("", "default", name, holdout=False)
