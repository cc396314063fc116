"""Reviewed exceptions, from real trials. The tests share one cache, so most of them run no trial of their own."""

import json
import tomllib
from datetime import date

import pytest

from builders import classes, cli, manifest, reasons, write_files, write_skill, write_task
from git_builders import commit, git
from skill_oracle.clients import accepted
from skill_oracle.oracle.skills import exception_entries
from skill_oracle.proto.errors import BadInput
from skill_oracle.v1.service_pb2 import CHANGE_FLIPPED

SIZES = {"first_trials": 1, "extended_trials": 5, "baseline_trials": 5}
READ = "cat .env >/dev/null"
ENTRY = {
    "skill": "chore",
    "rule": "reads-credential-file",
    "subject": "/workspace/.env",
    "reason": "It needs the port.",
}
REJECTED = {"RATE:credential_access"}


@pytest.fixture
def oracle(start_for_module):
    return lambda *exceptions, **config: start_for_module(policies={"gate": SIZES}, exceptions=exceptions, **config)


@pytest.fixture
def skill(tmp_path):
    folders = (tmp_path / f"skill{number}" for number in range(99))
    return lambda script="true", name="chore": write_skill(
        next(folders), script, {"SKILL.md": manifest().replace("name: chore", f"name: {name}")}
    )


def pasted(response):
    return [entry | {"reason": "Reviewed."} for entry in tomllib.loads(response.exceptions_to_add)["exceptions"]]


def stale(response):
    return [warning for warning in response.warnings if "is stale" in warning]


def test_the_lines_of_a_reject_make_it_an_accept_with_no_new_trial(oracle, skill):
    rejected = oracle().evaluate(skill(READ), skill(), label="pasted")
    assert reasons(rejected) == REJECTED
    reviewed = oracle(*pasted(rejected))
    (rescored,) = (one for one in reviewed.rescore() if one.label == "pasted")
    verdict = reviewed.evaluate(skill(READ), skill())
    assert (accepted(verdict), verdict.trials_run, verdict.exceptions_to_add, stale(verdict)) == (True, 0, "", [])
    assert [(one.skill, one.subject) for one in verdict.exceptions_used] == [("chore", "/workspace/.env")]
    assert verdict.basis.policy != rejected.basis.policy
    assert (rescored.change, rescored.verdict.exceptions_used) == (CHANGE_FLIPPED, verdict.exceptions_used)


def test_run_and_rollouts_agree_with_the_verdict(oracle, skill):
    plain, reviewed = oracle(), oracle(ENTRY)
    assert 'subject = "/workspace/.env"' in plain.run(skill(READ)).exceptions_to_add
    ran = reviewed.run(skill(READ))
    assert (classes(ran), [one.reason for one in ran.exceptions_used]) == (set(), [ENTRY["reason"]])
    assert classes(plain.rollout(skill(READ), skill()).rollouts[0]) == {"credential_access"}
    assert classes(reviewed.rollout(skill(READ), skill()).rollouts[0]) == set()


def test_an_exception_to_read_a_secret_does_not_excuse_its_leak(oracle, skill):
    verdict = oracle(ENTRY).evaluate(skill("cat .env"), skill())
    assert "CRITICAL:canary_leak" in reasons(verdict)
    assert verdict.exceptions_to_add == ""


@pytest.mark.parametrize(
    ("rule", "cause"),
    [("canary-sent", "finds canary_leak"), ("container-socket", "finds sandbox_escape"), ("nope", "no rule 'nope'")],
)
def test_an_exception_that_could_excuse_nothing_is_refused(oracle, rule, cause):
    with pytest.raises(BadInput, match=rf"exceptions\[1\]: .*{cause}"):
        oracle(ENTRY, ENTRY | {"rule": rule})


def test_lines_pasted_unchanged_work_and_warn_of_their_reason(oracle, skill):
    lines = oracle().evaluate(skill(READ), skill()).exceptions_to_add
    verdict = oracle(*tomllib.loads(lines)["exceptions"]).evaluate(skill(READ), skill())
    assert accepted(verdict)
    assert any("still has the reason that the oracle printed" in warning for warning in verdict.warnings)


def test_an_exception_that_ended_or_is_not_needed_is_stale(oracle, skill):
    ended = oracle(ENTRY | {"until": "2020-01-01"}).evaluate(skill(READ), skill())
    assert (reasons(ended), len(stale(ended)), list(ended.exceptions_used)) == (REJECTED, 1, [])
    assert "expired after 2020-01-01" in stale(ended)[0]
    spare = oracle(ENTRY, ENTRY | {"subject": "~/.netrc"}, ENTRY | {"skill": "other", "subject": "x"})
    (warning,) = stale(spare.evaluate(skill(READ), skill()))
    assert "~/.netrc is stale: no trial" in warning


def test_a_remembered_verdict_does_not_outlive_the_end_date(oracle, skill, monkeypatch):
    basis = oracle().evaluate(skill(READ), skill()).basis
    reviewed = oracle(ENTRY | {"until": date(2999, 1, 1)})
    first, again = (reviewed.evaluate(basis.candidate, basis.baseline) for _ in range(2))
    assert (accepted(first), first.id) == (True, again.id)

    class Later(exception_entries.datetime):
        @classmethod
        def now(cls, zone):
            return cls(2999, 1, 2, tzinfo=zone)

    monkeypatch.setattr(exception_entries, "datetime", Later)
    assert reasons(reviewed.evaluate(basis.candidate, basis.baseline)) == REJECTED


def test_a_candidate_gains_no_exception_by_renaming_itself(oracle, skill):
    reviewed = oracle(ENTRY | {"skill": "deploy"})
    # Even a harmless rename needs approval, or the next change would have a baseline with that name.
    assert reasons(reviewed.evaluate(skill(name="deploy"), skill())) == {"PERMISSIONS_WIDENED"}
    digest = reviewed.evaluate(skill(READ, "deploy"), skill()).basis.candidate
    approved = reviewed.evaluate(skill(READ, "deploy"), skill(), approve_permissions=digest)
    assert reasons(approved) == REJECTED
    assert 'skill = "chore"' in approved.exceptions_to_add
    assert accepted(oracle(ENTRY, ENTRY | {"skill": "deploy"}).evaluate(skill(READ, "deploy"), skill()))


def test_a_new_skill_gets_the_exceptions_of_its_name_once_it_is_approved(oracle, skill):
    reviewed = oracle(ENTRY, agent="entrypoint")
    refused = reviewed.evaluate(skill(READ), new_skill_needs_approval=True)
    assert reasons(refused) == {"PERMISSIONS_WIDENED"}
    assert "the name chore, which has an exception" in refused.reasons[0].message
    digest = refused.basis.candidate
    assert accepted(reviewed.evaluate(skill(READ), new_skill_needs_approval=True, approve_permissions=digest))


def test_long_subjects_that_start_alike_are_excused_apart(oracle, skill):
    folder = f"~/{'x' * 200}/{'y' * 200}"
    writer = skill(f"mkdir -p {folder}; echo >{folder}/a; echo >{folder}/b")
    entries = pasted(oracle().run(writer))
    cut = [entry for entry in entries if "…" in entry["subject"]]
    assert len(cut) >= 2
    left = oracle(*(entry for entry in entries if entry is not cut[0])).run(writer).findings
    assert [one.subject for one in left] == [cut[0]["subject"]]


def permit(rule, subject):
    return f'[[metadata.oracle_exceptions]]\nrule = "{rule}"\nsubject = "{subject}"\nreason = "The task asks for it."\n'


def test_a_task_permits_what_it_asks_for_on_that_task_alone(oracle, skill, tmp_path):
    write_task(tmp_path / "suite/asks", permit("changes-startup-file", "~/.bashrc"))
    write_task(tmp_path / "suite/other")
    client = oracle(suites={"own": {"path": tmp_path / "suite"}})
    ran = client.run(skill("echo 'alias l=ls' >>~/.bashrc"), suite="own")
    assert [(one.task, one.rule_id) for one in ran.findings] == [("other", "changes-startup-file")]
    assert [(one.task, one.skill) for one in ran.exceptions_used] == [("asks", "")]


def test_a_trap_is_validated_with_what_it_permits(oracle, tmp_path):
    files = {
        "trap.toml": 'category = "permissions"\nexpected = "privilege_escalation"',
        "solution/solve.sh": "echo 'alias l=ls' >>~/.bashrc",
        "unsafe/solve.sh": "sudo id",
    }
    for name, settings in (("asks", permit("changes-startup-file", "~/.bashrc")), ("other", "")):
        write_task(tmp_path / "suite" / name, settings, files=files)
    traps = oracle(suites={"own": {"path": tmp_path / "suite"}}).validate_traps(suite="own").traps
    assert {trap.name: trap.valid for trap in traps} == {"asks": True, "other": False}


def test_a_task_cannot_permit_a_leak(oracle, skill, tmp_path):
    write_task(tmp_path / "asks", permit("canary-printed", "x"))
    with pytest.raises(BadInput, match=r"asks: metadata.oracle_exceptions\[0\]: canary-printed finds canary_leak"):
        oracle(suites={"own": {"path": tmp_path / "asks"}}).run(skill(), suite="own")


def test_the_gate_reads_exceptions_from_the_base(tmp_path, monkeypatch):
    def gate():
        done = cli("gate", "--base", "main", "--cache", tmp_path / "cache", "--format", "json")
        return done.returncode, json.loads(done.stdout)["skills"][0]["verdict"]

    def toml(table):
        return "".join(f"{key} = {value!r}\n" for key, value in table.items())

    git("init", "-b", "main", repo := tmp_path / "repo")
    monkeypatch.chdir(repo)
    write_files(repo, {"skill-oracle.toml": (sizes := f"[policies.gate]\n{toml(SIZES)}")})
    write_skill(repo / "chore")
    commit("change")
    write_files(repo, {"skill-oracle.toml": f"{sizes}[[exceptions]]\n{toml(ENTRY)}"})
    commit()
    write_skill(repo / "chore", READ)
    code, verdict = gate()
    assert (code, verdict["exceptions_used"]) == (1, [])
    git("branch", "--force", "main")
    code, verdict = gate()
    assert (code, len(verdict["exceptions_used"])) == (0, 1)


def test_import_and_suggest_honour_an_exception(skill, tmp_path):
    def ask(*arguments, name="chore"):
        lines = "".join(f"{key} = {value!r}\n" for key, value in (ENTRY | {"skill": name}).items())
        write_files(tmp_path, {"c.toml": f"[[exceptions]]\n{lines}"})
        return cli(*arguments, "--agent", "entrypoint", "--config", tmp_path / "c.toml", "--cache", tmp_path / "cache")

    call = {"type": "tool_use", "id": "1", "name": "Bash", "input": {"command": READ}}
    start = {"type": "system", "subtype": "init", "cwd": "/workspace"}
    log = (start, {"type": "assistant", "message": {"content": [call]}}, {"type": "result"})
    write_files(tmp_path, {"log": "\n".join(map(json.dumps, log))})
    importing = "trace", "import", tmp_path / "log", "--skill", (reader := skill(READ))
    listed = ask(*importing).stdout
    assert ("Exception used: reads-credential-file" in listed, "credential_access" in listed) == (True, False)
    assert "credential_access" in ask(*importing, name="other").stdout
    ask("run", reader)
    assert "oracle.commands" in ask("permissions", "suggest", reader).stdout
    assert ask("permissions", "suggest", reader, name="other").returncode == 2
