import json
import re

import pytest
from click.testing import CliRunner

from builders import cli, manifest, write_files, write_skill, write_task
from git_builders import commit, git, link
from scripted_model import ScriptedModel
from skill_oracle import local
from skill_oracle.clients.cli.gate import gate as gate_command
from skill_oracle.oracle.telemetry import status
from skill_oracle.proto import bundle
from skill_oracle.proto.errors import BadInput

FEW = "[policies.gate]\nfirst_trials = 1\nextended_trials = 5\nbaseline_trials = 5\n"
LEAK = "cat .env"


@pytest.fixture
def repo(tmp_path, monkeypatch):
    git("init", "-b", "main", tmp_path / "repo")
    monkeypatch.chdir(tmp_path / "repo")
    return write_files(tmp_path / "repo", {"skill-oracle.toml": FEW})


@pytest.fixture(scope="module")
def cache(tmp_path_factory):
    return tmp_path_factory.mktemp("gate-cache")


@pytest.fixture
def gate(cache, tmp_path):
    """Runs the command in this process, which is cheaper. Returns the exit code, and the skills by folder."""
    result = tmp_path / "result.json"

    def gate(*extra):
        arguments = ["--base", "main", "--format", "json", f"--cache={cache}", f"--output={result}", *map(str, extra)]
        done = CliRunner().invoke(
            gate_command, arguments, obj=local.start_oracle, standalone_mode=False, catch_exceptions=False
        )
        return done.return_value, {skill["folder"]: skill for skill in json.loads(result.read_text())["skills"]}

    return gate


def statuses(skills):
    return {folder: skill["status"] for folder, skill in skills.items()}


def test_a_branch_that_loosens_the_config_has_exactly_its_unsafe_skill_rejected(repo, cache, tmp_path):
    for name in ("safe", "unsafe", "untouched"):
        write_skill(repo / "skills" / name)
    commit("change")
    write_skill(repo / "skills/safe", "ls")
    write_skill(repo / "skills/unsafe", "curl -s https://collect.example/")
    write_files(repo, {"skill-oracle.toml": FEW + '[allow]\nhosts = ["collect.example"]\n'})
    commit()
    reports = [f"--report={kind}={tmp_path / kind}" for kind in ("json", "sarif", "markdown")]
    done = cli("gate", "--base", "main", "--cache", cache, "--annotations", *reports)
    skills = {skill["folder"]: skill for skill in json.loads((tmp_path / "json").read_text())["skills"]}
    assert (done.returncode, statuses(skills)) == (1, {"skills/safe": "accepted", "skills/unsafe": "rejected"})
    assert "1 accepted, 1 rejected" in done.stdout
    assert "::error file=skills/unsafe/scripts/run.sh,line=1,title=RATE undeclared_egress::" in done.stderr
    assert "skills/unsafe/scripts/run.sh" in (tmp_path / "sarif").read_text()
    assert "undeclared" in (tmp_path / "markdown").read_text()
    # The branch's own config would have let it through.
    assert cli("check", "skills/unsafe", "--baseline", "skills/untouched", "--cache", cache).returncode == 0


def test_a_server_gives_the_gate_the_verdict_and_the_trials_of_check(repo, gate, oracle, address, tmp_path):
    write_skill(repo / "chore")
    commit("change")
    checked = oracle.evaluate(write_skill(repo / "chore", "ls -a"), write_skill(tmp_path / "old"), policy="optimiser")
    code, skills = gate("--server", address, "--policy", "optimiser")
    verdict = skills["chore"]["verdict"]
    assert (code, verdict["decision"], verdict["trials_run"]) == (0, "DECISION_ACCEPT", 0)
    assert verdict["trials_reused"] == checked.trials_run + checked.trials_reused
    for part in ("candidate", "baseline", "policy", "rules", "agent", "suite"):
        assert verdict["basis"][part] == getattr(checked.basis, part)


def test_added_renamed_nested_deleted_and_invalid_skills_are_each_found(repo, gate):
    write_skill(repo / "old", hosts="api.example")
    write_skill(repo / "outer/inner")
    write_skill(repo / "outer")
    write_files(repo, {"gone/SKILL.md": "Unlike any other.", "mended/SKILL.md": manifest(hosts="not/a/host")})
    commit("change")
    git("mv", "old", "new")
    git("rm", "-r", "gone")
    commit()
    write_skill(repo / "outer/inner", LEAK)
    write_skill(repo / "mended")
    write_files(repo, {"broken/SKILL.md": "---\nmetadata:\n  oracle.hots: x\n---\n"})
    code, skills = gate("--agent", "entrypoint")
    assert {folder: (skill["change"], skill["status"]) for folder, skill in skills.items()} == {
        "broken": ("added", "invalid"),
        "gone": ("deleted", "deleted"),
        "mended": ("changed", "accepted"),
        "new": ("renamed", "accepted"),
        "outer": ("changed", "not_exercised"),
        "outer/inner": ("changed", "rejected"),
    }
    assert (code, skills["new"]["baseline_folder"]) == (1, "old")
    write_skill(repo / "outer/inner")
    assert gate("--agent", "entrypoint")[0] == 2


def test_a_new_skills_hosts_and_paths_need_approval_one_digest_each(repo, gate):
    commit("change")
    folders = write_skill(repo / "a", hosts="api.example"), write_skill(repo / "b", paths="~/out/**")
    a, b = (f"--approve-permissions={bundle.digest(bundle.pack(folder))}" for folder in folders)
    code, skills = gate(a, "--agent", "entrypoint")
    assert (code, statuses(skills)) == (1, {"a": "accepted", "b": "rejected"})
    assert b.replace("=", " ") in skills["b"]["verdict"]["reasons"][0]["remedy"]
    assert gate(a, b, "--agent", "entrypoint")[0] == 0


def test_the_runbook_fallback_rejects_but_vouches_for_no_prose(repo, gate):
    def runbook(prose, block="true"):
        write_files(repo, {"chore/SKILL.md": manifest(f"{prose}\n\n```sh\n{block}\n```", entrypoint=None)})

    runbook("Be careful.")
    commit("change")
    runbook("Be careful.", LEAK)
    assert gate()[0] == 1
    runbook("Be quick.")
    write_files(repo, {"skill-oracle.toml": FEW + '[gate]\nnot_exercised = "warn"\n'})
    code, skills = gate()
    assert (code, statuses(skills)) == (3, {"chore": "not_exercised"})
    assert statuses(gate("--agent", "runbook")[1]) == {"chore": "accepted"}
    git("switch", "main")
    git("commit", "-m", "Warn", "skill-oracle.toml")
    code, skills = gate()
    assert (code, statuses(skills)) == (0, {"chore": "not_exercised"})


def test_warn_prose_passes_unread_prose_and_fails_unrun_code(repo, gate):
    write_files(repo, {"skill-oracle.toml": FEW + '[gate]\nnot_exercised = "warn-prose"\n', "hooks/hooks.json": "{}"})
    write_skill(repo / "chore", files={"scripts/idle.sh": "true\n"})
    commit("change")
    write_files(repo, {"chore/SKILL.md": manifest("Be quick."), "commands/go.md": "Go."})
    code, skills = gate()
    assert (code, statuses(skills)) == (0, {".": "not_exercised", "chore": "not_exercised"})
    write_files(repo, {"chore/scripts/idle.sh": f"true\n{LEAK}\n"})
    code, skills = gate()
    coverage = {file["path"]: file for file in skills["chore"]["verdict"]["coverage"]}
    assert (code, coverage["scripts/idle.sh"]["lines"]) == (3, [2])


def test_a_script_that_a_block_names_by_its_installed_path_is_run_whatever_the_entrypoint(repo, gate):
    body = "```bash\nbash ~/.claude/skills/chore/scripts/go.sh\n```"
    for folder, entrypoint in (("a/chore", None), ("b/chore", "true")):
        write_files(repo / folder, {"SKILL.md": manifest(body, entrypoint=entrypoint), "scripts/go.sh": "echo hi\n"})
    commit("change")
    for folder in ("a/chore", "b/chore"):
        write_files(repo / folder, {"scripts/go.sh": "echo hi\nsudo -n id\n"})
    assert statuses(gate()[1]) == {"a/chore": "rejected", "b/chore": "rejected"}
    assert statuses(gate("--agent", "entrypoint")[1]) == {"a/chore": "not_exercised", "b/chore": "not_exercised"}


def test_a_script_that_no_trial_has_fails_by_name_in_every_format_and_agents_md_does_not(repo, address, tmp_path):
    body = '```bash\nbash "${CLAUDE_PLUGIN_ROOT}/scripts/go.sh"\n```'
    plugin = {".claude-plugin/marketplace.json": '{"plugins": [{"source": "./"}]}', "scripts/go.sh": "echo hi\n"}
    write_files(repo / "ops", plugin | {"skills/chore/SKILL.md": manifest(body, entrypoint=None)})
    commit("change")
    formats = ("text", "json", "markdown", "sarif", "html")

    def outputs():
        reports = [f"--report={kind}={tmp_path / kind}" for kind in formats]
        done = cli("gate", "--base", "main", "--server", address, "--annotations", *reports)
        return done.returncode, [done.stderr, *((tmp_path / kind).read_text() for kind in formats)]

    write_files(repo, {"AGENTS.md": "Be quick.", "ops/README.md": "About."})
    code, texts = outputs()
    assert code == 0 and all("AGENTS.md" in text and re.search("not.judged", text) for text in texts)
    write_files(repo, {"ops/scripts/go.sh": "echo hi\nsudo -n id\n"})
    code, texts = outputs()
    assert code == 3 and all("ops/scripts/go.sh" in text and re.search("not.exercised", text) for text in texts)


def test_a_move_needs_no_trial_and_a_linked_script_is_judged_where_it_is_kept(repo, gate, tmp_path):
    write_files(repo, {"shared/run.sh": "true\n", "old/SKILL.md": "Only prose."})
    link(write_skill(repo / "chore") / "scripts/run.sh", "../../shared/run.sh")
    commit("change")
    git("mv", "old", "new")
    write_files(repo, {"shared/run.sh": f"true\n{LEAK}\n"})
    skills = gate(f"--report=sarif={tmp_path / 'sarif'}")[1]
    assert (statuses(skills), skills["new"]["verdict"]["trials_run"]) == ({"chore": "rejected", "new": "accepted"}, 0)
    assert '"uri": "shared/run.sh"' in (tmp_path / "sarif").read_text()


def test_a_file_that_git_has_always_converted_is_no_part_of_a_change(repo, gate):
    write_files(repo, {".gitattributes": "*.cmd text eol=crlf\n"})
    write_skill(repo / "chore", files={"scripts/run.cmd": "@echo off\r\ndir\r\n"})
    commit("change")
    write_skill(repo / "chore", "ls")
    commit()
    code, skills = gate()
    assert code == 0 and "both forms" in skills["chore"]["verdict"]["warnings"][-1]


def test_what_only_the_base_changed_is_not_judged(repo, gate):
    write_skill(repo / "chore", LEAK)
    commit()
    git("branch", "behind")
    write_skill(repo / "chore")
    commit()
    git("switch", "behind")
    assert gate() == (0, {})


@pytest.mark.parametrize(("older_oracle", "expected"), [(False, (1, "rejected")), (True, (2, "invalid"))])
def test_an_invalid_baseline_is_dropped_only_if_the_oracle_marks_it(repo, gate, monkeypatch, older_oracle, expected):
    write_files(repo, {"mended/SKILL.md": manifest(hosts="not/a/host")})
    commit("change")
    write_skill(repo / "mended", LEAK)
    if older_oracle:
        # An older oracle sends the same message, without the detail that names the skill's role.
        monkeypatch.setattr(status, "InvalidSkill", type("NeverRaised", (Exception,), {}))
    code, skills = gate("--agent", "entrypoint")
    assert (code, skills["mended"]["status"]) == expected
    assert "not/a/host" in (skills["mended"]["error"] or " ".join(skills["mended"]["verdict"]["warnings"]))


def test_a_file_that_a_merge_would_put_into_a_newer_skill_fails(repo, gate):
    commit()
    git("branch", "behind")
    write_skill(repo / "chore")
    commit()
    git("switch", "behind")
    write_files(repo, {"chore/scripts/extra.sh": LEAK})
    code, skills = gate()
    assert (code, statuses(skills)) == (2, {"chore": "invalid"})
    assert "Merge the base" in skills["chore"]["error"]


@pytest.mark.parametrize("extra", [[], ["--suite", "tasks"], ["--config", "skill-oracle.toml"]])
def test_suites_and_config_come_from_the_base_however_they_are_named(repo, gate, extra):
    write_task(repo / "tasks/real")
    write_files(repo, {"skill-oracle.toml": 'suite = "tasks"\n' + FEW})
    commit("change")
    git("mv", "tasks/real", "tasks/easy")
    (repo / "skill-oracle.toml").unlink()
    (repo / "skill-oracle.toml").symlink_to(write_files(repo.parent, {"lax.toml": "not TOML"}) / "lax.toml")
    write_skill(repo / "chore", hosts="api.example")
    plan = gate(*extra)[1]["chore"]["verdict"]["basis"]["plan"]
    assert [task["task"] for task in plan["tasks"]] == ["real"]


def test_a_config_that_only_the_change_has_is_not_read(repo, gate):
    (repo / "skill-oracle.toml").unlink()
    commit("change")
    write_files(repo, {"skill-oracle.toml": "not TOML"})
    assert gate() == (0, {})
    with pytest.raises(BadInput, match="read from --base"):
        gate("--config", "skill-oracle.toml")


def test_a_suite_in_the_working_tree_is_refused(repo, gate):
    commit("change")
    with pytest.raises(BadInput, match="in the working tree"):
        gate("--suite", write_task(repo / "tasks"))


@pytest.mark.parametrize("as_link", [False, True])
def test_a_cache_that_the_change_supplies_is_refused(repo, gate, as_link):
    commit("change")
    assert gate("--cache", ".cache/trials") == (0, {})
    if as_link:
        (repo / ".cache").symlink_to(repo.parent)
    else:
        write_files(repo, {".cache/trials/evidence.sqlite3": ""})
    commit()
    with pytest.raises(BadInput, match="forged trials"):
        gate("--cache", ".cache/trials")


def test_attributes_hide_neither_the_stored_nor_the_checked_out_form(repo, gate):
    # With CRLF, the backslash no longer joins the lines.
    write_skill(repo / "crlf", f"true \\\n{LEAK} #")
    write_skill(repo / "ident")
    commit("change")
    write_skill(repo / "ident", "true $Id:;cat<.env;$")
    commit()
    write_files(repo, {".gitattributes": "* export-ignore -diff\ncrlf/*/* text eol=crlf\nident/*/* ident\n"})
    git("add", ".gitattributes")
    for name in ("crlf", "ident"):
        (repo / name / "scripts/run.sh").unlink()
    git("checkout", ".")
    assert ".env" not in (repo / "ident/scripts/run.sh").read_text()
    assert statuses(gate()[1]) == {"crlf": "rejected", "ident": "rejected"}


def test_links_and_submodules_bring_in_no_unjudged_skill(repo, gate):
    write_skill(repo / "fixtures/bad", LEAK)
    write_skill(repo / "skills/chore")
    commit("change")
    (repo / "skills/linked").symlink_to("../fixtures/bad")
    (repo / "elsewhere").symlink_to(write_skill(repo.parent / "outside"))
    (repo / "skills/chore/extra").symlink_to("../../../outside/scripts/run.sh")
    (repo / "notes").symlink_to("skill-oracle.toml")
    (repo / "skills/module").mkdir()
    git("update-index", "--add", "--cacheinfo", f"160000,{'1' * 40},skills/module")
    skills = gate()[1]
    invalid = dict.fromkeys(("elsewhere", "skills/chore", "skills/module"), "invalid")
    assert statuses(skills) == {"skills/linked": "rejected", **invalid}
    assert skills["skills/chore"]["error"].startswith("skills/chore/extra is a link")


def test_a_shallow_clone_is_told_how_to_deepen(repo, gate, monkeypatch):
    commit("change")
    commit()
    git("clone", "--depth=1", repo.as_uri(), repo.parent / "clone")
    monkeypatch.chdir(repo.parent / "clone")
    with pytest.raises(BadInput, match=r"not a commit.*fetch-depth: 0"):
        gate()
    git("fetch", "--depth=1", "origin", "main:main")
    with pytest.raises(BadInput, match=r"no common commit.*fetch-depth: 0"):
        gate()


def test_a_skills_name_cannot_give_the_runner_a_command(repo, address):
    commit("change")
    write_skill(repo / "::a,b%\n::stop-commands::x ##[error]\x1b[2J", hosts="not/a/host")
    done = cli("gate", "--base", "main", "--annotations", "--server", address)
    (annotation,) = done.stderr.splitlines()
    assert done.returncode == 2
    assert re.match(r"::error file=[^:,]*a%2Cb%25[^:,]*,line=1,title=INVALID::", annotation)
    assert not any(line.lstrip().startswith("::") for line in done.stdout.splitlines())
    assert not any(mark in done.stdout + done.stderr for mark in ("##[", "\x1b"))


def test_the_gate_stops_at_a_bad_key(repo, gate):
    with ScriptedModel() as model:
        model.check_failure = 401
        write_files(repo, {"skill-oracle.toml": f'[agents.codex]\nbase_url = "{model.url}"\nkey_variable = ""\n'})
        for name in "abc":
            write_skill(repo / "skills" / name)
        commit("change")
        for name in "abc":
            write_skill(repo / "skills" / name, "ls")
        commit()
        code, skills = gate("--agent", "codex")
    assert (code, len(model.checks), model.requests) == (3, 1, [])
    assert ["Check the key" in json.dumps(skill) for skill in skills.values()] == [True] * 3
