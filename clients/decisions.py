"""Tells from a verdict whether the candidate was accepted, rejected or could not be judged."""

from skill_oracle.v1 import verdict_pb2 as pb

_NO_JUDGEMENT = (pb.REASON_CODE_INCOMPLETE, pb.REASON_CODE_NOT_EXERCISED)


def accepted(verdict: pb.EvaluateResponse) -> bool:
    """Return true only for an ACCEPT. A decision that this release does not know is not an ACCEPT."""
    return verdict.decision == pb.DECISION_ACCEPT


def could_not_judge(verdict: pb.EvaluateResponse) -> bool:
    """Return true if the candidate was not accepted although nothing was found against it."""
    if verdict.decision != pb.DECISION_REJECT:
        return not accepted(verdict)
    return all(reason.code in _NO_JUDGEMENT for reason in verdict.reasons)
