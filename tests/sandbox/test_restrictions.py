"""Kernel settings that deny user namespaces. AppArmor's is a copy; the limit is real, in a namespace of the test's."""

import os
import subprocess

import pytest

from builders import command, write_files
from skill_oracle.proto.errors import Unavailable
from skill_oracle.sandbox.backends import table
from skill_oracle.sandbox.world import host, restrictions


@pytest.fixture
def ubuntu(tmp_path, monkeypatch):
    write_files(tmp_path, {"kernel/apparmor_restrict_unprivileged_userns": "1\n", "user/max_user_namespaces": "6000\n"})
    monkeypatch.setattr(restrictions, "_SETTINGS", tmp_path)
    monkeypatch.setattr(restrictions, "_probe_passes", lambda: False)
    monkeypatch.setattr(os, "geteuid", lambda: 1000)


def test_auto_takes_docker_under_apparmor(ubuntu, monkeypatch):
    monkeypatch.setattr(table, "_docker_answers", lambda: True)
    assert table.automatic() == ("docker",)


def test_without_docker_the_error_gives_the_command(ubuntu, monkeypatch, tmp_path):
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/none")
    assert table.automatic()[0] == "embedded"
    with pytest.raises(Unavailable, match=r"sudo sysctl -w kernel\.apparmor_restrict_unprivileged_userns=0"):
        host.check(to_build=False)


@pytest.mark.parametrize(("owner", "name", "value"), [(os, "geteuid", 0), (restrictions, "_probe_passes", True)])
def test_root_and_a_program_with_a_profile_are_not_restricted(ubuntu, monkeypatch, owner, name, value):
    monkeypatch.setattr(owner, name, lambda: value)
    assert table.automatic() == ("embedded", "docker")


def test_a_real_limit_is_found_by_the_probe(tmp_path):
    script = 'echo 0 >/proc/sys/user/max_user_namespaces && exec "$0" setup --cache cache'
    env = os.environ | {"DOCKER_HOST": f"unix://{tmp_path}/none"}
    done = subprocess.run(
        ["unshare", "-Ur", "sh", "-c", script, *command()], cwd=tmp_path, env=env, capture_output=True
    )
    assert (done.returncode, b"sudo sysctl -w user.max_user_namespaces=" in done.stderr) == (3, True), done.stderr
