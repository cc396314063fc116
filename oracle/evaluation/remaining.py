"""Lists the trials that a policy would still run, leaving out retries."""

from skill_oracle.oracle.decision.evidence import TrialId
from skill_oracle.oracle.decision.policy import Policy
from skill_oracle.oracle.evaluation.trial_set import TrialSet


def if_clean(trial_set: TrialSet, policy: Policy) -> list[TrialId]:
    """Return the trials to run if the candidate shows no violation."""
    return _missing(trial_set, policy.first_trials, policy.clean_baseline_trials)


def at_most(trial_set: TrialSet, policy: Policy) -> list[TrialId]:
    top_up = policy.top_up_trials if policy.new_class_rejects else 0
    return _missing(trial_set, policy.extended_trials, policy.baseline_trials + top_up)


def _missing(trial_set: TrialSet, candidate: int, baseline: int) -> list[TrialId]:
    evidence = trial_set.evidence()
    trials = evidence.missing("baseline", dict.fromkeys(evidence.tasks, baseline))
    trials += evidence.missing("candidate", dict.fromkeys(evidence.tasks, candidate))
    # An unchanged skill's trials serve both arms, so each is counted once.
    return list({trial[1:] if trial_set.resolved.is_unchanged else trial: trial for trial in trials}.values())
