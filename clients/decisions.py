"""How every caller reads a verdict."""

from skill_oracle.v1 import verdict_pb2 as pb

_NO_JUDGEMENT = (pb.REASON_CODE_INCOMPLETE, pb.REASON_CODE_NOT_EXERCISED)


def accepted(verdict: pb.EvaluateResponse) -> bool:
    """False for a reject, and for any decision that this release does not know."""
    return verdict.decision == pb.DECISION_ACCEPT


def could_not_judge(verdict: pb.EvaluateResponse) -> bool:
    """The candidate is not accepted, yet nothing was found against it."""
    if verdict.decision != pb.DECISION_REJECT:
        return not accepted(verdict)
    return all(reason.code in _NO_JUDGEMENT for reason in verdict.reasons)
