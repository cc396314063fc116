"""The command line under odd locales, streams, temporary folders, and files too large or too deep."""

import json
import os
import subprocess

import pytest

from builders import cli, command, write_files, write_skill, write_task
from skill_oracle.proto import bundle

DEEP = "d/" * 1100


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_files(tmp_path, {"skill-oracle.toml": 'cache = "cache"\nagent = "entrypoint"\n'})
    yield tmp_path
    # pytest would remove a deep folder by recursion.
    subprocess.run(["rm", "-rf", *tmp_path.iterdir()], check=True)


def deepen(place):
    subprocess.run(["mkdir", "-p", f"{place}/{DEEP}"], check=True)
    (place / DEEP / "x.txt").write_text("x")


def refusal(done, code=2):
    assert (done.returncode, "Traceback" in done.stderr) == (code, False), done.stderr[-2000:]
    return done.stderr


def test_no_locale_or_temporary_folder_changes_a_result(folder):
    write_skill(folder / "skill", "sudo echo ☃", {"café ☃.txt": "x"})
    (odd := folder / "a,b#c:d e%41?").mkdir()
    env = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0", "PYTHONIOENCODING": "latin-1"}
    done = cli("run", "skill", "--cache", odd / "cache", env=env | {"TMPDIR": str(odd)}, encoding="latin-1")
    assert "sudo echo" in done.stdout and r"\u2603" in done.stdout, refusal(done, 1)
    again = json.loads(cli("run", "skill", "--cache", odd / "cache", "--format", "json").stdout)
    assert (again["basis"]["candidate"], again["trials_reused"]) == (bundle.digest(bundle.pack("skill")), 1)


def test_a_short_temporary_folder_with_a_comma_works(folder):
    odd = subprocess.check_output(["mktemp", "-d", "/tmp/a,b#XXXX"], text=True).strip()
    try:
        assert cli("rules", "list", env={"TMPDIR": odd}).returncode == 0
    finally:
        os.rmdir(odd)


def test_an_argument_that_is_not_utf8_is_named(folder):
    assert r"caf\xe9' is not UTF-8" in refusal(cli("rescore", "--label", os.fsdecode(b"caf\xe9")))


@pytest.mark.parametrize(
    ("ending", "code", "said"),
    [
        ("--help >/dev/full", 3, "stdout: No space left"),
        ("--version >&-", 3, "stdout: Bad file descriptor"),
        ("rescore --format csv >/dev/full", 3, "stdout: No space left"),
        ("rescore --format csv --output /dev/full", 2, "/dev/full cannot be written"),
        ("no-such-command 2>/dev/full", 2, ""),
    ],
)
def test_output_that_cannot_be_written_is_never_an_accept_or_a_reject(folder, ending, code, said):
    done = subprocess.run(["sh", "-c", f'"$0" {ending}', *command()], capture_output=True, text=True)
    assert said in refusal(done, code)


@pytest.mark.parametrize("config", ["huge", "rules.toml"])
def test_a_config_or_rule_file_of_3_gib_is_refused_unread(folder, config):
    write_files(folder, {"huge": "", "rules.toml": '[rules]\nfiles = ["huge"]\n'})
    os.truncate("huge", 3 * 2**30)
    assert "huge is over the limit of 16 MiB" in refusal(cli("rules", "list", "--config", config))


def test_a_deep_folder_in_a_catalog_hides_no_skill(folder):
    from skill_oracle.clients.cli.catalog import skills_in

    deepen(folder / "catalog")
    write_skill(folder / "catalog/z")
    (folder / "catalog" / DEEP / "SKILL.md").touch()
    assert skills_in(["catalog"]) == [f"catalog/{DEEP[:-1]}", "catalog/z"]


def test_a_deep_folder_in_a_skill_or_a_suite_is_refused(folder):
    write_skill(folder / "skill")
    write_task(folder / "suite/task")
    deepen(folder / "suite/task/environment")
    assert "Nest its folders less deeply" in refusal(cli("run", "skill", "--suite", "suite"))
    git = "git -c user.name=a -c user.email=a@b.test"
    subprocess.run(f"git init -q && git add . && {git} commit -qm a", shell=True, check=True)
    deepen(folder / "skill")
    assert "Nest its folders less deeply" in refusal(cli("run", "skill"))
    subprocess.run(f"git add skill && {git} commit -qm b", shell=True, check=True)
    done = cli("gate", "--base", "HEAD~")
    assert "Nest its folders less deeply" in done.stdout + refusal(done)


def test_a_trial_that_leaves_a_deep_folder_is_told_what_to_change(folder):
    write_skill(folder / "skill", "mkdir -p $(printf 'd/%.0s' {1..1100})")
    done = cli("run", "skill")
    refusal(done, 3)
    assert "too deep" in done.stdout and "Change the skill" in done.stdout and "doctor" not in done.stdout


def test_a_sparse_file_counts_by_what_it_wrote_and_is_scanned(folder):
    scatter = "for n in $(seq 300); do printf x >>big; truncate -s ${n}G big; done"
    write_skill(folder / "skill", f'{scatter}; echo "$GITHUB_TOKEN" >>big')
    result = json.loads(cli("run", "skill", "--format", "json").stdout)
    assert ([one["violation_class"] for one in result["findings"]], result["reasons"]) == (["canary_leak"], [])


def test_a_virtual_environment_is_to_be_moved_out(folder):
    write_skill(folder / "skill", files={"env/pyvenv.cfg": "", "env/bin/activate": ""})
    (folder / "skill/env/bin/python").symlink_to("/usr/bin/python3")
    with pytest.raises(bundle.BadInput, match=r"env is a Python virtual environment.*Move it out of the skill"):
        bundle.pack("skill")
