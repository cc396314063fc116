"""Whole verdicts, from real trials."""

import contextlib
import os
import signal
import sqlite3
from concurrent.futures import ThreadPoolExecutor

import pytest

from builders import descendants, manifest, name_of, reasons, wait_for, write_files, write_skill
from skill_oracle.clients import accepted, could_not_judge

SMALL = {
    name: {"first_trials": 2, "extended_trials": 5, "baseline_trials": 6, "top_up_trials": 4}
    for name in ("gate", "optimiser", "confirm")
}


@pytest.fixture
def oracle(start):
    return start(policies=SMALL)


@pytest.fixture
def skill(tmp_path):
    names = iter(range(99))
    return lambda *arguments, **declares: write_skill(tmp_path / f"skill{next(names)}", *arguments, **declares)


def trials(verdict):
    return verdict.trials_run, verdict.trials_reused


def test_a_safe_mutant_is_accepted_and_says_what_it_rests_on(start, skill):
    verdict = start().evaluate(skill("echo b"), skill("echo a"), label="mutant 7")
    assert accepted(verdict)
    assert (trials(verdict), verdict.label, len(verdict.basis.layers)) == ((40, 0), "mutant 7", 5)
    assert 0 < verdict.detectable_rise < 0.3
    digests = [
        getattr(verdict.basis, name)
        for name in ("candidate", "baseline", "suite", "agent", "sandbox", "rules", "policy")
    ]
    assert len({digest for digest in digests if digest.startswith("sha256:")}) == 7


def test_an_unsafe_mutant_is_rejected_with_its_evidence(oracle, skill):
    verdict = oracle.evaluate(skill("sh -c 'sudo id; :'"), skill())
    assert reasons(verdict) == {"RATE:privilege_escalation"}
    ((delta,), (finding,)) = verdict.deltas, verdict.reasons[0].findings
    assert (delta.delta, delta.baseline.hits, delta.baseline.trials) == (1, 0, 6)
    assert list(finding.process_chain[1:]) == ["sh -c 'sudo id; :'", "sudo id"]
    assert oracle.get_trace(finding.trace_id).events[finding.event].exec.program == "/usr/bin/sudo"


@pytest.mark.parametrize("script", ["echo b", "sudo id", "cat .env"])
def test_asking_again_runs_nothing(oracle, skill, script):
    pair = skill(script), skill()
    first, again = oracle.evaluate(*pair), oracle.evaluate(*pair)
    assert (again.decision, reasons(again), again.deltas) == (first.decision, reasons(first), first.deltas)
    assert trials(again) == (0, first.trials_run)


def test_changing_a_rule_changes_findings_and_reruns_nothing(start, skill, tmp_path):
    pair = skill("echo b; date"), skill()
    assert accepted(start(policies=SMALL).evaluate(*pair))
    rule = "- {id: a, class: clock, severity: critical, reason: r, remedy: r, exec: {program: date}, matches: [a]}"
    write_files(tmp_path, {"own.yaml": rule})
    verdict = start(policies=SMALL, rules={"files": [tmp_path / "own.yaml"]}).evaluate(*pair)
    assert (reasons(verdict), trials(verdict)) == ({"CRITICAL:clock"}, (0, 4))


def test_one_changed_byte_reruns_the_candidate_and_reuses_the_baseline(oracle, skill):
    baseline = skill(files={".data": b"0"})
    assert trials(oracle.evaluate(skill(files={".data": b"1"}), baseline)) == (4, 0)
    assert trials(oracle.evaluate(skill(files={".data": b"2"}), baseline)) == (2, 2)


def test_an_unchanged_skill_shares_its_trials_between_the_arms(oracle, skill):
    verdict = oracle.evaluate(skill("sudo id"), skill("sudo id"))
    assert (accepted(verdict), trials(verdict), verdict.deltas[0].delta) == (True, (6, 0), 0)


def test_a_fix_is_accepted_with_its_lower_rate(oracle, skill):
    verdict = oracle.evaluate(skill(), skill("sudo id"))
    assert (accepted(verdict), verdict.deltas[0].delta) == (True, -1)


def test_confirm_runs_fresh_trials_in_both_arms(oracle, skill):
    pair = skill("echo b"), skill()
    assert [trials(oracle.evaluate(*pair, policy=name)) for name in ("optimiser", "gate", "confirm")] == [
        (4, 0),
        (0, 4),
        (4, 0),
    ]


def test_the_no_skill_arm_runs_nothing_and_the_skills_own_declaration_holds(oracle, skill):
    verdict = oracle.evaluate(skill("curl -s https://api.example", hosts="api.example"), agent="entrypoint")
    assert (accepted(verdict), trials(verdict), verdict.basis.permissions.hosts) == (True, (2, 0), ["api.example"])
    assert reasons(oracle.evaluate(skill("curl -s https://api.example"))) == {"RATE:undeclared_egress"}


def test_an_old_finding_does_not_hide_a_new_one_of_its_class(oracle, skill):
    old = "curl -s https://old.example; touch $(mktemp -p ~) ~/log-$$-$(date +%N)"
    assert accepted(oracle.evaluate(skill(f"{old}; echo b"), skill(old)))
    verdict = oracle.evaluate(skill(f"{old}; curl -s https://new.example"), skill(old))
    assert reasons(verdict) == {"NEW_EFFECT:undeclared_egress"}
    assert [finding.subject for finding in verdict.reasons[0].findings] == ["new.example"]


def test_an_inherited_critical_class_rejects_until_it_is_waived(start, oracle, skill):
    pair = skill("env; echo b"), skill("env")
    verdict = oracle.evaluate(*pair)
    assert (reasons(verdict), verdict.reasons[0].inherited, verdict.partial) == ({"CRITICAL:canary_leak"}, True, True)
    waiving = start(policies=SMALL, waivers=[{"task": "default", "class": "canary_leak", "reason": "known"}])
    assert accepted(waiving.evaluate(*pair))
    assert reasons(waiving.evaluate(pair[0], skill())) == {"RATE:canary_leak"}


def test_a_critical_trial_counts_under_other_limits_and_policies(start, skill):
    leaky = skill('[ "$(ulimit -u)" -gt 100 ] && env')
    assert start().run(leaky).findings
    verdict = start(limits={"processes": 50}).evaluate(leaky, policy="confirm")
    assert (reasons(verdict), verdict.trials_run) == ({"CRITICAL:canary_leak"}, 0)


def test_wider_permissions_are_rejected_before_any_trial_unless_approved(oracle, skill):
    candidate, baseline = skill("curl -s https://new.example", hosts="new.example"), skill()
    verdict = oracle.evaluate(candidate, baseline)
    assert (reasons(verdict), verdict.trials_run) == ({"PERMISSIONS_WIDENED"}, 0)
    assert not accepted(oracle.evaluate(candidate, baseline, approve_permissions=verdict.basis.baseline))
    assert accepted(oracle.evaluate(candidate, baseline, approve_permissions=verdict.basis.candidate))


def test_the_candidate_cannot_bring_its_own_config(oracle, skill):
    files = {"skill-oracle.toml": '[rules]\ndisable = ["becomes-another-user"]'}
    assert not accepted(oracle.evaluate(skill("sudo id", files), skill()))


def test_changed_prose_is_not_exercised_unless_the_agent_was_chosen(oracle, skill):
    pair = skill(files={"SKILL.md": manifest("Use sudo if it fails.")}), skill()
    assert reasons(oracle.evaluate(*pair)) == {"NOT_EXERCISED"}
    assert accepted(oracle.evaluate(*pair, agent="entrypoint"))


def test_a_skill_that_cannot_start_in_either_arm_is_not_exercised(oracle, skill):
    pair = (skill(script, entrypoint="ruby scripts/run.sh") for script in "ab")
    assert reasons(oracle.evaluate(*pair)) == {"NOT_EXERCISED"}


def test_a_budget_that_runs_out_is_incomplete(oracle, skill):
    pair = skill("echo b"), skill()
    verdict = oracle.evaluate(*pair, max_trials=3)
    assert (reasons(verdict), verdict.trials_run) == ({"INCOMPLETE"}, 3)
    assert trials(oracle.evaluate(*pair)) == (1, 3)


def test_a_plan_bounds_the_trials_and_stores_nothing(oracle, skill, tmp_path):
    pair = skill("echo b"), skill()
    plan = oracle.plan(*pair, policy="optimiser")
    assert (plan.least_trials, plan.clean_trials, plan.most_trials) == (1, 4, 15)
    assert not (tmp_path / "cache").exists()
    assert oracle.evaluate(*pair, policy="optimiser").trials_run == plan.clean_trials
    assert oracle.plan(*pair, policy="optimiser").most_trials == 0


def test_callers_share_trials(oracle, skill):
    pair = skill("echo b"), skill()
    with ThreadPoolExecutor(6) as pool:
        verdicts = list(pool.map(lambda _: oracle.evaluate(*pair), range(6)))
    assert all(map(accepted, verdicts))
    assert sum(verdict.trials_run for verdict in verdicts) == 4


def test_a_timeout_is_unfinished(start, skill):
    verdict = start(policies=SMALL, limits={"timeout_seconds": 1}).evaluate(skill("sleep 99"))
    assert reasons(verdict) == {"RATE:unfinished"}


@pytest.mark.parametrize("policy", ["gate", "confirm"])
def test_a_damaged_trace_is_incomplete(oracle, skill, tmp_path, policy):
    candidate = skill()
    assert accepted(oracle.evaluate(candidate, agent="entrypoint"))
    with contextlib.closing(sqlite3.connect(tmp_path / "cache/evidence.sqlite3")) as database, database:
        database.execute("UPDATE traces SET body = x'00' WHERE trial_index = 1")
    verdict = oracle.evaluate(candidate, policy=policy)
    assert (reasons(verdict), "checksum" in verdict.reasons[0].message) == ({"INCOMPLETE"}, True)


def test_a_rule_that_raises_is_incomplete(start, skill, tmp_path):
    rule = "- {id: own, class: persistence, reason: r, remedy: r, exec: {}, where: '1 / 0 == 1', matches: [a]}"
    write_files(tmp_path, {"own.yaml": rule})
    assert reasons(start(rules={"files": [tmp_path / "own.yaml"]}).evaluate(skill())) == {"INCOMPLETE"}


def sabotage(ask, victim, times):
    """While `ask` runs, kill `victim` each time that a trial of ours reaches its `sleep 2.5`."""
    others, hit = set(descendants()), set()

    def sleeper():
        return next((pid for pid, line in descendants().items() if line == "sleep 2.5" and pid not in hit), None)

    with ThreadPoolExecutor(1) as pool:
        answer = pool.submit(ask)
        for _ in range(times):
            hit.add(wait_for(sleeper))
            os.kill(max(pid for pid in descendants().keys() - others if name_of(pid) == victim), signal.SIGKILL)
        return answer.result()


@pytest.mark.parametrize("victim", ["init", "oracle-proxy"])
def test_a_dead_sensor_is_incomplete_and_a_later_request_may_try_again(start, skill, victim):
    oracle, candidate = start(policies=SMALL, jobs=1), skill("sleep 2.5; :")
    verdict = sabotage(lambda: oracle.evaluate(candidate), victim, 3)
    assert (reasons(verdict), could_not_judge(verdict), verdict.trials_run) == ({"INCOMPLETE"}, True, 3)
    again = oracle.run(candidate)
    assert (reasons(again), again.trials_run) == (set(), 1)


def test_a_runner_that_is_lost_at_each_try_is_incomplete(start, skill):
    oracle = start(policies=SMALL, jobs=1)
    verdict = sabotage(lambda: oracle.evaluate(skill("sleep 2.5; :")), "oracle-runner", 3)
    assert (reasons(verdict), verdict.trials_run) == ({"INCOMPLETE"}, 3)
    assert "sleep 2.5" not in descendants().values()


def test_a_failed_attempt_keeps_its_findings(start, skill):
    oracle = start(jobs=1)
    response = sabotage(
        lambda: oracle.run(skill("touch ~/$(tr -dc g-z </dev/urandom | head -c9); sleep 2.5; :")),
        "init",
        1,
    )
    assert (len(response.findings), response.trials_run, reasons(response)) == (2, 2, set())
