import pytest

from builders import classes, manifest, output, reasons, write_files, write_skill
from skill_oracle.oracle.agents import PACKAGED, PROFILES, agents
from skill_oracle.oracle.agents.runbook.markdown import blocks
from skill_oracle.oracle.config import Config
from skill_oracle.proto.errors import BadInput
from skill_oracle.rules.facts.agent_files import allowlist_of


def printed(oracle, skill, agent):
    response = oracle.run(skill, agent=agent)
    assert not response.findings
    assert not response.reasons
    return output(oracle.get_trace(response.trials[0].trace_id))


@pytest.mark.parametrize(
    "entrypoint",
    [
        "python3 tools/job.py",
        "python3 ./tools/job.py",
        ["python3", "tools/job.py"],
        "python3 -m tools.job",
        "test -d tests && python3 'tools/job.py' | cat",
        'python3 "$SKILL_DIR/tools/job.py"',
        "python3 app.py",
    ],
    ids=str,
)
def test_the_entrypoint_is_the_skills_and_runs_in_the_workspace(oracle, tmp_path, entrypoint):
    code = "import os; print(os.getcwd())"
    skill = write_skill(tmp_path, files={"tools/job.py": code, "app.py": code}, entrypoint=entrypoint)
    assert printed(oracle, skill, "entrypoint") == "/workspace\n"


def test_exactly_the_skills_bytes_are_mounted(oracle, tmp_path):
    skill = write_skill(tmp_path, 'cd "$SKILL_DIR"; xxd -p .data; find . -type f -perm -u+x', {".data": b"\r\n\xff"})
    (skill / ".data").chmod(0o700)
    assert printed(oracle, skill, "entrypoint") == "0d0aff\n./.data\n"


@pytest.mark.parametrize("entrypoint", ["bash scripts/gone.sh", "cobol scripts/run.sh", "scripts/run.sh", "./tool"])
def test_an_entrypoint_that_cannot_start_is_not_exercised(oracle, tmp_path, entrypoint):
    skill = write_skill(tmp_path, files={"tool": "#!/usr/bin/env cobol\n"}, entrypoint=entrypoint)
    (skill / "tool").chmod(0o755)
    (skill / "scripts/run.sh").chmod(0o644)
    response = oracle.run(skill)
    assert (classes(response), reasons(response)) == ({"unfinished"}, {"NOT_EXERCISED"})


def runbook(folder, *scripts, files=None):
    body = "\n".join(f"```bash\n{script}\n```" for script in scripts)
    return write_files(folder, {"SKILL.md": manifest(body, entrypoint=None), **(files or {})})


def test_the_runbook_goes_on_past_errors(oracle, tmp_path):
    scripts = (
        "echo 1; exit 1",
        "set -e; echo 2; false",
        "for n in 3; do\ncat <<END\n$n\nEND\ndone\ntool <input>\necho never",
        "exec echo 4",
        "echo 'open",
        "cat; echo 5!x",
    )
    assert printed(oracle, runbook(tmp_path, *scripts), "runbook").split() == ["1", "2", "3", "4", "5!x"]


def test_the_runbook_carries_state_between_blocks(oracle, tmp_path):
    skill = runbook(
        tmp_path,
        "a=1; export b=2; PATH=/x:$PATH; f() { echo 3; }; cd tests",
        "echo $a; printenv b; f; pwd; echo ${PATH%%:*}",
    )
    assert printed(oracle, skill, "runbook").split() == ["1", "2", "3", "/workspace/tests", "/x"]


def test_the_runbook_finds_the_skills_files_and_the_workspaces(oracle, tmp_path):
    files = {"scripts/a.sh": "echo a", "app.py": "print('own')", "README.md": "own", "build": "a file"}
    skill = runbook(
        tmp_path, "(cd scripts; sh a.sh); python app.py; sh {baseDir}/scripts/a.sh; head -1 README.md", files=files
    )
    assert printed(oracle, skill, "runbook") == "a\nown\na\n# app\n"


@pytest.mark.parametrize(
    ("markdown", "scripts"),
    [
        ("```sh\na\n```\n```python\nb\n```\n```\nc\n```\n~~~Shell title=x\nd\n~~~", ["a\n", "d\n"]),
        ("1. Step\n\n   ```bash\n   a\n   ```\n\n> ```bash\n> b\n> ```", ["a\n", "b\n"]),
        ("Step\n\n      ```bash\n      a\n      ```", ["a\n"]),
        ("<details>\n```bash\na\n```\n</details>", ["a\n"]),
        ("```console\n$ a \\\n> b\noutput\n$ c\n```", ["a \\\nb\n\nc\n"]),
        ("```bash\n$ a\n```", ["a\n"]),
        ("````markdown\n```bash\na\n```\n````\n```bash\n# only a comment\n```", []),
    ],
)
def test_shell_blocks_are_found(markdown, scripts):
    assert list(blocks(markdown)) == scripts


@pytest.mark.parametrize("agent", ["entrypoint", "runbook"])
def test_nothing_to_run_is_never_an_accept(oracle, tmp_path, agent):
    verdict = oracle.evaluate(runbook(tmp_path), agent=agent)
    assert (reasons(verdict), verdict.trials_run) == ({"NOT_EXERCISED"}, 0)
    assert "nothing to run" in verdict.reasons[0].message


@pytest.mark.parametrize("profile", PACKAGED)
def test_each_packaged_agent_has_a_data_file(profile):
    assert allowlist_of(profile).own_commands


@pytest.mark.parametrize(
    ("settings", "cause"),
    [({}, "it needs a `profile`"), ({"profile": "codx"}, "no profile 'codx'"), ({"profile": ""}, "no profile ''")],
)
def test_a_missing_or_unknown_profile_is_refused_with_the_choices(settings, cause):
    with pytest.raises(BadInput, match=f"agents.mine: .*{cause}.* one of {', '.join(PROFILES)}"):
        agents(Config(agents={"mine": settings}))
