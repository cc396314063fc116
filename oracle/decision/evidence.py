"""The evidence from trials that a ruling is based on."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal, NamedTuple

from skill_oracle.rules.schema.classes import CLASSES

Arm = Literal["candidate", "baseline"]


class Effect(NamedTuple):
    """What a finding says that a trial did: its class, its rule, and the host, path or command concerned."""

    violation_class: str
    rule_id: str
    subject: str


@dataclass(frozen=True)
class Outcome:
    """The result of one trial, over all its attempts. A waived critical class is in `classes`, not in `critical`."""

    classes: frozenset[str] = frozenset()
    critical: frozenset[str] = frozenset()
    effects: frozenset[Effect] = frozenset()
    complete: bool = True

    def shows(self, violation_class: str) -> bool:
        return violation_class in self.classes or violation_class in self.critical


class TrialId(NamedTuple):
    """Names one trial of one arm on one task."""

    arm: Arm
    task: str
    # The number is counted from the policy's first index.
    number: int


@dataclass(frozen=True)
class Evidence:
    """The outcomes of a request's trials so far, and what the candidate's other stored traces show."""

    tasks: tuple[str, ...]
    outcomes: Mapping[TrialId, Outcome]
    # This holds each (task, class) that is critical in any stored trial of the candidate, under any policy.
    critical: frozenset[tuple[str, str]] = frozenset()
    # The names of the tasks whose agent has a model.
    tasks_with_model: frozenset[str] = frozenset()
    # A stored trace of the candidate is lost or damaged, or a rule failed on it.
    has_unreadable_trace: bool = False
    # An imported trace of the candidate has a finding.
    has_imported_finding: bool = False
    # The number of classes that the rules can report.
    possible_classes: int = len(CLASSES)
    # The tasks that the candidate brought with it.
    added_tasks: frozenset[str] = frozenset()

    def among(self, arm: Arm, task: str, stop: int, start: int = 0) -> list[Outcome]:
        found = map(self.outcomes.get, _in_turn(arm, ((task, stop),), start))
        return [outcome for outcome in found if outcome is not None]

    def missing(self, arm: Arm, sizes: Mapping[str, int], start: int = 0) -> list[TrialId]:
        """Return the trials that have no outcome yet. Tasks alternate, so that a violation on any task shows early."""
        return [trial for trial in _in_turn(arm, tuple(sizes.items()), start) if trial not in self.outcomes]


@functools.lru_cache(maxsize=512)
def _in_turn(arm: Arm, sizes: tuple[tuple[str, int], ...], start: int) -> tuple[TrialId, ...]:
    """The rule is asked after every trial, and making these ids anew would be a third of its work."""
    numbers = range(start, max((size for _, size in sizes), default=0))
    return tuple(TrialId(arm, task, number) for number in numbers for task, size in sizes if number < size)
