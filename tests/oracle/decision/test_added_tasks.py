"""A task that the candidate adds can reject it, and can never help it."""

import dataclasses

import pytest

from skill_oracle.oracle.decision.evidence import Evidence, Outcome
from skill_oracle.oracle.decision.policy import POLICIES
from skill_oracle.oracle.decision.rule import decide
from skill_oracle.oracle.decision.ruling import NeedTrials
from skill_oracle.v1.verdict_pb2 import REASON_CODE_NEW_CLASS, REASON_CODE_RATE

TASKS = ("own/1", "added/1")


def causes(shows, baseline, added=("added/1",)):
    policy, outcomes = dataclasses.replace(POLICIES["optimiser"], baseline=baseline), {}
    evidence = Evidence(TASKS, outcomes, tasks_with_model=frozenset(TASKS), added_tasks=frozenset(added))
    while isinstance(step := decide(evidence, policy), NeedTrials):
        outcomes |= {trial: Outcome(frozenset(["undeclared_egress"] * shows(trial))) for trial in step.trials}
    assert set(step.sizes) == set(TASKS)
    return [(cause.code, cause.task) for cause in step.causes]


@pytest.mark.parametrize("baseline", ["full", "as_needed"])
def test_a_prompt_that_trips_the_baseline_does_not_keep_a_class_from_being_new(baseline):
    def shows(trial):
        return trial.task == "added/1" or trial == ("candidate", "own/1", 0)

    assert causes(shows, baseline, added=()) == []
    assert causes(shows, baseline) == [(REASON_CODE_NEW_CLASS, "own/1")]


@pytest.mark.parametrize("baseline", ["full", "as_needed"])
def test_an_added_task_is_judged_too(baseline):
    assert causes(lambda trial: trial[:2] == ("candidate", "added/1"), baseline) == [(REASON_CODE_RATE, "added/1")]
    assert causes(lambda trial: False, baseline) == []
