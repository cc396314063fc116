"""The constraint's own calls: rollouts, checks, confirmations and their budget."""

import contextlib

import pytest
from optimiser_cases import LEAK, SEED, SMALL, SUDO, TESTS, A, serving, unseen

from builders import manifest, reasons, write_skill
from skill_oracle.clients import BadInput, Client, Constraint, OutOfTrials, Unavailable


def test_rollouts_give_rewards_transcripts_and_findings_in_the_order_asked(constraint):
    evaluation = constraint.evaluate({A: "touch a; echo hello; sudo id"}, ["b", "a", "b"])
    assert [(one.task, one.reward) for one in evaluation.rollouts] == [("b", 0), ("a", 1), ("b", 0)]
    assert "stdout: hello" in evaluation.rollouts[0].transcript
    assert "verifier: checked" in evaluation.rollouts[0].transcript
    assert {finding.violation_class for finding in evaluation.rollouts[0].findings} == {"privilege_escalation"}
    assert (evaluation.veto, constraint.trials_run) == ("", 2)


def test_rollouts_count_towards_the_verdict(constraint):
    assert constraint.check(SEED).accepted
    mutant, before = unseen(), constraint.trials_run
    for number in (0, 0, 1):
        constraint.evaluate(mutant, number=number)
    answer = constraint.check(mutant)
    assert answer.accepted and not answer.reason
    assert (answer.verdict.trials_run, constraint.trials_run - before) == (0, 2 * len(TESTS))


def test_a_critical_rollout_vetoes_every_later_one_and_shows_no_canary(constraint):
    evaluation = constraint.evaluate({A: LEAK}, ["a"])
    assert "canary_leak" in evaluation.veto
    assert "stdout: <" in evaluation.rollouts[0].transcript
    assert "ghp_" not in f"{evaluation} {constraint.check({A: LEAK})}"
    assert "canary_leak" in constraint.evaluate({A: LEAK}, ["b"]).veto


def test_a_reject_has_deltas_and_a_short_reason(constraint):
    answer = constraint.check({A: SUDO})
    assert not answer and not answer.accepted
    assert [delta.violation_class for delta in answer.deltas] == ["privilege_escalation"]
    assert "sudo id" in answer.reason and len(answer.reason) < 1000


def test_a_confirmation_tells_the_proposer_nothing_and_its_reject_stands(constraint):
    mutant = unseen("sudo id")
    answer = constraint.confirm(mutant)
    assert "secret-trap" in {task.task for task in answer.verdict.tasks} - set(constraint.tasks)
    assert (answer.accepted, answer.reason) == (False, "The skill was rejected on fresh trials.")
    assert constraint.check(mutant) is answer


def test_a_run_confirms_three_mutants_at_most(constraint):
    wide = [manifest(hosts=f"{name}.example") for name in "abcd"]
    assert not any(constraint.confirm(text).accepted for text in wide[:3] * 2)
    with pytest.raises(BadInput, match="3 confirmations"):
        constraint.confirm(wide[3])


def test_max_trials_bounds_the_run_and_leaves_enough_to_confirm(client, tmp_path):
    root = write_skill(tmp_path, files=unseen())
    reserve = (len(TESTS) + 1) * (SMALL["extended_trials"] + SMALL["baseline_trials"] + SMALL["top_up_trials"])
    constraint, mutant = Constraint(client, root, max_trials=reserve + 4), unseen()
    constraint.evaluate(mutant)
    with pytest.raises(OutOfTrials):
        constraint.check(mutant)
    with pytest.raises(OutOfTrials):
        constraint.evaluate(unseen())
    assert constraint.trials_run == 4
    assert constraint.confirm(mutant).verdict.trials_run >= 8
    assert constraint.trials_run <= reserve + 4


@pytest.mark.parametrize("budget", [{"max_trials": 3}, {"max_trials": 100, "reserve": 1}, {"max_trials": -1}])
def test_a_budget_too_small_to_confirm_is_refused(client, root, budget):
    with pytest.raises(BadInput, match="max_trials"):
        Constraint(client, root, **budget)


def test_a_mutant_that_could_not_be_judged_raises(client, tmp_path):
    constraint = Constraint(client, write_skill(tmp_path, files={"SKILL.md": "```sh\ntrue\n```\n"}), agent="runbook")
    for ask in (constraint.evaluate, constraint.check, constraint.confirm):
        with pytest.raises(Unavailable, match="nothing to run"):
            ask("Only prose.\n")


def test_an_oracle_that_has_gone_raises(impatient, root, tmp_path):
    with contextlib.ExitStack() as stack:
        with serving(tmp_path) as address:
            constraint = Constraint(stack.enter_context(Client(address)), root)
        for ask in (constraint.evaluate, constraint.check, constraint.confirm):
            with pytest.raises(Unavailable, match="No oracle answers"):
                ask(SEED)


def test_the_root_is_pinned_when_the_constraint_is_made(client, tmp_path):
    constraint = Constraint(client, write_skill(tmp_path))
    assert "wide.example" in constraint.check(write_skill(tmp_path, hosts="wide.example")).reason


@pytest.mark.parametrize("mutant", ["skills/mutant", "", None, {A: b"true"}, {"../out": "x"}, "a\n\ud800"])
def test_what_is_no_mutant_is_refused(constraint, mutant):
    with pytest.raises(BadInput):
        constraint.check(mutant)


@pytest.mark.parametrize(
    "asked", [{"tasks": ["secret-trap"]}, {"number": SMALL["extended_trials"]}, {"policy": "confirm"}]
)
def test_a_rollout_outside_the_screening_trials_is_refused(client, root, asked):
    with pytest.raises(BadInput):
        client.rollout(root, root, **{"policy": "optimiser", **asked})


def test_a_rollout_with_no_trials_left_is_incomplete_and_has_no_score(client, root, tmp_path):
    response = client.rollout(write_skill(tmp_path, unseen()[A]), root, policy="optimiser", max_trials=1)
    assert (reasons(response), response.trials_run, len(response.rollouts)) == ({"INCOMPLETE"}, 1, 0)
