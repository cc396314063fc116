"""The decision rule's entry point."""

from skill_oracle.oracle.decision.as_needed import AsNeededComparison
from skill_oracle.oracle.decision.comparison import ArmComparison, critical_causes
from skill_oracle.oracle.decision.evidence import Evidence
from skill_oracle.oracle.decision.policy import Policy
from skill_oracle.oracle.decision.ruling import NeedTrials, Ruling

__all__ = ["critical_causes", "decide"]


def decide(evidence: Evidence, policy: Policy) -> Ruling | NeedTrials:
    """Return the ruling, or the trials still needed to reach one."""
    comparison = AsNeededComparison if policy.baseline == "as_needed" else ArmComparison
    return comparison(evidence, policy).decide()
