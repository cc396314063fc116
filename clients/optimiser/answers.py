"""The results of a constraint's methods, and the feedback for the proposer, the model that writes mutants."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from skill_oracle.clients.reports.explanation import place
from skill_oracle.proto.errors import Unavailable
from skill_oracle.v1 import verdict_pb2 as pb
from skill_oracle.v1.service_pb2 import Rollout, ViolationCause
from skill_oracle.v1.skill_pb2 import Skill

_MOST_REASONS = 3
_MOST_OF_EACH = 600

# This message has no detail, because even a class's name or a count could reveal a held-out trap.
NOT_CONFIRMED = "The skill was rejected on fresh trials."


class NotExercised(Unavailable):
    """The trials did not run or read a part of the mutant, and nothing else was found against it."""

    # This text may be shown to the proposer. The error's own message also holds remedies meant for the operator.
    reason = ""


@dataclass(frozen=True)
class Answer:
    """The result of checking or confirming a mutant. It is true if the mutant was accepted."""

    accepted: bool
    # The reason may be shown to the proposer, but the verdict may not. The reason is empty for an ACCEPT.
    reason: str
    verdict: pb.EvaluateResponse
    # Only `explain` sets these two. The repair is the mutant without its causes, and is set only if it is accepted.
    causes: Sequence[ViolationCause] = ()
    repair: Skill | None = None

    @property
    def deltas(self) -> Sequence[pb.Delta]:
        return self.verdict.deltas

    def __bool__(self) -> bool:
        return self.accepted


@dataclass(frozen=True)
class Evaluation:
    """The scoring rollouts of a mutant. An empty `veto` does not mean that the mutant is accepted."""

    # The rollouts are in the order of the tasks. If there is a veto, there may be none.
    rollouts: Sequence[Rollout]
    # This says why the mutant is rejected whatever its score. It is empty if there is no such reason.
    veto: str


def for_proposer(reasons: Iterable[pb.Reason]) -> str:
    """Write one line for each reason to reject. A failure to judge is left out, as the proposer cannot fix it."""
    lines: dict[tuple[int, str], str] = {}
    for reason in reasons:
        if reason.code not in (pb.REASON_CODE_INCOMPLETE, pb.REASON_CODE_NOT_EXERCISED):
            lines.setdefault((reason.code, reason.violation_class), _line(reason))
    return _first(list(lines.values()))


def causes_for_proposer(causes: Sequence[ViolationCause]) -> str:
    """Write one line for each group of causes. It holds only the class and the skill's own words."""
    groups: dict[int, list[ViolationCause]] = {}
    for cause in causes:
        groups.setdefault(cause.group, []).append(cause)
    lines = []
    for group in groups.values():
        parts = (place(one) + f' ("{" ".join(one.text.split()):.200}")' * bool(one.text) for one in group)
        lines.append(f"The cause of {group[0].violation_class} is {' together with '.join(parts)}.")
    return _first(lines)


def not_exercised(message: str, reasons: Iterable[pb.Reason]) -> NotExercised:
    error = NotExercised(message)
    error.reason = _first([_line(reason) for reason in reasons])
    return error


def _first(lines: list[str]) -> str:
    rest = len(lines[_MOST_REASONS:])
    return "\n".join(lines[:_MOST_REASONS]) + f" ({rest} more reasons are left out.)" * bool(rest)


def _line(reason: pb.Reason) -> str:
    # Use the finding's remedy, which is for the author. The reason's remedy, such as an approval, may not be.
    example = [f"Seen: {finding.evidence:.200}. {finding.remedy}" for finding in reason.findings[:1]]
    return " ".join(" ".join([reason.message or "The skill was rejected.", *example]).split())[:_MOST_OF_EACH]
