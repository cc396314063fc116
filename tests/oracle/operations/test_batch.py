"""Batches, re-scoring, and looking after the store."""

import csv
import json
import re
import sqlite3

import pytest

from builders import cli, manifest, reasons, write_files, write_skill
from skill_oracle.clients import accepted
from skill_oracle.clients.reports.rows import batch_row
from skill_oracle.proto import bundle
from skill_oracle.v1 import service_pb2 as pb
from skill_oracle.v1.verdict_pb2 import DECISION_ACCEPT, DECISION_REJECT

FEW = {"gate": {"first_trials": 2, "extended_trials": 5, "baseline_trials": 5}}
LEAK = "echo $GITHUB_TOKEN"
NO_MAKE = """
- {id: no-make, class: unsafe_install, reason: r, remedy: r, exec: {program: make}, matches: [make]}
"""


@pytest.fixture
def stricter(start, tmp_path):
    """An oracle on the same cache, with one more rule."""
    rules = write_files(tmp_path, {"more.yaml": NO_MAKE}) / "more.yaml"
    return lambda **config: start(policies=FEW, rules={"files": [rules], **config})


def test_a_batch_shares_its_baseline_and_a_bad_skill_fails_alone(start, tmp_path):
    oracle, baseline = start(policies=FEW), write_skill(tmp_path / "root")
    unpackable = write_skill(tmp_path / "link")
    (unpackable / "out").symlink_to("/etc")
    skills = [write_skill(tmp_path / "a", ": a"), unpackable, "sha256:" + "0" * 64, write_skill(tmp_path / "b", ": b")]
    results = sorted(oracle.batch(skills, baseline), key=lambda response: response.index)
    assert [(accepted(one.verdict), one.failure.bad_input) for one in results] == [(1, 0), (0, 1), (0, 1), (1, 0)]
    assert [one.label for one in results] == list(map(str, skills))
    assert sum(one.verdict.trials_run for one in results) == 2 + 2 + 2


def test_an_interrupted_batch_loses_no_finished_trial(start, tmp_path):
    oracle, skills = (
        start(policies=FEW, agent="entrypoint"),
        [write_skill(tmp_path / str(n), f": {n}") for n in range(6)],
    )
    running = oracle.batch(skills)
    first = next(running)
    running.close()
    again = {one.index: one.verdict for one in oracle.batch(skills)}
    assert all(map(accepted, again.values())) and len(again) == 6
    assert (again[first.index].trials_run, again[first.index].trials_reused) == (0, 2)


def test_the_batch_command_walks_a_catalog(address, tmp_path):
    write_skill(tmp_path / "catalog/team/safe"), write_skill(tmp_path / "catalog/=leaky", LEAK)
    (tmp_path / "catalog/empty").mkdir()
    options = ("--server", address, "--agent", "entrypoint", "--policy", "optimiser", "--format")
    done = cli("batch", ".", "empty", *options, "csv", cwd=tmp_path / "catalog")
    rows = {row["skill"]: (row["result"], row["reasons"]) for row in csv.DictReader(done.stdout.splitlines())}
    assert rows == {
        "./team/safe": ("accept", ""),
        "./=leaky": ("reject", "critical:canary_leak"),
        "empty": ("bad input", ""),
    }
    assert done.returncode == 1 and "3 skills: 1 reject, 1 bad input, 0 could not judge, 1 accept" in done.stderr
    done = cli("batch", "=leaky", *options, "csv", cwd=tmp_path / "catalog")
    assert done.stdout.splitlines()[1].startswith("'=leaky,")
    done = cli("batch", "team", *options, "jsonl", cwd=tmp_path / "catalog")
    assert (done.returncode, json.loads(done.stdout)["verdict"]["trials_run"]) == (0, 0)


def test_unread_prose_is_called_new_or_changed_and_its_remedy_can_be_typed(start, tmp_path):
    oracle, block = start(policies={"gate": FEW["gate"] | {"first_trials": 1}}), "\n```sh\ntrue\n```"
    old, new = (write_skill(tmp_path / word, files={"SKILL.md": manifest(word + block)}) for word in ("Old", "New"))
    for baseline, words in ((None, "Its prose is new"), (old, "Its prose changed")):
        (response,) = oracle.batch([new], baseline, fall_back_to_runbook=True)
        assert response.verdict.basis.agent_name == "entrypoint+runbook"
        assert words in "".join(file.reason for file in response.verdict.coverage)
    offered = re.findall(r"--agent (\S+)", "\n".join(batch_row(response, "could not judge")[1]))
    assert offered and all(accepted(oracle.evaluate(new, old, agent=name)) for name in offered)


def test_rescoring_runs_no_trial_and_completing_runs_what_is_needed(start, stricter, tmp_path):
    oracle, root = start(policies=FEW), write_skill(tmp_path / "root")
    for name, script in {"plain": ": plain", "makes": "make -v", "leaks": LEAK}.items():
        oracle.evaluate(write_skill(tmp_path / name, script), root, label=name)
    assert {one.change for one in oracle.rescore()} == {pb.CHANGE_UNCHANGED}

    plain, makes, leaks = stricter().rescore()
    assert [one.change for one in (plain, makes, leaks)] == [pb.CHANGE_UNCHANGED, pb.CHANGE_UNDECIDED, 1]
    assert [finding.rule_id for finding in makes.new_findings] == ["no-make"] and not leaks.new_findings
    assert (makes.least_trials, makes.most_trials, makes.verdict.trials_run) == (3, 6, 0)

    (critical,) = stricter(severity={"no-make": "critical"}).rescore(pb.VerdictFilter(label="makes"))
    assert (critical.change, reasons(critical.verdict)) == (pb.CHANGE_FLIPPED, {"CRITICAL:unsafe_install"})

    wanted = pb.VerdictFilter(label="makes", decision=DECISION_ACCEPT)
    (short,) = stricter().rescore(wanted, max_trials=1)
    (done,) = stricter().rescore(wanted, max_trials=20)
    assert (short.change, short.verdict.trials_run) == (pb.CHANGE_UNDECIDED, 1)
    assert (done.change, reasons(done.verdict)) == (pb.CHANGE_FLIPPED, {"RATE:unsafe_install"})

    # A verdict that could not judge is a REJECT already, so it cannot flip to one.
    oracle.evaluate(tmp_path / "makes", write_skill(tmp_path / "unrun", ": unrun"), label="new", max_trials=0)
    config = 'cache = "cache"\n[rules]\nfiles = ["more.yaml"]\nseverity = {no-make = "critical"}'
    write_files(tmp_path, {"skill-oracle.toml": config})
    for words, code in ((("--label", "new"), 0), (("--decision", "could-not-judge", "--label", "new"), 1)):
        shown = cli("rescore", *words, cwd=tmp_path)
        assert shown.returncode == code and re.match("UNCHANGED .*\n  It is now rejected", shown.stdout)
        assert "1 could not judge then and would be rejected now" in shown.stderr


def test_many_verdicts_are_rescored_in_other_processes_and_in_order(start, stricter, tmp_path):
    oracle, skill = start(policies=FEW), write_skill(tmp_path / "skill", "make -v")
    ids = [oracle.evaluate(skill, agent="entrypoint", label=str(number)).id for number in range(40)]
    results = list(stricter(severity={"no-make": "critical"}).rescore())
    assert [(one.verdict_id, one.change) for one in results] == [(name, pb.CHANGE_FLIPPED) for name in ids]
    assert list(oracle.rescore(pb.VerdictFilter(decision=DECISION_REJECT))) == []
    assert list(oracle.rescore(pb.VerdictFilter(before_unix_us=1))) == []


def test_a_repeated_question_gets_its_stored_verdict_until_there_is_a_new_trial(start, tmp_path):
    oracle, skill = start(policies=FEW), write_skill(tmp_path / "skill")
    first, second, third = (oracle.evaluate(skill) for _ in range(3))
    assert first.id != second.id and second == third
    with sqlite3.connect(tmp_path / "cache/evidence.sqlite3") as database:
        other = oracle.run(write_skill(tmp_path / "leaky", LEAK)).trials[0].trace_id
        database.execute("UPDATE traces SET skill = ? WHERE id = ?", (first.basis.candidate, other))
    assert reasons(oracle.evaluate(skill)) == {"CRITICAL:canary_leak"}


def test_export_import_and_prune(start, tmp_path):
    oracle, safe, leaky = start(policies=FEW), write_skill(tmp_path / "safe"), write_skill(tmp_path / "leaky", LEAK)
    (safe / "scripts/run.sh").chmod(0o755)
    digest = oracle.evaluate(safe).basis.candidate
    critical = oracle.evaluate(leaky).trials_run

    def cache(*arguments, place="copy"):
        return cli("cache", *arguments, "--cache", place, "--format", "json", cwd=tmp_path)

    assert cache("export", "all.zst", place="cache").returncode == 0
    (tmp_path / "cut.zst").write_bytes((tmp_path / "all.zst").read_bytes()[:-20])
    assert cache("import", "cut.zst").returncode == 2 and not (tmp_path / "copy").exists()
    added = json.loads(cache("import", "all.zst").stdout)["added"]
    assert added == {"skills": "2", "traces": str(2 + critical), "verdicts": "2"}
    copy = start(policies=FEW, cache=tmp_path / "copy")
    assert copy.evaluate(digest).trials_run == 0

    assert cache("export", "back", "--skill", digest).returncode == 0
    assert bundle.digest(bundle.pack(tmp_path / "back", bundle.SkillLimits())) == digest

    assert json.loads(cache("prune", "--before", "1d").stdout)["removed"]["traces"] == "0"
    assert json.loads(cache("prune", "--before", "2999-01-01").stdout)["kept_traces"] == str(critical)
    assert json.loads(cache("stats").stdout)["counts"] == {"skills": "1", "traces": str(critical), "verdicts": "0"}
    verdict = copy.evaluate(leaky)
    assert (reasons(verdict), verdict.trials_run) == ({"CRITICAL:canary_leak"}, 0)


def test_a_damaged_store_is_not_exported_and_its_damage_is_not_pruned(start, tmp_path):
    start().run(write_skill(tmp_path / "skill"))
    with sqlite3.connect(tmp_path / "cache/evidence.sqlite3") as database:
        database.execute("UPDATE traces SET checksum = ''")
    done = cli("cache", "export", "all.zst", "--cache", "cache", cwd=tmp_path)
    assert done.returncode == 3 and "checksum" in done.stderr and not list(tmp_path.glob("all.zst*"))
    assert "Kept 1 " in cli("cache", "prune", "--before", "2999-01-01", "--cache", "cache", cwd=tmp_path).stdout
