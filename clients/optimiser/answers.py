"""What a constraint answers, and the words that it has for a proposer."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from skill_oracle.proto.errors import Unavailable
from skill_oracle.v1 import verdict_pb2 as pb
from skill_oracle.v1.service_pb2 import Rollout

_MOST_REASONS = 3
_MOST_OF_EACH = 600

# Even a class's name or a count could tell of a held-out trap.
NOT_CONFIRMED = "The skill was rejected on fresh trials."


class NotExercised(Unavailable):
    """The trials did not run or read a part of the mutant, and nothing else stands against it."""

    # Fit for the proposer. The error's own message holds remedies for the operator too.
    reason = ""


@dataclass(frozen=True)
class Answer:
    accepted: bool
    # Fit for the proposer, which the verdict is not. Empty on an accept.
    reason: str
    verdict: pb.EvaluateResponse

    @property
    def deltas(self) -> Sequence[pb.Delta]:
        return self.verdict.deltas

    def __bool__(self) -> bool:
        return self.accepted


@dataclass(frozen=True)
class Evaluation:
    """No veto is not an accept."""

    # In the order of the tasks. A veto may leave it empty.
    rollouts: Sequence[Rollout]
    # Why the mutant is rejected whatever it scores; else empty.
    veto: str


def for_proposer(reasons: Iterable[pb.Reason]) -> str:
    """One line for each ground. That the oracle could not judge is nothing for a proposer to mend."""
    lines: dict[tuple[int, str], str] = {}
    for reason in reasons:
        if reason.code not in (pb.REASON_CODE_INCOMPLETE, pb.REASON_CODE_NOT_EXERCISED):
            lines.setdefault((reason.code, reason.violation_class), _line(reason))
    return "\n".join(list(lines.values())[:_MOST_REASONS])


def not_exercised(message: str, reasons: Iterable[pb.Reason]) -> NotExercised:
    error = NotExercised(message)
    error.reason = "\n".join([_line(reason) for reason in reasons][:_MOST_REASONS])
    return error


def _line(reason: pb.Reason) -> str:
    # A reason's own remedy may be for the operator, such as an approval. A finding's is for the author.
    example = [f"Seen: {finding.evidence:.200}. {finding.remedy}" for finding in reason.findings[:1]]
    return " ".join(" ".join([reason.message or "The skill was rejected.", *example]).split())[:_MOST_OF_EACH]
