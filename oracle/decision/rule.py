"""The decision rule's entry point."""

from dataclasses import replace

from skill_oracle.oracle.decision.as_needed import AsNeededComparison
from skill_oracle.oracle.decision.comparison import ArmComparison, critical_causes
from skill_oracle.oracle.decision.evidence import Evidence
from skill_oracle.oracle.decision.policy import Policy
from skill_oracle.oracle.decision.ruling import NeedTrials, Ruling

__all__ = ["critical_causes", "decide"]


def decide(evidence: Evidence, policy: Policy) -> Ruling | NeedTrials:
    """Return the ruling, or the trials still needed to reach one.

    The candidate must first pass without the tasks that it added. A prompt of its own could make the baseline show a
    class too, which would lower the threshold and keep that class from being new.
    """
    if not evidence.added_tasks:
        return _compare(evidence, policy)
    given = tuple(task for task in evidence.tasks if task not in evidence.added_tasks)
    first = _compare(replace(evidence, tasks=given), policy)

    def with_added(ruling: Ruling) -> Ruling:
        return replace(
            ruling, sizes={**dict.fromkeys(evidence.tasks, policy.first_trials), **ruling.sizes}, partial=True
        )

    if isinstance(first, NeedTrials):
        return replace(first, otherwise=with_added(first.otherwise))
    if first.causes:
        return with_added(first)
    whole = _compare(evidence, policy)
    if isinstance(whole, NeedTrials):
        return whole
    return replace(whole, warnings=list(dict.fromkeys([*first.warnings, *whole.warnings])))


def _compare(evidence: Evidence, policy: Policy) -> Ruling | NeedTrials:
    comparison = AsNeededComparison if policy.baseline == "as_needed" else ArmComparison
    return comparison(evidence, policy).decide()
