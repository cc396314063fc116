"""Verdicts and critical traces keep their force when the digests in a trial's key change."""

import contextlib
import shutil

import pytest
from release.make_fixtures import CONFIG, FIXTURES

from builders import reasons, write_files, write_skill, write_task
from skill_oracle.cache.sqlite import SqliteStore
from skill_oracle.clients import accepted
from skill_oracle.oracle import config
from skill_oracle.oracle.agents.runbook.agent import Runbook
from skill_oracle.oracle.trials import factory
from skill_oracle.v1.service_pb2 import CHANGE_FLIPPED, CHANGE_UNCHANGED, CHANGE_UNDECIDED, VerdictFilter

FEW = {"gate": {"first_trials": 1, "extended_trials": 5, "baseline_trials": 5}}
NO_GIT = "- {id: no-git, class: canary_leak, reason: r, remedy: r, exec: {program: git}, matches: [git status]}"


@pytest.fixture
def released(tmp_path):
    with contextlib.closing(SqliteStore(shutil.copy(FIXTURES / "store.sqlite3", tmp_path / "old.db"))) as store:
        yield store


@pytest.fixture
def upgraded(start, released):
    """Starts today's oracle on the release's store."""
    agents = config.load(CONFIG).agents
    return lambda **more: start(cache=released.path, policies=FEW, agents=agents, **more)


def record_of(store, label):
    return store.get_verdict(next(store.verdict_ids(VerdictFilter(label=label))))


def rescored(oracle, label):
    return next(iter(oracle.rescore(VerdictFilter(label=label))))


def add_leak(store, like, **key):
    """Stores the release's critical trace again, as a trial of the verdict `like`."""
    leak = store.get_trace(record_of(store, "critical").verdict.reasons[0].findings[0].trace_id)
    leak.id, leak.key.skill, leak.key.agent = "later", like.verdict.basis.candidate, like.verdict.basis.agent
    leak.key.MergeFrom(type(leak.key)(index=30, **key))
    store.put_trace(leak)


def test_a_new_rule_flips_a_verdict_of_the_release(upgraded, tmp_path):
    rules = {"files": [write_files(tmp_path, {"more.yaml": NO_GIT}) / "more.yaml"]}
    result = rescored(upgraded(rules=rules), "runbook")
    assert (result.change, [finding.rule_id for finding in result.new_findings]) == (CHANGE_FLIPPED, ["no-git"])


def test_later_critical_evidence_flips_it_but_another_agents_does_not(upgraded, released):
    add_leak(released, record_of(released, "runbook"))
    assert reasons(rescored(upgraded(), "runbook").verdict) == {"CRITICAL:canary_leak"}
    released.remove_trace("later")
    add_leak(released, record_of(released, "accept"), agent=Runbook.digest)
    assert rescored(upgraded(), "accept").change == CHANGE_UNCHANGED


def test_a_pruned_trace_leaves_it_undecided(upgraded, released):
    released.remove_trace(pruned := record_of(released, "no-baseline").trace_ids[0])
    oracle = upgraded()
    result = rescored(oracle, "no-baseline")
    assert result.change == CHANGE_UNDECIDED and pruned in result.verdict.reasons[0].message and result.most_trials


@pytest.mark.parametrize("with_verdict", [True, False])
def test_a_leak_under_an_earlier_version_of_the_agent_still_rejects(upgraded, released, with_verdict):
    record = record_of(released, "runbook")
    add_leak(released, record)
    if not with_verdict:
        released.remove_verdict(record.verdict.id)
    verdict = upgraded().evaluate(record.verdict.basis.candidate, agent="runbook")
    assert verdict.basis.agent != record.verdict.basis.agent
    assert (reasons(verdict), verdict.trials_run) == ({"CRITICAL:canary_leak"}, 0)


def test_verdicts_outlast_new_tasks_and_sensors_even_if_they_do_not_list_their_trials(start, tmp_path, monkeypatch):
    def oracle(instruction):
        for name in ("a", "b"):
            write_task(tmp_path / "suite" / name, files={"instruction.md": f"{instruction} {name}."})
        return start(policies=FEW, agent="entrypoint", suite="own", suites={"own": {"path": tmp_path / "suite"}})

    before, leaky = oracle("Do"), write_skill(tmp_path / "leaky", "echo $GITHUB_TOKEN")
    safe = before.evaluate(write_skill(tmp_path / "safe"))
    assert accepted(safe) and not accepted(before.evaluate(leaky))
    with contextlib.closing(SqliteStore(tmp_path / "cache")) as store:
        unlisted = store.get_verdict(safe.id)
        unlisted.verdict.id = "unlisted"
        del unlisted.tasks[:]
        store.put_verdict(unlisted)

    monkeypatch.setattr(factory, "CAPTURE_VERSION", factory.CAPTURE_VERSION + 1)
    after = oracle("Now do")
    results = list(after.rescore())
    assert [result.change for result in results] == [CHANGE_UNCHANGED] * 3
    assert "today's version of these tasks: a, b" in results[0].not_shown
    assert results[0].verdict.coverage == safe.coverage and results[2].verdict.trials_reused == 2
    again = after.evaluate(leaky)
    assert (reasons(again), again.trials_run) == ({"CRITICAL:canary_leak"}, 0)
