"""A ruling and its causes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from fractions import Fraction
from typing import NamedTuple

from skill_oracle.oracle.decision.evidence import Effect, TrialId
from skill_oracle.oracle.decision.exact import Table
from skill_oracle.v1 import verdict_pb2 as pb


class Check(Enum):
    """A way to be rejected other than by the comparison of the two arms. Several checks share one reason code."""

    PERMISSIONS_WIDENED = auto()
    NOT_SCANNED = auto()
    NEW_STATIC_FINDING = auto()
    SCAN_INCOMPLETE = auto()
    NOTHING_TO_RUN = auto()
    INVALID_TRAP = auto()
    UNREADABLE_TRACE = auto()
    DEPENDENCY_UNAVAILABLE = auto()
    NOT_STARTED = auto()
    ALL_UNFINISHED = auto()
    CODE_NOT_RUN = auto()
    PROSE_NOT_READ = auto()
    PROSE_DIFFERS = auto()


class Cause(NamedTuple):
    """One cause of a REJECT, or of a warning."""

    code: pb.ReasonCode.ValueType
    violation_class: str = ""
    # The task is empty if the cause holds for all the tasks taken together.
    task: str = ""
    effects: frozenset[Effect] = frozenset()
    # For NEW_EFFECT, this counts each arm's novel trials among those that ran.
    novel: Table | None = None
    # For NEW_EFFECT, this is set if the cause comes from the test of the rate of novel trials.
    p: Fraction | None = None
    # This marks a warning that the baseline's own trials are novel so often that the rate test has little power.
    too_varied: bool = False
    # The check that failed. It is None if the cause comes from the comparison of the two arms.
    check: Check | None = None
    # The static findings or the traps that failed the check.
    names: tuple[str, ...] = ()
    # For INVALID_TRAP, this is the first problem of the first invalid trap.
    problem: str = ""


@dataclass(frozen=True)
class Ruling:
    """The decision on a candidate. It is an ACCEPT exactly when there is no cause."""

    causes: Sequence[Cause]
    # The threshold of the exact tests. It is 0 if the ruling was reached without trials.
    alpha: Fraction = Fraction(0)
    # The number of candidate trials that count on each task.
    sizes: Mapping[str, int] = field(default_factory=dict)
    # Whether the ruling was reached before all the planned trials had run.
    partial: bool = False
    warnings: Sequence[Cause] = ()
    # If `as_needed` left out baseline trials, this is the number that the full design would have on each task.
    planned_baseline: int = 0


@dataclass(frozen=True)
class NeedTrials:
    """The trials that are still needed before there can be a ruling."""

    stage: str
    # They are in the order to run them. Decide again after each, because a REJECT may have become certain.
    trials: Sequence[TrialId]
    # The ruling that applies if these trials cannot be run.
    otherwise: Ruling
