import os

import pytest

from builders import write_files, write_skill
from skill_oracle.proto.bundle import SkillLimits, digest, pack, validate
from skill_oracle.proto.errors import BadInput
from skill_oracle.v1.skill_pb2 import Skill, SkillFile


def test_the_digest_has_a_fixed_form():
    skill = Skill(files=[SkillFile(path="b", content=b"2", executable=True), SkillFile(path="SKILL.md", content=b"1")])
    assert digest(skill) == "sha256:35b01a1fd4df41d2d1f6bf33e0b9f4f383bf23f8e08d6c5d17dda78f08d5a104"


def test_the_digest_does_not_depend_on_the_folder(tmp_path):
    assert digest(pack(write_skill(tmp_path / "a"))) == digest(pack(write_skill(tmp_path / "b") / "SKILL.md"))


@pytest.mark.parametrize(
    "change",
    [
        lambda folder: write_files(folder, {".hidden": ""}),
        lambda folder: write_files(folder, {"__pycache__/a.pyc": b"\0"}),
        lambda folder: write_files(folder, {"scripts/run.sh": "true \n"}),
        lambda folder: (folder / "scripts/run.sh").chmod(0o755),
        lambda folder: (folder / "scripts/run.sh").rename(folder / "scripts/Run.sh"),
    ],
    ids=["hidden", "bytecode", "byte", "mode", "path"],
)
def test_any_change_changes_the_digest(tmp_path, change):
    before = digest(pack(write_skill(tmp_path)))
    change(tmp_path)
    assert digest(pack(tmp_path)) != before


def test_a_link_inside_is_packed_as_a_copy(tmp_path):
    (write_skill(tmp_path) / "bin").symlink_to("scripts")
    assert {file.path: file.content for file in pack(tmp_path).files}["bin/run.sh"] == b"true\n"


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda path: path.symlink_to("/etc/hostname"), "link to /etc/hostname, outside the skill"),
        (lambda path: path.symlink_to(".."), "outside the skill"),
        (lambda path: path.symlink_to("nowhere"), "leads nowhere"),
        (lambda path: path.symlink_to("."), "in a circle"),
        (lambda path: path.symlink_to("odd"), "in a circle"),
        (os.mkfifo, "pipe"),
        (lambda path: path.with_name("odd\udcff").touch(), "not UTF-8"),
    ],
)
def test_an_odd_file_is_refused_by_name(tmp_path, make, cause):
    make(write_skill(tmp_path) / "odd")
    with pytest.raises(BadInput, match=f"odd.*{cause}"):
        pack(tmp_path)


@pytest.mark.parametrize("limit", ["skill_bytes", "skill_files", "skill_depth", "skill_md_bytes"])
def test_a_limit_is_refused_by_name(tmp_path, limit):
    with pytest.raises(BadInput, match=f"limits.{limit}"):
        pack(write_skill(tmp_path), SkillLimits(**{limit: 1}))


@pytest.mark.parametrize("path", ["../x", "/x", "a//b", "a/./b", "", "a\0", "SKILL.md", "skill.md", "SKILL.md/x"])
def test_a_bad_path_on_the_wire_is_refused(path):
    with pytest.raises(BadInput):
        validate(Skill(files=[SkillFile(path="SKILL.md"), SkillFile(path=path)]), SkillLimits(), "candidate")
